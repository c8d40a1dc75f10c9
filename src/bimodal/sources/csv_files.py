"""CSV and TSV files, parsed a few megabytes of whole lines at a time."""

from __future__ import annotations

import operator
import os
import re
import warnings
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache, partial
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from fsspec.utils import infer_compression
from pyarrow import csv as arrow_csv

from bimodal.search.piece import Piece
from bimodal.sources.columns import Column, Selection, Unusable, select
from bimodal.sources.csv_layout import MISSING, Layout, find_layout, split_rows
from bimodal.sources.csv_options import CSV
from bimodal.sources.files import File
from bimodal.sources.lazy import open_streams
from bimodal.sources.reader import Options, Output, RowFunction
from bimodal.sources.rows import FLOAT64, Stream, cut
from bimodal.sources.source import Source
from bimodal.threads import thread_map

_HEAD_BYTES = 2**16
_HEAD_LINES = 200
_MAX_HEAD_BYTES = 8 * 2**20
_CHUNK_BYTES = 2 * 2**20
_BLOCK_BYTES = 8 * 2**20
# Thousands marks are beyond doubt only beside a decimal mark.
_GROUPED = {
    ".": re.compile(r"[-+−]?\d{1,3}([,'\xa0\u202f]\d{3})+\.\d+"),
    ",": re.compile(r"[-+−]?\d{1,3}([.'\xa0\u202f]\d{3})+,\d+"),
}
_LINE_END = re.compile(rb"[\r\n]")


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    with file.open(infer_compression(file.name)) as stream:
        try:
            yield stream
        except (EOFError, zlib.error) as error:
            raise ValueError(f"{file.name} is damaged or cut short: {error}.") from None


def _count_lines(text: bytes) -> int:
    return text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")


def _read_head(file: File) -> tuple[bytes, bool]:
    head = b""
    with _opened(file) as stream:
        while len(head) < _MAX_HEAD_BYTES and _count_lines(head) < _HEAD_LINES:
            more = stream.read(wanted := len(head) + _HEAD_BYTES)
            head += more
            if len(more) < wanted:
                return head, True
    return head, False


