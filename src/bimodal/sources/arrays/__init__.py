"""NumPy, Zarr, xarray and HDF5 arrays, and the attributes that say how they are stored."""
