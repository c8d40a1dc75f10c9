"""`sample_weight`, checked against the rows that it belongs to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from bimodal.sources.arrays.sliceable import find_decoder, open_array
from bimodal.sources.conversion import as_loaded, working_dtype
from bimodal.sources.kinds import is_instance
from bimodal.sources.refusals import refuse_by_name

_P2P_TASKS = ("shuffle-transfer-", "hash-join-transfer-")  # a P2P rechunk keeps the order


def as_column(weights: Any) -> Any:
    """The column of a table that has only one. Anything else stays as it is."""
    if is_instance(weights, "pyarrow", "Table", "RecordBatch"):
        return weights.column(0) if weights.num_columns == 1 else weights
    libraries = ("pandas", "dask.dataframe", "polars")
    if any(is_instance(weights, library, "DataFrame") for library in libraries):
        if len(weights.columns) != 1:
            raise ValueError(
                f"sample_weight is a table of {len(weights.columns)} columns. Pass one of them."
            )
        return weights[weights.columns[0]]
    return weights


def has_index(weights: Any) -> bool:
    """Whether the weights say which row each is for."""
    if is_instance(weights, "xarray", "DataArray"):
        return bool(weights.ndim == 1 and weights.dims[0] in weights.indexes)
    return any(is_instance(weights, library, "Series") for library in ("pandas", "dask.dataframe"))


def is_shuffled(values: Any) -> bool:
    """Whether these come out of a Dask shuffle that orders its rows as they happen to arrive."""
    if is_instance(values, "dask.dataframe", "DataFrame", "Series"):
        values = values.optimize()
    elif not is_instance(values, "dask.array", "Array"):
        return False
    from bimodal.sources.graphs.tasks import is_disk_barrier

    keys = [key for key in values.__dask_graph__() if isinstance(key, tuple)]
    return any(is_disk_barrier(key) or str(key[0]).startswith(_P2P_TASKS) for key in keys)


def refuse_shuffled(rows: Any, weights: Any) -> None:
    """For rows and weights that are computed apart."""
    for name, values in (("X", rows), ("sample_weight", weights)):
        if is_shuffled(values):
            raise shuffle_error(name)


def shuffle_error(name: str) -> ValueError:
    return ValueError(
        f"{name} comes from a Dask shuffle (such as set_index, sort_values or merge), so its order "
        "can differ each time, and weights cannot be matched to rows. Make the weights a column "
        "before the shuffle and pass its name as sample_weight, or persist the frame and take "
        "both from it."
    )


def was_sorted(values: Any) -> bool:
    """Whether Dask's `from_pandas` reordered these rows, as it does unless told otherwise."""
    return is_instance(values, "dask.dataframe", "DataFrame", "Series") and any(
        step.operand("sort") and not step.operand("frame").index.is_monotonic_increasing
        for step in values.expr.walk()
        if type(step).__name__ == "FromPandas"
    )


def refuse_sorted(values: Any, name: str) -> None:
    """For a Dask frame or series that is paired by position with something from outside Dask."""
    if was_sorted(values):
        raise ValueError(
            f"Dask's from_pandas sorted {name} by its index, so rows and weights may no longer be "
            "in the same order. Give from_pandas sort=False, or make the weights a column of X "
            "and pass its name."
        )


def as_array(weights: Any) -> Any:
    """Weights in any container as a NumPy array or, if they are lazy, a Dask or stored array."""
    weights = as_column(weights)
    if is_instance(weights, "xarray", "DataArray"):
        weights = weights.data
    elif is_instance(weights, "dask.dataframe", "Series"):
        weights = weights.astype("float64").to_dask_array()
    elif is_instance(weights, "pandas", "Series"):
        weights = weights.to_numpy("float64", na_value=np.nan)
    elif is_instance(weights, "zarr", "Array"):
        import dask.array as da

        weights = da.from_array(weights, weights.chunks, name=False)
    elif isinstance(weights, str):
        raise ValueError(
            f"sample_weight={weights!r} names a column, but X is not a table. "
            "Pass one weight for each row."
        )
    if not is_instance(weights, "dask.array", "Array"):
        refuse_by_name(weights, "sample_weight")
        weights = open_array(weights, find_decoder(weights, {}, is_weights=True))
    working_dtype(weights.dtype, "sample_weight")
    return weights


def in_memory(weights: Any, row_shape: Sequence[int]) -> Any:
    """Weights as a NumPy or stored array of `row_shape`. One number stands for every row."""
    given, weights = weights, as_array(weights)
    if is_instance(weights, "dask.array", "Array"):
        if weights.ndim:
            refuse_shuffled(None, weights)
            refuse_sorted(given, "sample_weight")
        weights = as_loaded(weights.compute())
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
