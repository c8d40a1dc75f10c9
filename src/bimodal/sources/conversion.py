"""Chunks of any dtype, order and number of dimensions, cut into the blocks that kernels take.

A chunk is what Dask, Zarr or the caller holds. It arrives as groups of features, each an array of
shape ``(*row_shape, width)``. Side by side they make its rows, which are numbered in C order. A
block is a few MB of those rows, as one matrix of floats. `as_rows` does every conversion of values.
"""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bimodal.device import beside, on_gpu, to_host
from bimodal.kernels.rows.columns import join_columns
from bimodal.rows.block import Block
from bimodal.rows.sparse import NARROW
from bimodal.sources.kinds import is_sparse
from bimodal.sources.sparse.matrices import BLOCK_ROWS, cut_sparse, side_by_side, tidy_rows

BLOCK_BYTES = 4 * 2**20
_MIN_BLOCK_ROWS = 1024  # so that wide rows do not each cost a call
_TILE_VALUES = 2**17  # that are transposed at a time, within the cache
_FEW = 8  # features, up to which a loop along the rows is faster than one along the features
_GPU_BLOCK_BYTES = 2**30
FLOAT16, FLOAT32, FLOAT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)


class Stream(ABC):
    """A chunk that converts or reads its own rows, block by block, from a table or a file."""

    n_rows: int | None
    n_features: int
    dtype: np.dtype[Any]
    ndim = 2
    sparse = False  # whether its blocks are `SparseRows`

    @property
    def row_width(self) -> int:
        """The values in a row, for planning."""
        return min(self.n_features, NARROW) if self.sparse else self.n_features

    @abstractmethod
    def blocks(self) -> Iterator[Block]: ...

    @property
    def shape(self) -> tuple[int, int]:
        """Costs a read if the length is not known."""
        if self.n_rows is not None:
            return self.n_rows, self.n_features
        return sum(len(block.rows) for block in self.blocks()), self.n_features


def working_dtype(dtype: np.dtype[Any], what: str = "X") -> np.dtype[Any]:
    """The narrower of float32 and float64 that holds the values of `dtype`."""
    if dtype.kind == "f":
        return FLOAT32 if dtype.itemsize <= 4 else FLOAT64
    if dtype.kind in "biu":
        return FLOAT32 if dtype.itemsize <= 2 else FLOAT64
    if dtype.kind == "O":
        return FLOAT64
    if dtype.kind == "V" and np.can_cast(dtype, FLOAT32):  # bfloat16 and the rest of ml_dtypes
        return FLOAT32
    if dtype.kind == "c":
        raise ValueError(
            f"Complex data not supported: {what} has dtype {dtype}. "
            "Use the real and imaginary parts as separate features."
        )
    if dtype.names:
        raise ValueError(
            f"{what} is a structured array with the fields {', '.join(dtype.names)}. "
            "Pass pandas.DataFrame(X) instead."
        )
    raise ValueError(f"{what} has dtype {dtype}, but k-means needs real numbers. Convert it first.")


def common_dtype(groups: Iterable[Any]) -> np.dtype[Any]:
    return max([working_dtype(dtype) for dtype in {group.dtype for group in groups}])


def device_dtype(groups: Sequence[Any]) -> np.dtype[Any]:
    """As `common_dtype`, but the GPU's kernels also take float16."""
    return FLOAT16 if all(group.dtype == FLOAT16 for group in groups) else common_dtype(groups)


