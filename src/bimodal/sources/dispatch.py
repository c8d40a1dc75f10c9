"""From whatever the caller passed to the reader for its kind, importing only that one."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bimodal.sources.features import Features
from bimodal.sources.memory import MemoryReader
from bimodal.sources.reader import Options, Output, Reader, RowFunction
from bimodal.sources.rows import check_matrix
from bimodal.sources.source import Source
from bimodal.sources.weights import is_instance


def open_source(
    X: Any,
    *,
    sample_weight: Any = None,
    feature_dim: Any = None,
    columns: Any = None,
    variables: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    fitted: Features | None = None,
) -> Source:
    """Plan the batches of `X` without reading its rows.

    With `fitted`, the features of an earlier source, `X` is opened with the options remembered
    there and must have the same features.

    >>> source = open_source([[0, 1], [2, 3], [4, 5]])
    >>> source.n_rows, source.n_features
    (3, 2)
    """
    reader = _open(X, feature_dim, columns, variables, storage_options, fitted, sample_weight)
    return reader.source(sample_weight)


def map_rows(
    X: Any,
    fn: RowFunction,
    outputs: Sequence[Output],
    *,
    feature_dim: Any = None,
    columns: Any = None,
    variables: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    fitted: Features | None = None,
) -> tuple[Any, ...]:
    """Apply `fn` to every piece of `X`, giving each output in the container that suits `X`.

    Input in memory is read at once; lazy input is read when the results are computed.

    >>> map_rows([[0, 1], [2, 3]], lambda rows: [rows.sum(1)], [Output("sum", "i4")])
    (array([1, 5], dtype=int32),)
    """
    return _open(X, feature_dim, columns, variables, storage_options, fitted, None).map(fn, outputs)


def _open(
    X: Any,
    feature_dim: Any,
    columns: Any,
    variables: Any,
    storage_options: Mapping[str, Any] | None,
    fitted: Features | None,
    weights: Any,
) -> Reader:
    choices = {"feature_dim": feature_dim, "columns": columns, "variables": variables}
    given = {name: value for name, value in choices.items() if value is not None}
    reader = _reader(X, Options(given, fitted, storage_options))
    if fitted is not None:
        fitted.check(reader.features)
    return reader


def _reader(X: Any, options: Options) -> Reader:
    if type(X) is np.ndarray:
        return _open_array(X, options)
    if isinstance(X, str | os.PathLike):
        from bimodal.sources.stores import open_zarr_path

        return open_zarr_path(os.fspath(X), options)
    if is_instance(X, "dask.array", "Array"):
        from bimodal.sources.lazy import DaskReader

        options.allow("a Dask array")
        check_matrix(X.shape)
        refuse_sparse(X._meta)
        if math.isnan(X.shape[1]):
            raise ValueError("X has an unknown number of features. Call X.compute_chunk_sizes().")
        return DaskReader([X], Features(int(X.shape[1])))
    if is_instance(X, "zarr", "Array", "Group"):
        from bimodal.sources.stores import open_zarr

        return open_zarr(X, options)
    refuse_sparse(X)
    return _open_array(X if np.ma.isMaskedArray(X) else np.asarray(X), options)


def _open_array(X: Any, options: Options) -> Reader:
    options.allow("an array")
    check_matrix(X.shape)
    return MemoryReader([X], Features(X.shape[1]))


def refuse_sparse(X: Any) -> None:
    if is_instance(X, "scipy.sparse", "spmatrix", "sparray") or is_instance(
        X, "sparse", "SparseArray"
    ):
        raise TypeError(
            "X is sparse, and sparse data is not supported. Make it dense, block by block if it is "
            "large, or reduce it first with a method such as TruncatedSVD."
        )
