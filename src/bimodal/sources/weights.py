"""`sample_weight`, checked against the rows that it belongs to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from bimodal.sources.kinds import is_instance
from bimodal.sources.rows import as_block, working_dtype


def as_array(weights: Any) -> Any:
    """Weights in any container as a NumPy array or, if they are lazy, a Dask array."""
    if is_instance(weights, "xarray", "DataArray"):
        weights = weights.data
    elif is_instance(weights, "dask.dataframe", "Series"):
        weights = weights.astype("float64").to_dask_array()
    elif is_instance(weights, "pandas", "Series"):
        weights = weights.to_numpy("float64", na_value=np.nan)
    elif is_instance(weights, "zarr", "Array"):
        import dask.array as da

        weights = da.from_zarr(weights)
    elif isinstance(weights, str):
        raise ValueError(
            f"sample_weight={weights!r} names a column, but X is not a table. "
            "Pass one weight for each row."
        )
    if not is_instance(weights, "dask.array", "Array"):
        weights = as_block(weights)
    working_dtype(weights.dtype, "sample_weight")
    return weights


def in_memory(weights: Any, row_shape: Sequence[int]) -> Any:
    """Weights as a NumPy array of `row_shape`. One number stands for every row."""
    weights = as_array(weights)
    if is_instance(weights, "dask.array", "Array"):
        weights = as_block(weights.compute())
    if weights.ndim == 0:
        return np.broadcast_to(weights, row_shape)
    check_shape(weights.shape, row_shape)
    return weights


def check_shape(shape: Sequence[int], row_shape: Sequence[int], what: str = "X") -> None:
    if tuple(shape) != tuple(row_shape):
        n_rows = " x ".join(str(length) for length in row_shape)
        raise ValueError(
            f"sample_weight has shape {tuple(shape)}, but {what} has {n_rows} rows. "
            "Pass one weight for each row."
        )
