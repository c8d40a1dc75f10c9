"""Chunks of rows as numbers."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from bimodal.sources.files.csv.cells import BOOLEANS, MISSING, split_rows, to_number, to_vector
from bimodal.sources.files.csv.layout import Layout
from bimodal.sources.tables.columns import Column

_TOTAL = re.compile(rb'[" ]*((?:grand )?(?:total[es]?|summe?|gesamt)):?[" ]*', re.IGNORECASE)


def text_schema(kept: Sequence[Any]) -> Any:
    """Kept cells stay text: no first rows can show that a later id is not 007 or A7."""
    return pa.schema((str(name), pa.string()) for name in kept) if kept else None


class Parser:
    """Reads some `columns` of each row as numbers, and the `kept` ones as text.

    A row without values keeps its place, as NaN: a line of bare delimiters or, in a file of one
    column, a blank line. Other blank lines are no rows.
    """

    def __init__(self, layout: Layout, columns: Sequence[Column], kept: Sequence[Any] = ()) -> None:
        self.layout, self.one_column = layout, layout.n_fields == 1
        fields = {field.name: field for field in layout.columns}
        self.columns = [(fields[column.name], column.width) for column in columns]
        self.kept, self.kept_schema = [fields[name].position for name in kept], text_schema(kept)
        self.n_fields = layout.columns[-1].position + 1  # any after these must be empty
        # A column that is not read as numbers may hold text anywhere, whatever its first rows hold.
        n_numeric = len({column.name for column in columns if not column.width})
        self.text = layout.text._replace(may_quote_lines=n_numeric < layout.n_fields)
        self.mark = self.text.delimiter.encode()
        # In one column, "" is a value that was written, not a spreadsheet's padding.
        self.padding = b" \t\r\n" + (b"" if self.one_column else b'"' + self.mark)

    def parse(self, offset: int, chunk: bytes) -> tuple[Any, Any, int]:
        """The rows down to the last that is not empty, their kept cells, and how many are left."""
        decimal = self.layout.decimal or ("," if re.search(rb"\d,\d", chunk) else ".")
        values = None
        if not any(width for _, width in self.columns):
            with suppress(pa.ArrowInvalid):
                values = self._parse_plain(chunk, decimal)
        if values is None:
            values = self._parse_cells(offset, chunk, decimal)
        n_empty = self._count_last_empty(chunk) if np.isnan(values[-1:]).all() else 0
        n_rows = len(values) - n_empty
        kept = self.kept_schema and self._parse_kept(chunk, len(values))[:n_rows]
        return values[:n_rows], kept, n_empty

    def nothing_kept(self, n_rows: int) -> Any:
        nulls = [pa.nulls(n_rows, pa.string())] * len(self.kept)
        return self.kept_schema and pa.table(nulls, schema=self.kept_schema)

    def refuse_total(self, offset: int, chunk: bytes) -> None:
        """Given the file's last chunk. A spreadsheet's row of totals would become a cluster."""
        chunk = chunk.rstrip(self.padding)
        start = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        for found in filter(None, map(_TOTAL.fullmatch, chunk[start:].split(self.mark))):
            chunks = self.text.chunks((0, None), 2**20)
            if not any(found[1] in above[: max(offset + start - at, 0)] for at, above in chunks):
                raise ValueError(
                    f"{self.text.place(offset + start)} holds {found[1].decode()!r}, so it may "
                    "sum up the rows above it. Remove that line, or reword it if it is a row."
                )

    def _count_last_empty(self, chunk: bytes) -> int:
        def is_empty(line: bytes) -> bool:
            return not line.strip(self.padding) and line.count(b'"') % 2 == 0

        lines = takewhile(is_empty, reversed(chunk.splitlines()))
        return sum(self.one_column or self.mark in line.strip(b" ") for line in lines)

    def _parse_plain(self, chunk: bytes, decimal: str) -> Any:
        """With Arrow, which takes only rows of one length and numbers as programs write them."""
        if self.mark == b" " and (b"  " in chunk or b"\t" in chunk or b" \n" in chunk):
            chunk = b"\n".join(b" ".join(line.split()) for line in chunk.splitlines())
        if b'"' in chunk:
            chunk = chunk.replace(self.mark + b' "', self.mark + b'"')
        names = [str(i) for i in range(self.layout.n_fields)]
        booleans = [names[field.position] for field, _ in self.columns if field.kind == "boolean"]
        wanted = [names[field.position] for field, _ in self.columns]
        types = dict.fromkeys(wanted, pa.float64()) | dict.fromkeys(booleans, pa.bool_())
        types |= dict.fromkeys(names[self.n_fields :], pa.null())
        converting = arrow_csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            null_values=sorted(MISSING),
            decimal_point=decimal,
        )
        table = self._read(chunk, converting).select(wanted)
        if booleans:
            table = table.cast(pa.schema((name, pa.float64()) for name in wanted))
        if not len(table):
            return None
        (batch,) = table.combine_chunks().to_batches()
        return batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()

    def _read(self, chunk: bytes, converting: Any) -> Any:
        names, has_quotes = [str(i) for i in range(self.layout.n_fields)], b'"' in chunk
        return arrow_csv.read_csv(
            pa.BufferReader(chunk),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(chunk) + 1, column_names=names),
            arrow_csv.ParseOptions(
                delimiter=self.text.delimiter,
                quote_char='"' if has_quotes else False,
                newlines_in_values=has_quotes,
                ignore_empty_lines=not self.one_column,
            ),
            converting,
        )

    def _parse_kept(self, chunk: bytes, n_rows: int) -> Any:
        """The kept cells of a chunk's rows, without the spaces around them. Empty ones are null."""
        columns = None
        if self.mark != b" ":
            with suppress(pa.ArrowInvalid):
                columns = self._kept_plain(chunk)
        if columns is None or len(columns[0]) != n_rows:
            rows = [cells for *_, cells in split_rows(chunk.decode(), self.text.delimiter)]
            rows = [cells for cells in rows if any(cells) or self._is_empty_row(cells)]
            texts = ([cells[i] if any(cells) else "" for cells in rows] for i in self.kept)
            columns = [pa.array(text, pa.string()) for text in texts]
        columns = [pc.if_else(pc.equal(column, ""), None, column) for column in columns]
        return pa.table(columns, schema=self.kept_schema)

    def _kept_plain(self, chunk: bytes) -> Any:
        """None if a quote follows a space, as Arrow then takes it for text."""
        names = [str(position) for position in self.kept]
        types = dict.fromkeys(names, pa.string())
        table = self._read(
            chunk, arrow_csv.ConvertOptions(column_types=types, include_columns=names)
        )
        columns = [pc.utf8_trim_whitespace(column) for column in table.columns]
        is_quoted = any(pc.any(pc.starts_with(column, '"')).as_py() for column in columns)
        return None if is_quoted else columns

    def _is_empty_row(self, cells: Sequence[str]) -> bool:
        """Whether a line without values is a row."""
        return self.one_column or len(cells) > 1

    def _parse_cells(self, offset: int, chunk: bytes, decimal: str) -> Any:
        """With the sniff's splitter: vectors, untidy rows, and faults that need a line number."""
        self.text.check_quotes(offset, chunk)
        values: list[float] = []
        n_values = sum(width or 1 for _, width in self.columns)
        for line, _, cells in split_rows(chunk.decode(), self.text.delimiter):
            try:
                if any(cells):
                    values += self._numbers(cells, decimal)
                elif self._is_empty_row(cells):
                    values += [math.nan] * n_values
            except ValueError as error:
                raise ValueError(f"{self.text.place(offset, line)} {error}.") from None
        return np.array(values, np.float64).reshape(-1, n_values)

    def _numbers(self, cells: list[str], decimal: str) -> list[float]:
        if len(cells) < self.n_fields or any(cells[self.n_fields :]):
            raise ValueError(
                f"has {len(cells)} fields, not {self.n_fields}, between delimiters "
                f"{self.text.delimiter!r}: {cells[:6]!r:.80}. Correct or remove that line, or pass "
                "bimodal.CSV(path, delimiter=...)"
            )
        values = []
        for (position, name, kind, _), width in self.columns:
            cell = cells[position]
            try:
                if width:
                    values += to_vector(cell, width)
                elif kind == "boolean" and cell in BOOLEANS:
                    values.append(BOOLEANS[cell])
                elif self.one_column and re.search(r"\d \d", cell):
                    raise ValueError("may be two numbers. If so, pass CSV(path, delimiter=' ')")
                else:
                    values.append(to_number(cell, decimal, self.layout.grouped))
            except ValueError as error:
                raise ValueError(f"holds {cell!r:.60} in column {name!r}, which {error}") from None
        return values