class _Lines(Stream):
    """The lines of a file that start from byte `start` up to, but not at, `stop`."""

    n_rows = None
    dtype = FLOAT64

    def __init__(
        self,
        file: File,
        layout: Layout,
        selection: Selection,
        keep_empty_rows: bool,
        span: tuple[int, int | None],
    ) -> None:
        self.file, self.layout, self.keep_empty_rows = file, layout, keep_empty_rows
        self.start, self.stop = span
        self.n_features, self.weighted = selection.n_features, selection.weight is not None
        names = [column.name for column in (*selection.columns, selection.weight) if column]
        positions = {name: i for i, name in enumerate(layout.names)}
        self.fields = [positions[name] for name in names]

    def pieces(self) -> Iterator[Piece]:
        # A task that has a file to itself fetches one chunk while it parses another.
        n_threads = None if (self.start, self.stop) == (self.layout.offset, None) else 1
        with closing(self._chunks()) as chunks:
            chunk = next(chunks, None)
            while chunk is not None:
                steps: list[Any] = [partial(self._columns, *chunk), partial(next, chunks, None)]
                parts, chunk = thread_map(operator.call, steps, n_threads)
                weights = parts.pop()[:, 0] if self.weighted else None
                yield from cut(parts, weights, FLOAT64)

    def _columns(self, offset: int, text: bytes) -> list[Any]:
        decimal = self.layout.decimal or ("," if re.search(rb"\d,\d", text) else ".")
        try:
            parts = self._parse(text, decimal)
        except pa.ArrowInvalid:
            self._check_quotes(text, offset)
            return self._parse_slowly(text, decimal, offset)
        if b'"' in text and len(parts[0]) < _count_lines(text.rstrip()) + 1:
            self._check_quotes(text, offset)
        return parts

    def _check_quotes(self, text: bytes, offset: int) -> None:
        """Parsers take the rows below a quote that is left open for the rest of its field."""
        if b'"' not in text:
            return
        ends = re.escape(self.layout.delimiter.encode()) + rb"\r\n"
        closed = rb' *+"(?:[^"]++|"")*+" *'
        on_one_line = rb'(?: *+"(?:[^"\r\n]++|"")*+"|(?! *"))[^%b]*+' % ends
        fields = re.match(rb"(?:(?:%b|%b)(?:[%b]|\Z))*+" % (closed, on_one_line, ends), text)
        if fields and fields.end() < len(text):
            raise ValueError(
                f"{self._place(offset, _count_lines(text[: fields.end()]))} opens a quote that "
                "does not close at the end of a field. Close it or remove it."
            )

    def _chunks(self) -> Generator[tuple[int, bytes], None, None]:
        with _opened(self.file) as stream:
            offset, held = self._line_start(stream, self.start), b""
            stop = None if self.stop is None else self._line_start(stream, self.stop)
            stream.seek(offset)
            while more := stream.read(
                _CHUNK_BYTES if stop is None else min(_CHUNK_BYTES, stop - offset - len(held))
            ):
                text = held + more
                end = self._last_row_end(text)
                if end:
                    yield offset, text[:end]
                offset, held = offset + end, text[end:]
            if held:
                yield offset, held

    def _line_start(self, stream: Any, position: int) -> int:
        """The start of the first line at or after `position`."""
        if position == self.layout.offset:
            return position
        stream.seek(position := position - 1)
        while (text := stream.read(_HEAD_BYTES)) and not _LINE_END.search(text):
            position += len(text)
        found = _LINE_END.search(text)
        return position + found.end() if found else position

    def _last_row_end(self, text: bytes) -> int:
        last = text.rfind(b"\n") + 1
        last = end = max(last, text.rfind(b"\r", last) + 1)
        n_quotes = text.count(b'"', 0, end) if b'"' in text else 0
        # An odd count means a line end inside a field, or else a stray quote far above it.
        while n_quotes % 2:
            previous = text.rfind(b"\n", 0, end - 1) + 1
            if previous == 0 or last - previous > _CHUNK_BYTES // 4:
                return last if len(text) >= _CHUNK_BYTES else 0
            n_quotes, end = n_quotes - text.count(b'"', previous, end), previous
        return end

    def _parse(self, text: bytes, decimal: str) -> list[Any]:
        layout = self.layout
        if layout.delimiter == " " and (b"  " in text or b"\t" in text or b" \n" in text):
            text = b"\n".join(b" ".join(line.split()) for line in text.splitlines())
        wanted = list(dict.fromkeys(map(str, self.fields)))
        # A value after the last column must fail, not vanish.
        blank = [str(i) for i in layout.spare if i > 0]
        table = arrow_csv.read_csv(
            pa.BufferReader(text),
            arrow_csv.ReadOptions(
                use_threads=False,
                block_size=len(text) + 1,
                column_names=[str(i) for i in range(len(layout.names))],
            ),
            arrow_csv.ParseOptions(delimiter=layout.delimiter),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(wanted, pa.float64()) | dict.fromkeys(blank, pa.null()),
                include_columns=wanted + blank,
                null_values=sorted(MISSING),
                decimal_point=decimal,
            ),
        )
        may_be_empty = len(layout.names) > 1 and all(column.null_count for column in table.columns)
        if may_be_empty and not self.keep_empty_rows:
            mark = re.escape(layout.delimiter.encode())
            empty = re.compile(rb'(?<![^\r\n])[ "]*%b[ "%b]*(?![^\r\n])' % (mark, mark))
            if found := empty.search(text):
                rest = empty.sub(b"", text)
                if rest[found.start() :].strip():
                    self._warn_of_empty_rows()
                return self._parse(rest + b"\n", decimal)
        return [table.column(str(i)).to_numpy()[:, None] for i in self.fields]

    def _warn_of_empty_rows(self) -> None:
        warnings.warn(
            f"{self.file.name} has empty rows between its rows. They get no label; "
            "bimodal.sources.CSV(path, keep_empty_rows=True) labels them -1.",
            stacklevel=2,
        )

    def _parse_slowly(self, text: bytes, decimal: str, offset: int) -> list[Any]:
        """Lines that Arrow refused: they are untidy, or hold a fault that needs a line number."""
        layout = self.layout
        width = len(layout.names)
        least = max(set(range(width)) - layout.spare) + 1
        lines = [line.decode("utf-8", "replace") for line in text.splitlines(keepends=True)]
        rows, after_empty = [], False
        for line, cells in split_rows(lines, layout.delimiter):
            # In a file of one column, "" is how a missing value differs from a blank line.
            keep = self.keep_empty_rows or (width == 1 and '"' in lines[line])
            if not any(cells) and not (keep and len(cells) == width):
                after_empty |= len(cells) > 1
                continue
            if after_empty:
                self._warn_of_empty_rows()
                after_empty = False
            if len(cells) < least or any(cells[least:]):
                raise ValueError(
                    f"{self._place(offset, line)} has {len(cells)} fields, not {least}, between "
                    f"delimiters {layout.delimiter!r}: {cells[:6]}. Correct or remove that line, "
                    "or pass bimodal.sources.CSV(path, delimiter=...)."
                )
            row = [_number(cells[i], decimal) for i in self.fields]
            if None in row:
                field = self.fields[row.index(None)]
                raise ValueError(
                    f"{self._place(offset, line)} holds {cells[field]!r:.60} in column "
                    f"{layout.names[field]!r}, which is not a number with the decimal mark "
                    f"{decimal!r}. Correct it, leave the column out "
                    "with columns, or pass bimodal.sources.CSV(path, decimal=...)."
                )
            rows.append(row)
        values = np.array(rows, FLOAT64).reshape(-1, len(self.fields))
        return [values[:, :-1], values[:, -1:]] if self.weighted else [values]

    def _place(self, offset: int, line: int) -> str:
        with _opened(self.file) as stream:
            last = b""
            while offset > 0 and (text := stream.read(min(offset, _CHUNK_BYTES))):
                line += _count_lines(last + text) - _count_lines(last)
                offset, last = offset - len(text), text[-1:]
            line -= last + stream.read(1) == b"\r\n"
        return f"Line {line + 1} of {self.file.name}"


