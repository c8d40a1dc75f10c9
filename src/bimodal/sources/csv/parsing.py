"""Chunks of lines as numbers."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from bimodal.sources.csv.cells import MISSING, split_rows, to_number
from bimodal.sources.csv.layout import Layout
from bimodal.sources.csv.lines import LINE_END, Chunk, count_lines


class Parser:
    """Reads some `fields` of each line.

    A row without values keeps its place, as NaN: a line of bare delimiters or, in a file of one
    column, a blank line. Other blank lines are no rows.
    """

    def __init__(self, layout: Layout, fields: Sequence[int]) -> None:
        self.layout, self.fields = layout, fields
        self.one_column = len(layout.names) == 1
        # In one column, "" is a value that was written, not a spreadsheet's padding.
        self.padding = b" \t\r\n" + (b"" if self.one_column else b'"' + layout.delimiter.encode())

    def parse(self, chunk: Chunk) -> tuple[Any, int]:
        """The rows down to the last that is not empty, and the number of empty ones below it."""
        text, end = chunk.text, self._end_of_values(chunk.text)
        empty = text[end:].splitlines()
        if not self.one_column:
            mark = self.layout.delimiter.encode()
            empty = [line for line in empty if mark in line.strip(b" ")]
        values = self._values(chunk._replace(text=text[:end])) if end else np.empty((0, 0))
        return values, len(empty)

    def _end_of_values(self, text: bytes) -> int:
        """The start of the run of empty lines that ends the text."""
        last = text[-64:]  # stripping all of it would copy it
        kept = len(last.rstrip(self.padding))
        end = len(text) - len(last) + kept if kept else len(text.rstrip(self.padding))
        while end:
            end = found.end() if (found := LINE_END.search(text, end)) else len(text)
            if text.count(b'"', end) % 2 == 0:  # or that line end lay inside a field
                break
        return end

    def _values(self, chunk: Chunk) -> Any:
        text = chunk.text
        decimal = self.layout.decimal or ("," if re.search(rb"\d,\d", text) else ".")
        try:
            values = self._parse_tidy(text, decimal)
        except pa.ArrowInvalid:
            self._check_quotes(chunk)
            return self._parse_untidy(chunk, decimal)
        if b'"' in text and len(values) < count_lines(text.rstrip()) + 1:
            self._check_quotes(chunk)
        return values

    def _parse_tidy(self, text: bytes, decimal: str) -> Any:
        layout = self.layout
        if layout.delimiter == " " and (b"  " in text or b"\t" in text or b" \n" in text):
            text = b"\n".join(b" ".join(line.split()) for line in text.splitlines())
        names = [str(i) for i in range(len(layout.names))]
        wanted = [names[i] for i in self.fields]
        # A value after the last column must fail, not vanish.
        blank = [names[i] for i in layout.spare if i > 0]
        kinds = dict.fromkeys(wanted, pa.float64()) | dict.fromkeys(blank, pa.null())
        table = arrow_csv.read_csv(
            pa.BufferReader(text),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names),
            arrow_csv.ParseOptions(
                delimiter=layout.delimiter,
                quote_char='"' if b'"' in text else False,
                ignore_empty_lines=not self.one_column,
            ),
            arrow_csv.ConvertOptions(
                column_types=kinds,
                include_columns=list(kinds),
                null_values=sorted(MISSING),
                decimal_point=decimal,
            ),
        )
        (batch,) = table.select(wanted).combine_chunks().to_batches()
        return batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()

    def _parse_untidy(self, chunk: Chunk, decimal: str) -> Any:
        """Lines that Arrow refused: they are untidy, or hold a fault that needs a line number."""
        layout = self.layout
        least = max(set(range(len(layout.names))) - layout.spare) + 1
        lines = [line.decode("utf-8", "replace") for line in chunk.text.splitlines(keepends=True)]
        rows = []
        for line, cells in split_rows(lines, layout.delimiter):
            if not any(cells):
                if self.one_column or len(cells) > 1:
                    rows.append([np.nan] * len(self.fields))
                continue
            if len(cells) < least or any(cells[least:]):
                raise ValueError(
                    f"{chunk.place(line)} has {len(cells)} fields, not {least}, between "
                    f"delimiters {layout.delimiter!r}: {cells[:6]}. Correct or remove that line, "
                    "or pass bimodal.CSV(path, delimiter=...)."
                )
            row: list[Any] = [to_number(cells[i], decimal) for i in self.fields]
            if self.one_column and " " in cells[0]:  # it may as well be two columns
                row = [None]
            if None in row:
                field = self.fields[row.index(None)]
                raise ValueError(
                    f"{chunk.place(line)} holds {cells[field]!r:.60} in column "
                    f"{layout.names[field]!r}, which is not a number with the decimal mark "
                    f"{decimal!r}. Correct it, leave the column out "
                    "with columns, or pass bimodal.CSV(path, decimal=...)."
                )
            rows.append(row)
        return np.array(rows, np.float64).reshape(-1, len(self.fields))

    def _check_quotes(self, chunk: Chunk) -> None:
        """Parsers take the rows below a quote that is left open for the rest of its field."""
        if b'"' not in (text := chunk.text):
            return
        ends = re.escape(self.layout.delimiter.encode()) + rb"\r\n"
        closed = rb' *+"(?:[^"]++|"")*+" *'
        on_one_line = rb'(?: *+"(?:[^"\r\n]++|"")*+"|(?! *"))[^%b]*+' % ends
        fields = re.match(rb"(?:(?:%b|%b)(?:[%b]|\Z))*+" % (closed, on_one_line, ends), text)
        if fields and fields.end() < len(text):
            raise ValueError(
                f"{chunk.place(count_lines(text[: fields.end()]))} opens a quote that "
                "does not close at the end of a field. Close it or remove it."
            )
