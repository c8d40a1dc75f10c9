"""pandas DataFrames and Series."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from bimodal.search.piece import BadRow
from bimodal.sources.columns import Column, TableStream, Unusable, select, wrong_length
from bimodal.sources.memory import MemoryReader
from bimodal.sources.reader import Options, Output, Reader, RowFunction
from bimodal.sources.rows import FLOAT32, FLOAT64, working_dtype
from bimodal.sources.source import Source

_NUMBER = (numbers.Real, Decimal, np.bool_)
_LIST = (list, tuple, np.ndarray)


def inspect(name: Any, dtype: Any, chunks: Callable[[], Iterable[Any]]) -> Column:
    """A column of `dtype`. Its `chunks`, Series, are read only where the dtype says too little."""
    if isinstance(dtype, pd.ArrowDtype):
        from bimodal.sources import arrow

        arrays = lambda: (chunk.array.__arrow_array__() for chunk in chunks())  # noqa: E731
        return arrow.inspect(name, dtype.pyarrow_dtype, arrays)
    if isinstance(dtype, pd.SparseDtype):
        raise Unusable("sparse data, which is not supported")
    if dtype.kind in "biuf":
        return Column(name, working_dtype(getattr(dtype, "numpy_dtype", dtype)))
    if dtype != np.dtype(object):
        raise Unusable("text" if isinstance(dtype, pd.StringDtype) else f"{dtype} values")
    first = next((value for chunk in chunks() for value in chunk if not _is_null(value)), 0.0)
    if isinstance(first, _NUMBER):
        return Column(name, FLOAT64)
    if not isinstance(first, _LIST):
        raise Unusable("text" if isinstance(first, str) else f"{type(first).__name__} objects")
    values = np.asarray(first)
    if values.ndim != 1 or not len(values) or values.dtype.kind not in "biufO":
        raise Unusable(f"lists of shape {values.shape} and dtype {values.dtype}")
    return Column(name, working_dtype(values.dtype), len(values))


def _is_null(value: Any) -> bool:
    return value is None or value is pd.NA or (isinstance(value, float) and value != value)


def convert(frame: Any, columns: Sequence[Column]) -> list[Any]:
    dtypes = dict(zip(frame.columns, frame.dtypes, strict=True))
    parts = []
    # Neighbouring columns of numbers convert in one call, often to a view.
    for plain, run in itertools.groupby(columns, lambda column: dtypes[column.name].kind in "biuf"):
        members = list(run)
        if not plain:
            parts += [_as_part(frame[column.name], column) for column in members]
            continue
        names = [column.name for column in members]
        dtype = FLOAT64 if any(column.dtype == FLOAT64 for column in members) else FLOAT32
        chosen = frame if len(names) == len(dtypes) and names == list(dtypes) else frame[names]
        if all(isinstance(dtypes[name], np.dtype) for name in names):
            parts.append(chosen.to_numpy(dtype))
        else:
            parts.append(chosen.to_numpy(dtype, na_value=np.nan))
    return parts


def _as_part(series: Any, column: Column) -> Any:
    if isinstance(series.dtype, pd.ArrowDtype):
        from bimodal.sources import arrow

        return arrow.as_part(series.array.__arrow_array__(), column)
    part = np.full((len(series), column.width or 1), np.nan, column.dtype)
    for row, value in enumerate(series.to_numpy()):
        if isinstance(value, _LIST) and column.width is not None:
            if len(value) != column.width:
                raise wrong_length(row, column, len(value))
        elif _is_null(value):
            continue
        elif column.width is not None or not isinstance(value, _NUMBER):
            raise _not_numbers(row, column, value)
        try:
            part[row] = value
        except (TypeError, ValueError):
            raise _not_numbers(row, column, value) from None
    return part


def _not_numbers(row: int, column: Column, value: Any) -> BadRow:
    wanted = "a number" if column.width is None else "a list of numbers"
    return BadRow(row, f"Column {column.name!r} holds {value!r:.60} in row {{row}}, not {wanted}.")


def as_series_or_frame(result: Any, output: Output, index: Any) -> Any:
    if output.width is None:
        return pd.Series(result, index, name=output.name, copy=False)
    return pd.DataFrame(result, index, copy=False)


class PandasReader:
    def __init__(self, frame: Any, options: Options) -> None:
        dtypes = dict(zip(frame.columns, frame.dtypes, strict=True))

        def describe(name: Any) -> Column:
            return inspect(name, dtypes[name], lambda: [frame[name]])

        self.selection, self.features = select(list(frame.columns), describe, options)
        self.index = frame.index
        if self.selection.names != list(frame.columns):
            frame = frame[self.selection.names]
        self.inner = MemoryReader([TableStream(frame, convert, self.selection)], self.features)

    def source(self, weights: Any) -> Source:
        is_series = isinstance(weights, pd.Series) and len(weights) == len(self.index)
        if is_series and not weights.index.equals(self.index):
            raise ValueError(
                "sample_weight and X have different indexes. Pass sample_weight.reindex(X.index) "
                "to match them by label, or sample_weight.to_numpy() to match them by position."
            )
        return self.inner.source(weights if self.selection.weight is None else None)

    def map(self, fn: RowFunction, outputs: Sequence[Output]) -> tuple[Any, ...]:
        pairs = zip(self.inner.map(fn, outputs), outputs, strict=True)
        return tuple(as_series_or_frame(result, output, self.index) for result, output in pairs)


def open_pandas(X: Any, options: Options) -> Reader:
    return PandasReader(X.to_frame() if X.ndim == 1 else X, options)
