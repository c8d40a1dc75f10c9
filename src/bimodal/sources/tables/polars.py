"""polars DataFrames and Series, read through Arrow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import polars as pl

from bimodal.sources.reader import Options, Output, Reader
from bimodal.sources.tables.arrow import ArrowReader, as_table
from bimodal.sources.tables.table import SPARK_FIELDS


def _without_128_bits(frame: Any, dtype: Any) -> Any:
    """Arrow has no integers of 128 bits."""
    wide = [name for name, own in frame.schema.items() if str(own) in ("Int128", "UInt128")]
    return frame.cast(dict.fromkeys(wide, dtype)) if wide else frame


def to_arrow(frame: Any) -> Any:
    return as_table(_without_128_bits(frame, pl.Float64))


def kept_to_arrow(frame: Any, names: Sequence[str]) -> Any:
    kept = pl.DataFrame([frame[name] for name in names])
    return _without_128_bits(kept, pl.String).to_arrow() if names else None


class PolarsReader(ArrowReader):
    def __init__(self, frame: Any, options: Options) -> None:
        self.frame = frame
        super().__init__(to_arrow(frame), options)

    def kept_table(self) -> Any:
        return kept_to_arrow(self.frame, self.selection.kept)

    def as_result(self, values: Any, output: Output) -> Any:
        if output.width is None:
            return pl.Series(output.name, values)
        return pl.DataFrame(values, [str(i) for i in range(output.width)], orient="row")

    def as_table(self, arrays: Sequence[Any], outputs: Sequence[Output]) -> Any:
        kept = [self.frame[name] for name in self.selection.kept]
        return pl.DataFrame([*kept, *map(pl.Series, [out.name for out in outputs], arrays)])


def open_polars(X: Any, options: Options) -> Reader:
    if isinstance(X, pl.Series):
        has_columns = X.dtype == pl.Struct and {*X.struct.fields} != SPARK_FIELDS
        X = X.struct.unnest() if has_columns else X.to_frame()
    return PolarsReader(X, options)