def block_rows(n_features: int, dtype: np.dtype[Any], sparse: bool = False) -> int:
    if sparse:
        return BLOCK_ROWS // 4  # their length is not known
    return max(_MIN_BLOCK_ROWS, BLOCK_BYTES // (n_features * dtype.itemsize))


def slabs(shape: Sequence[int], max_rows: int) -> list[tuple[slice, ...]]:
    """Cut `shape` evenly into runs of at most `max_rows` rows, consecutive in C order."""
    if (n_rows := math.prod(shape)) <= max_rows:
        return [(slice(0, shape[0]),)] if n_rows else []
    axis, inner = len(shape) - 1, 1
    while axis > 0 and inner * shape[axis] <= max_rows:
        inner *= shape[axis]
        axis -= 1
    length = shape[axis]
    n_cuts = -(-length // (max_rows // inner))
    cuts = [slice(i * length // n_cuts, (i + 1) * length // n_cuts) for i in range(n_cuts)]
    leads = ([slice(i, i + 1) for i in range(n)] for n in shape[:axis])
    return list(itertools.product(*leads, cuts))


def as_loaded(values: Any) -> Any:
    """A NumPy array, unless the values are a masked or a CuPy array already."""
    if on_gpu(values):
        return values
    values = np.asanyarray(values)  # a netCDF4 variable gives a masked array
    return values if np.ma.isMaskedArray(values) else np.asarray(values)


def as_rows(groups: Sequence[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The groups as one C-ordered matrix of `dtype`, NaN where masked; a view if possible."""
    first = groups[0]
    if on_gpu(first):
        joined = np.concatenate(groups, axis=-1) if len(groups) > 1 else first
        working_dtype(joined.dtype)
        matrix: NDArray[Any] = joined.astype(dtype, order="C", copy=False)
        return matrix.reshape(-1, joined.shape[-1])
    plain = len(groups) == 1 and type(first) is np.ndarray
    if plain and first.dtype == dtype and first.flags.c_contiguous and first.flags.aligned:
        return np.asarray(first.reshape(-1, first.shape[-1]))
    if any(map(is_sparse, groups)):
        joined = side_by_side(groups)
        tidy: Any = tidy_rows(joined.data, joined.indices, joined.indptr, joined.shape[1], dtype)
        return tidy  # type: ignore[no-any-return]
    n_features = sum(group.shape[-1] for group in groups)
    rows = np.empty((*first.shape[:-1], n_features), dtype)
    if n_features >= 4 and (addresses := _column_addresses(groups, dtype)) is not None:
        join_columns(addresses, rows := rows.reshape(-1, n_features))
        return rows
    if len(groups) == n_features > _FEW and all(_is_plain(group, dtype) for group in groups):
        # Joining columns and transposing is thrice as fast as scattering each. Small tiles stay
        # in cache, and their memory is reused without page faults.
        for index in slabs(first.shape[:-1], max(_MIN_BLOCK_ROWS, _TILE_VALUES // n_features)):
            joined = np.concatenate([group[index] for group in groups], axis=None)
            rows[index] = np.moveaxis(joined.reshape(n_features, *rows[index].shape[:-1]), 0, -1)
        return rows.reshape(-1, n_features)
    start = 0
    for group in groups:
        working_dtype(group.dtype)  # a computed chunk need not have the declared dtype
        target = rows[..., start : start + group.shape[-1]]
        _copy(group, target)
        if type(group) is not np.ndarray and np.ma.is_masked(group):
            np.copyto(target, np.nan, where=group.mask)
        start += group.shape[-1]
    return rows.reshape(-1, n_features)


def _column_addresses(groups: Sequence[Any], dtype: np.dtype[Any]) -> NDArray[np.int64] | None:
    """Where each feature's values start, if each lies in one run of `dtype`, as in a table."""
    addresses: list[int] = []
    for group in groups:
        in_runs = _is_plain(group, dtype) and group[..., :1].flags.c_contiguous
        if not in_runs or dtype == FLOAT16 or group.shape[:-1] != groups[0].shape[:-1]:
            return None
        start, step = group.ctypes.data, group.strides[-1]
        addresses += [start + feature * step for feature in range(group.shape[-1])]
    return np.array(addresses, np.int64)


def _is_plain(group: Any, dtype: np.dtype[Any]) -> bool:
    return type(group) is np.ndarray and group.dtype == dtype


def _copy(group: Any, target: NDArray[Any]) -> None:
    """``target[...] = group``, without an inner loop along short rows, which is thrice as slow."""
    width = group.shape[-1]
    short = 1 < width <= _FEW and group.size > 4096
    by_row = group.strides[-1] == group.itemsize
    if short and by_row and _is_plain(group, target.dtype):
        whole = np.dtype((np.void, width * group.itemsize))
        target.view(whole)[...] = group.view(whole)
    elif short and not by_row and target.flags.c_contiguous:
        for feature in range(width):
            target[..., feature] = group[..., feature]
    else:
        target[...] = group


def as_weights(weights: Any) -> NDArray[np.float64]:
    return as_rows([weights[..., None]], FLOAT64).reshape(-1)


def cut(groups: Sequence[Any], weights: Any, dtype: np.dtype[Any]) -> Iterator[Block]:
    """The blocks of one chunk. At most one block's worth is copied at a time."""
    if isinstance(groups[0], Stream):
        start = 0
        for block in groups[0].blocks():
            stop = start + len(block.rows)
            if weights is not None:
                block = Block(block.rows, to_host(as_weights(weights[start:stop])), block.kept)
            yield block
            start = stop
        return
    if any(map(is_sparse, groups)):
        start = 0
        for rows in cut_sparse(groups, dtype):
            span, start = slice(start, start + len(rows)), start + len(rows)
            yield Block(rows, None if weights is None else to_host(as_weights(weights[span])))
        return
    n_features = sum(group.shape[-1] for group in groups)
    n_rows = block_rows(n_features, dtype)
    if on_gpu(groups[0]):
        dtype = device_dtype(groups) if dtype == FLOAT32 == common_dtype(groups) else dtype
        row_bytes = max(n_features * dtype.itemsize, 64)  # each row's results need room too
        n_rows = max(_GPU_BLOCK_BYTES // row_bytes, 1)
    for index in slabs(groups[0].shape[:-1], n_rows):
        rows = as_rows([group[index] for group in groups], dtype)
        yield Block(rows, None if weights is None else beside(as_weights(weights[index]), rows))


def coalesce(blocks: Iterable[Block]) -> Iterator[Block]:
    """Join runs of tiny blocks, each of which would cost more in calls than in arithmetic."""
    held: list[Block] = []
    n_bytes = 0
    for block in blocks:
        if held and block.rows.nbytes >= BLOCK_BYTES // 4:
            yield _joined(held)
            held, n_bytes = [], 0
        held.append(block)
        n_bytes += block.rows.nbytes
        del block  # or it would keep its chunk alive while the next is read
        if n_bytes >= BLOCK_BYTES // 4:
            yield _joined(held)
            held, n_bytes = [], 0
    if held:
        yield _joined(held)


def _joined(blocks: Sequence[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    weights = [block.weights for block in blocks if block.weights is not None]
    rows = np.concatenate([block.rows for block in blocks])
    kept = join_kept([block.kept for block in blocks if block.kept is not None])
    return Block(rows, np.concatenate(weights) if weights else None, kept)


def join_kept(tables: Sequence[Any]) -> Any:
    if not tables:
        return None
    import pyarrow as pa

    return pa.concat_tables(tables)


def check_matrix(shape: Sequence[Any], what: str = "X") -> None:
    if len(shape) < 2:
        raise ValueError(
            f"{what} must be 2-D, rows by features, but has shape {tuple(shape)}. "
            "Reshape your data with X[:, None] if it has one feature, or X[None] if it is one row."
        )
    if len(shape) > 2:
        raise ValueError(
            f"{what} must be 2-D, rows by features, but has shape {tuple(shape)}. "
            "Reshape it, or wrap it in an xarray.DataArray and name the feature_dim."
        )
    if shape[1] == 0:
        raise ValueError(
            f"{what} has 0 feature(s) (shape={tuple(shape)}) while a minimum of 1 is required."
        )
