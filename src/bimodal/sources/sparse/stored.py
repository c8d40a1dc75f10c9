"""A sparse matrix whose arrays stay in a file, and are read a block at a time."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from bimodal.rows.block import Block
from bimodal.sources.conversion import Stream, check_matrix, working_dtype
from bimodal.sources.features import Features
from bimodal.sources.files.file import File
from bimodal.sources.graphs.dask_array import open_streams
from bimodal.sources.reader import Options, Reader
from bimodal.sources.sparse.in_memory import count_batches
from bimodal.sources.sparse.matrices import BLOCK_VALUES, cut_csr, cut_sparse

_GATHERED_VALUES = 2**23  # in a batch that looks through all values for its own


class StoredMatrix(ABC):
    """Its arrays have SciPy's names: data, indices and indptr, or data, row and col."""

    format: str  # "csr", "csc" or "coo"
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    n_values: int
    file: File | None = None  # if it is one of those that a path named
    seeks = True  # whether an array can be read from its middle without reading its start

    @abstractmethod
    def open(self) -> AbstractContextManager[Mapping[str, Any]]:
        """The arrays, which give NumPy's for slices that go forward."""


@dataclass(eq=False)
class _StoredRows(Stream):
    matrix: StoredMatrix
    first: int
    n_rows: int
    dtype: np.dtype[Any]

    sparse = True

    def __post_init__(self) -> None:
        self.n_features, self.file = self.matrix.shape[1], self.matrix.file

    def blocks(self) -> Iterator[Block]:
        with self.matrix.open() as arrays:
            if self.matrix.format != "csr":
                yield from map(Block, self._gathered(arrays))
                return
            starts = arrays["indptr"][self.first : self.first + self.n_rows + 1]
            cut = cut_csr(arrays["data"], arrays["indices"], starts, self.n_features, self.dtype)
            yield from map(Block, cut)

    def _gathered(self, arrays: Mapping[str, Any]) -> Iterator[Any]:
        """These rows of a matrix that is not stored by row. Reads all of it."""
        from scipy.sparse import coo_array

        by_column = self.matrix.format == "csc"
        starts = arrays["indptr"][0 : self.n_features + 1] if by_column else None
        found = [(np.empty(0, self.matrix.dtype), np.empty(0, np.int32), np.empty(0, np.int32))]
        for first in range(0, self.matrix.n_values, BLOCK_VALUES):
            span = slice(first, min(first + BLOCK_VALUES, self.matrix.n_values))
            rows = arrays["indices" if by_column else "row"][span].astype(np.int64) - self.first
            own = np.flatnonzero((rows >= 0) & (rows < self.n_rows))
            if starts is None:
                columns = arrays["col"][span][own]
            else:
                columns = starts.searchsorted(own + first, "right") - 1
            found.append((arrays["data"][span][own], rows[own], columns))
        values, rows, columns = map(np.concatenate, zip(*found, strict=True))
        del found
        return cut_sparse([coo_array((values, (rows, columns)), self.shape)], self.dtype)


def open_stored(matrices: Sequence[StoredMatrix], options: Options) -> Reader:
    """The matrices, one below the other."""
    options.allow("a sparse matrix")
    check_matrix(matrices[0].shape)
    dtype, streams = max(working_dtype(matrix.dtype) for matrix in matrices), []
    for matrix in matrices:
        n_rows, n_features = matrix.shape
        if matrix.format != "csr":
            count = -(-matrix.n_values // _GATHERED_VALUES)
        else:
            count = count_batches(matrix.n_values + n_rows, n_features, options.n_centers)
            count = count if matrix.seeks else 1
        count = max(min(count, n_rows), 1)
        for first, stop in itertools.pairwise(n_rows * i // count for i in range(count + 1)):
            streams.append(_StoredRows(matrix, first, stop - first, dtype))
    return open_streams(streams, Features(matrices[0].shape[1]))
