"""AnnData: its matrix X, in memory or backed by a file, and the names of its columns."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from bimodal.sources.arrays.sliceable import StoredArray, open_array
from bimodal.sources.conversion import as_loaded
from bimodal.sources.graphs.guards import guarded
from bimodal.sources.kinds import is_instance
from bimodal.sources.reader import Computed, Options, Output, Reader, RowFunction
from bimodal.sources.source import Source
from bimodal.sources.sparse.stored import StoredMatrix, open_stored


class _Array:
    def __init__(self, stored: Any) -> None:
        self._values = open_array(stored)

    def __getitem__(self, span: slice) -> Any:
        values = self._values
        return as_loaded(values[(span,)]) if isinstance(values, StoredArray) else values[span]


class _Backed(StoredMatrix):
    """A sparse matrix in an HDF5 or Zarr group."""

    def __init__(self, X: Any) -> None:
        self.format, self.shape, self.dtype = X.format, X.shape, np.dtype(X.dtype)
        self._arrays = {name: _Array(X.group[name]) for name in ("data", "indices", "indptr")}
        (self.n_values,) = X.group["data"].shape

    def open(self) -> AbstractContextManager[Mapping[str, Any]]:
        return nullcontext(self._arrays)


def open_backed(X: Any, options: Options) -> Reader:
    return Computed(open_stored([_Backed(X)], options))


class AnnDataReader:
    """Its features have the names of the variables, so a model notices other genes."""

    def __init__(self, data: Any, options: Options, opener: Callable[..., Reader]) -> None:
        options.allow("an AnnData object")
        if (X := data.X) is None:
            raise ValueError("X is an AnnData object without X. Pass one of its layers or obsm.")
        self.reader = opener(X, options)
        self._guarded = guarded(self.reader, *[X] * is_instance(X, "dask.array", "Array"))
        names = tuple(map(str, data.var_names))
        numbered = names == tuple(map(str, range(len(names))))
        self.features = dataclasses.replace(self.reader.features, names=None if numbered else names)

    def source(self, weights: Any) -> Source:
        source, features = self._guarded.source(weights), self.features
        return dataclasses.replace(source, features=features, feature_names=features.names)

    def map(self, fn: RowFunction, outputs: Sequence[Output]) -> tuple[Any, ...]:
        return self._guarded.map(fn, outputs)
