"""Running tasks on threads or on a Dask cluster. It knows no centres."""
