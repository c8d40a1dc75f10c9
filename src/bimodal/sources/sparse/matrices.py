"""Sparse matrices of any library and format, cut into the blocks that kernels take."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bimodal.kernels.arrays import Counts
from bimodal.rows.sparse import SparseRows
from bimodal.sources.kinds import is_instance, is_sparse

BLOCK_VALUES, BLOCK_ROWS = 2**19, 2**15  # a few megabytes, with each row's results


def as_csr(X: Any) -> Any:
    """A SciPy CSR matrix: X itself if it is one. Any other format, or a dense array, is copied."""
    from scipy.sparse import csr_array

    if is_instance(X, "sparse", "SparseArray"):
        if X.fill_value != 0:
            raise ValueError(
                f"X has the fill value {X.fill_value}, but the values that a sparse array leaves "
                "out must be 0. Make it dense, block by block if it is large."
            )
        X = X.asformat("coo")
        return csr_array((X.data.astype(_storable(X.dtype)), X.coords), X.shape)
    return X.tocsr() if is_sparse(X) else csr_array(X.astype(_storable(X.dtype)))


def _storable(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float32) if dtype == np.float16 else dtype  # SciPy has no float16


def tidy_rows(values: Any, features: Any, starts: Any, width: int, dtype: Any) -> SparseRows:
    """From CSR arrays in any state. Duplicates add up, as in SciPy. The arrays are not changed."""
    from scipy.sparse import csr_array

    features, starts = np.asarray(features), np.asarray(starts, np.int64)
    if not (np.diff(starts) >= 0).all() or not starts[-1] == len(features) == len(values):
        raise ValueError("X is a damaged sparse matrix: its rows do not add up to its values.")
    if len(features) and not 0 <= features.min() <= features.max() < width:
        wrong = features.min() if features.min() < 0 else features.max()
        raise ValueError(f"X is a damaged sparse matrix: {wrong} is not one of {width} columns.")
    indexes = features.astype(np.int32, copy=False), starts.astype(np.int32)
    matrix = csr_array((np.asarray(values, dtype), *indexes), (len(starts) - 1, width))
    rows = SparseRows.from_scipy(matrix)
    return rows.with_values(rows.values.clip(0, 1)) if values.dtype == bool else rows


def block_spans(starts: Counts) -> Iterator[tuple[int, int]]:
    """The first and the stop row of each block, given where each row's entries start."""
    n_rows, marks = len(starts) - 1, np.arange(starts[0], starts[-1], BLOCK_VALUES)
    edges = np.union1d(starts.searchsorted(marks[1:]), [0, n_rows]).tolist()
    for first, stop in itertools.pairwise(edges):
        count = -(-(stop - first) // BLOCK_ROWS)
        yield from itertools.pairwise(first + (stop - first) * i // count for i in range(count + 1))


def cut_csr(values: Any, features: Any, starts: Any, width: int, dtype: Any) -> Iterator[Any]:
    """`values` and `features` are sliced once for each block, in order."""
    starts = np.asarray(starts, np.int64)
    for first, stop in block_spans(starts):
        span, own = slice(int(starts[first]), int(starts[stop])), starts[first : stop + 1]
        yield tidy_rows(values[span], features[span], own - own[0], width, dtype)


def side_by_side(groups: Sequence[Any]) -> Any:
    """Sparse and dense matrices as one CSR matrix."""
    from scipy.sparse import hstack

    matrices = [as_csr(np.ma.filled(g, np.nan) if np.ma.is_masked(g) else g) for g in groups]
    return matrices[0] if len(matrices) == 1 else hstack(matrices, format="csr")


def cut_sparse(groups: Sequence[Any], dtype: Any) -> Iterator[Any]:
    matrix = side_by_side(groups)
    return cut_csr(matrix.data, matrix.indices, matrix.indptr, matrix.shape[1], dtype)
