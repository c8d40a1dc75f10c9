"""Compiled loops over NumPy arrays. They know nothing of Dask, Zarr or xarray."""
