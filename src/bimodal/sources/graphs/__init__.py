"""Dask arrays, which every lazy input becomes, and the tasks behind them."""
