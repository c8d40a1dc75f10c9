"""Running a fit as tasks, on a Dask cluster or on threads."""
