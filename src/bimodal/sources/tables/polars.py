"""polars DataFrames and Series, read through Arrow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import polars as pl

from bimodal.sources.reader import Options, Output, Reader, RowFunction
from bimodal.sources.tables.arrow import ArrowReader, as_table
from bimodal.sources.tables.table import SPARK_FIELDS


class PolarsReader(ArrowReader):
    def map(self, fn: RowFunction, outputs: Sequence[Output]) -> tuple[Any, ...]:
        return tuple(
            pl.Series(output.name, result)
            if output.width is None
            else pl.DataFrame(result, [str(i) for i in range(output.width)], orient="row")
            for result, output in zip(self.inner.map(fn, outputs), outputs, strict=True)
        )


def open_polars(X: Any, options: Options) -> Reader:
    if isinstance(X, pl.Series):
        has_columns = X.dtype == pl.Struct and {*X.struct.fields} != SPARK_FIELDS
        X = X.struct.unnest() if has_columns else X.to_frame()
    # Arrow has no integers of 128 bits.
    wide = [name for name, dtype in X.schema.items() if str(dtype) in ("Int128", "UInt128")]
    return PolarsReader(as_table(X.cast(dict.fromkeys(wide, pl.Float64))), options)
