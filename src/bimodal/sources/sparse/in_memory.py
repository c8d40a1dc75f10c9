"""A sparse matrix that this process holds."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from bimodal.rows.block import Block
from bimodal.sources.arrays.in_memory import MemoryReader
from bimodal.sources.conversion import Stream, check_matrix, working_dtype
from bimodal.sources.features import Features
from bimodal.sources.reader import Options
from bimodal.sources.source import Source
from bimodal.sources.sparse.matrices import as_csr, cut_csr

_BATCH_VALUES = 2**22
_THREAD_WORK = 10**6  # products of a value and a centre; less takes no longer than waking a thread


def count_batches(n_values: int, n_features: int, n_centers: int) -> int:
    """Few where centres are large, since each batch of a pass fills sums as large as they are."""
    size = max(_BATCH_VALUES, n_features * n_centers // 2)
    return max(-(-n_values // size), 1 + (n_values * n_centers > _THREAD_WORK))


class _Rows(Stream):
    """Views of a CSR matrix's arrays. Each block is tidied as it is read."""

    sparse = True
    n_rows: int

    def __init__(self, values: Any, features: Any, starts: Any, n_features: int) -> None:
        self._arrays, self._starts = (values, features), starts
        self.n_rows, self.n_features = len(starts) - 1, n_features
        self.dtype = working_dtype(values.dtype)
        self.nbytes = values.nbytes + features.nbytes + starts.nbytes

    def __getitem__(self, index: tuple[slice, ...]) -> _Rows:
        starts = self._starts[index[0].start : index[0].stop + 1]
        span = slice(starts[0] - self._starts[0], starts[-1] - self._starts[0])
        return _Rows(self._arrays[0][span], self._arrays[1][span], starts, self.n_features)

    def blocks(self) -> Iterator[Block]:
        starts = self._starts - self._starts[0]
        return map(Block, cut_csr(*self._arrays, starts, self.n_features, self.dtype))


class SparseReader(MemoryReader):
    def __init__(self, X: Any, options: Options) -> None:
        options.allow("a sparse matrix")
        check_matrix(X.shape)
        working_dtype(X.dtype)
        matrix, n_features = as_csr(X), int(X.shape[1])
        rows = _Rows(matrix.data, matrix.indices, matrix.indptr, n_features)
        super().__init__([rows], Features(n_features), options.n_centers)
        sizes = matrix.indptr + np.arange(rows.n_rows + 1)  # an empty row is work too
        count = count_batches(int(sizes[-1]), n_features, options.n_centers)
        self._edges = np.unique(sizes.searchsorted(np.arange(count + 1) * sizes[-1] // count))

    def source(self, weights: Any) -> Source:
        return dataclasses.replace(super().source(weights), sparse=True)

    def _batch_indexes(self) -> list[tuple[slice, ...]]:
        return [(slice(*ends),) for ends in itertools.pairwise(self._edges.tolist())]