def _number(cell: str, decimal: str) -> float | None:
    if cell in MISSING:
        return np.nan
    if _GROUPED[decimal].fullmatch(cell):
        cell = re.sub(rf"[^-−\d{decimal}]", "", cell)
    if "_" in cell or (decimal == "," and "." in cell):
        return None
    try:
        return float(cell.replace(decimal, ".").replace("−", "-"))
    except ValueError:
        return None


class CsvReader:
    def __init__(self, files: Sequence[File], settings: CSV, options: Options) -> None:
        found = _find_layouts(files, settings)
        files, layouts = [file for file, _ in found], [layout for _, layout in found]
        columns = [
            [name for i, name in enumerate(layout.names) if i not in layout.spare]
            for layout in layouts
        ]
        others = dict.fromkeys(name for names in columns[1:] for name in names)
        available = columns[0] + [name for name in others if name not in columns[0]]
        inspect = partial(_inspect, files, layouts)
        self.selection, self.features = select(available, inspect, options)
        streams = [
            _Lines(file, layout, self.selection, settings.keep_empty_rows, span)
            for file, layout in zip(files, layouts, strict=True)
            for span in _spans(file, layout)
        ]
        self.inner = open_streams(streams, self.features)

    def source(self, weights: Any) -> Source:
        return self.inner.source(weights if self.selection.weight is None else None)

    def map(self, fn: RowFunction, outputs: Sequence[Output]) -> tuple[Any, ...]:
        return self.inner.map(fn, outputs)


@cache
def _database(process: int) -> Any:
    """One for each process, since connecting takes longer than finding a dialect."""
    return duckdb.connect(config={"threads": 1})


def _find_layouts(files: Sequence[File], settings: CSV) -> list[tuple[File, Layout]]:
    """The files that have rows. Dask and Spark write an empty partition as a header, or nothing."""
    layouts, short = {}, {}
    with _database(os.getpid()).cursor() as database:
        for i, file in enumerate(files):
            head, is_whole = _read_head(file)
            if is_whole and not _LINE_END.search(head.strip()):
                short[i] = head
            else:
                layouts[i] = find_layout(head, is_whole, file.name, settings, database)
        usual = next(iter(layouts.values()), None)
        for i, head in short.items():
            if usual is None or not _has_no_rows(head, usual):
                layouts[i] = find_layout(head, True, files[i].name, settings, database)
    return [(files[i], layouts[i]) for i in sorted(layouts)]


def _has_no_rows(line: bytes, usual: Layout) -> bool:
    lines = [line.decode("utf-8-sig", "replace").strip("\r\n")]
    cells = next(split_rows(lines, usual.delimiter)).cells
    return not any(cells) or set(cells) == set(usual.names)


def _inspect(files: Sequence[File], layouts: Sequence[Layout], name: Any) -> Column:
    for file, layout in zip(files, layouts, strict=True):
        if name not in layout.names:
            raise Unusable(f"nothing in {file.name}, which lacks it")
        fault = layout.text.get(layout.names.index(name))
        if fault and (fault != "no values" or len(files) == 1):
            raise Unusable(f"{fault} in {file.name}")
    return Column(name, FLOAT64)


def _spans(file: File, layout: Layout) -> list[tuple[int, int | None]]:
    """Ranges of bytes to read side by side, if a row can be found from any byte."""
    if file.size is None or layout.quoted_text or infer_compression(file.name):
        return [(layout.offset, None)]
    n_bytes = file.size - layout.offset
    n_spans = max(1, min(n_bytes // 2**20, 8), -(-n_bytes // _BLOCK_BYTES))
    starts = [layout.offset + i * n_bytes // n_spans for i in range(n_spans)]
    return list(zip(starts, [*starts[1:], None], strict=True))
