"""pandas, Dask, Arrow and polars tables."""
