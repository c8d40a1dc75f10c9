"""Running tasks on threads or on a Dask cluster. Nothing here knows of clustering."""
