"""Chunks of rows as numbers."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from bimodal.sources.files.csv.chunks import quote_pattern
from bimodal.sources.files.csv.layout import Layout
from bimodal.sources.files.csv.values import MISSING, BadCell, refuse, to_numbers, to_vectors
from bimodal.sources.tables.columns import Column

_TOTAL = re.compile(rb'[" ]*((?:grand )?(?:total[es]?|summe?|gesamt)):?[" ]*', re.IGNORECASE)


class Parser:
    """Reads some `columns` of each row.

    A row without values keeps its place, as NaN: a line of bare delimiters or, in a file of one
    column, a blank line. Other blank lines are no rows.
    """

    def __init__(self, layout: Layout, columns: Sequence[Column]) -> None:
        self.layout, self.columns = layout, columns
        # A column that is not read as numbers may hold text anywhere, whatever its first rows hold.
        n_numeric = len({column.name for column in columns if not column.width})
        self.rows = layout.rows._replace(has_text=n_numeric < len(layout.names))
        self.fields = [str(layout.fields[column.name]) for column in columns]
        self.mark, self.one_column = self.rows.delimiter.encode(), len(layout.names) == 1
        # In one column, "" is a value that was written, not a spreadsheet's padding.
        self.padding = b" \t\r\n" + (b"" if self.one_column else b'"' + self.mark)

    def parse(self, offset: int, text: bytes) -> tuple[Any, int]:
        """The rows down to the last that is not empty, and the number of empty ones below it."""
        decimal = self.layout.decimal or ("," if re.search(rb"\d,\d", text) else ".")
        values = None
        with suppress(pa.ArrowInvalid, BadCell):
            values = self._numbers(self._read(text, pa.float64(), decimal), decimal)
        if values is None:
            values = self._parse_untidy(offset, text, decimal)
        n_empty = self._count_last_empty(text) if np.isnan(values[-1:]).all() else 0
        return values[: len(values) - n_empty], n_empty

    def refuse_total(self, offset: int, text: bytes) -> None:
        """Given the file's last chunk. A spreadsheet's row of totals would become a cluster."""
        text = text.rstrip(self.padding)
        start = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        for found in filter(None, map(_TOTAL.fullmatch, text[start:].split(self.mark))):
            chunks = self.rows.chunks((0, None), 2**20)
            if not any(found[1] in above[: max(offset + start - at, 0)] for at, above in chunks):
                raise ValueError(
                    f"{self.rows.place(offset + start)} holds {found[1].decode()!r}, so it may "
                    "sum up the rows above it. Remove that line, or reword it if it is a row."
                )

    def _is_row(self, line: bytes) -> bool:
        return self.one_column or bool(line.strip(self.padding)) or self.mark in line.strip(b" ")

    def _count_last_empty(self, text: bytes) -> int:
        def is_empty(line: bytes) -> bool:
            return not line.strip(self.padding) and line.count(b'"') % 2 == 0

        return sum(map(self._is_row, takewhile(is_empty, reversed(text.splitlines()))))

    def _read(self, text: bytes, kind: Any, decimal: str) -> Any:
        """The wanted fields as an Arrow batch: vectors as strings, and the others as `kind`."""
        if self.mark == b" " and (b"  " in text or b"\t" in text or b" \n" in text):
            text = b"\n".join(b" ".join(line.split()) for line in text.splitlines())
        if has_quotes := b'"' in text:
            text = text.replace(self.mark + b' "', self.mark + b'"')
        pairs = zip(self.fields, self.columns, strict=True)
        kinds = {field: pa.string() if column.width else kind for field, column in pairs}
        # A value after the last column must fail, not vanish.
        kinds |= {str(i): pa.null() for i in self.layout.spare if i > 0}
        names = [str(i) for i in range(len(self.layout.names))]
        table = arrow_csv.read_csv(
            pa.BufferReader(text),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names),
            arrow_csv.ParseOptions(
                delimiter=self.rows.delimiter,
                quote_char='"' if has_quotes else False,
                newlines_in_values=has_quotes,
                ignore_empty_lines=not self.one_column,
            ),
            arrow_csv.ConvertOptions(
                column_types=kinds,
                include_columns=list(kinds),
                null_values=sorted(MISSING),
                decimal_point=decimal,
            ),
        )
        return table.select(self.fields).combine_chunks()

    def _numbers(self, table: Any, decimal: str) -> Any:
        if not len(table):
            return np.empty((0, 0))
        (batch,) = table.to_batches()
        if pa.string() not in batch.schema.types:
            return batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()
        pairs = zip(batch.columns, self.columns, strict=True)
        return np.column_stack([self._column(cells, column, decimal) for cells, column in pairs])

    def _column(self, cells: Any, column: Column, decimal: str) -> Any:
        if cells.type != pa.string():
            return cells.to_numpy(zero_copy_only=False)
        try:
            if column.width:
                return to_vectors(cells, column.width)
            if self.one_column:
                problem = "may be one number or two. Pass bimodal.CSV(path, delimiter=' ') for two"
                refuse(pc.match_substring_regex(cells, r"\d \d"), problem)
            return to_numbers(cells, decimal, self.layout.grouped)
        except BadCell as error:
            row, problem = error.args
            holds = f"holds {cells[row].as_py()!r:.60} in column {column.name!r}"
            raise BadCell(row, f"{holds}, which {problem}.") from None

    def _parse_untidy(self, offset: int, text: bytes, decimal: str) -> Any:
        """Gives each row the same number of fields, and has Arrow read them as strings."""
        self.rows.check_quotes(offset, text)
        quoted = quote_pattern(self.rows.delimiter)
        found = re.finditer(rb'(?!\Z)((?:[^"\r\n]++|%b)*+)(?:\r\n?|\n|\Z)' % quoted, text)
        rows = {offset + row.start(): row[1] for row in found if self._is_row(row[1])}
        even = b"".join(self._padded(start, row, quoted) + b"\n" for start, row in rows.items())
        try:
            return self._numbers(self._read(even or b"\n", pa.string(), decimal), decimal)
        except BadCell as error:
            row, problem = error.args
            raise ValueError(f"{self.rows.place(list(rows)[row])} {problem}") from None

    def _padded(self, offset: int, row: bytes, quoted: bytes) -> bytes:
        """The row with as many empty fields at its end as the layout has."""
        if self.mark == b" ":
            row = b" ".join(row.split())
        row = re.sub(re.escape(self.mark) + b' +"', lambda _: self.mark + b'"', row)
        width, wanted = len(self.layout.names), max(self.layout.fields.values()) + 1
        if not row.strip(self.padding):
            return self.mark * (width - 1)
        n_fields = (re.sub(quoted, b"", row) if b'"' in row else row).count(self.mark) + 1
        if n_fields > wanted:
            kept, *extra = row.rsplit(self.mark, n_fields - wanted)
            if all(cell.strip() in (b"", b'""') for cell in extra):
                row, n_fields = kept, wanted
        if n_fields != wanted:
            raise ValueError(
                f"{self.rows.place(offset)} has {n_fields} fields, not {wanted}, between "
                f"delimiters {self.rows.delimiter!r}: {row.decode()!r:.80}. Correct or remove "
                "that line, or pass bimodal.CSV(path, delimiter=...)."
            )
        return row + self.mark * (width - wanted)
