"""CSV files as spans of bytes that tasks read side by side."""

from __future__ import annotations

import codecs
import operator
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from fsspec.utils import infer_compression

from bimodal.search.piece import Piece
from bimodal.sources.columns import Column, Selection, Unusable, select
from bimodal.sources.csv.chunks import Rows, Span
from bimodal.sources.csv.header import respelled
from bimodal.sources.csv.layout import Layout, find_layouts
from bimodal.sources.csv.options import CSV
from bimodal.sources.csv.parser import Parser
from bimodal.sources.files import File
from bimodal.sources.lazy import open_streams
from bimodal.sources.reader import Options
from bimodal.sources.rows import FLOAT64, Stream, cut
from bimodal.sources.tables import TableReader
from bimodal.threads import thread_map

_CHUNK_BYTES = 2 * 2**20
_BLOCK_BYTES = 8 * 2**20
_WIDE = 512  # fields; Arrow pays for each in every chunk, so wider files get longer chunks


class CsvReader(TableReader):
    def __init__(self, files: Sequence[File], settings: CSV, options: Options) -> None:
        # Python's utf-8-sig would hide the byte-order mark, which offsets have to count.
        encoding = codecs.lookup(settings.encoding).name.removesuffix("-sig")
        found = _match_names(find_layouts(files, replace(settings, encoding=encoding)), options)
        first, *others = (layout.columns for _, layout in found)
        # A name that the first file repeats stays twice, and is reported.
        known = set(first)
        available = [*first, *dict.fromkeys(n for names in others for n in names if n not in known)]
        self.selection, self.features = select(available, partial(_inspect, found), options)
        self.streams = [
            _Lines(file, encoding, layout, self.selection, span, i == len(found) - 1)
            for i, (file, layout) in enumerate(found)
            for span in _spans(file, encoding, layout)
        ]
        self.inner = open_streams(self.streams, self.features)


def _match_names(found: list[tuple[File, Layout]], options: Options) -> list[tuple[File, Layout]]:
    """Spells each header as the caller does, or else the model, or else the first file."""
    chosen = options.names("columns")
    fitted = [*(getattr(options.fitted, "names", None) or ()), *(options.get("widths") or ())]
    wanted = [*(chosen or fitted), *([options.weights] if isinstance(options.weights, str) else [])]
    matched = []
    for file, layout in found:
        matched.append((file, replace(layout, names=respelled(layout.names, wanted, file.name))))
        wanted = wanted if chosen else matched[0][1].columns
    return matched


def _inspect(found: Sequence[tuple[File, Layout]], name: Any) -> Column:
    width = None
    for file, layout in found:
        if name not in layout.fields:
            raise Unusable(f"nothing in {file.name}, which lacks it")
        fault = layout.text.get(layout.fields[name])
        if fault and (fault != "no values" or len(found) == 1):
            raise Unusable(f"{fault} in {file.name}")
        width = width or layout.widths.get(layout.fields[name])
    return Column(name, FLOAT64, width)


def _chunk_bytes(layout: Layout) -> int:
    return _CHUNK_BYTES * min(1 + len(layout.names) // _WIDE, 4)


def _spans(file: File, encoding: str, layout: Layout) -> list[Span]:
    """Ranges of bytes to read side by side, if a row can be found from any byte."""
    if file.size is None or encoding != "utf-8" or infer_compression(file.name):
        return [(0, None)]
    n_bytes = file.size - layout.offset
    n_spans = max(1, min(2 * n_bytes // _chunk_bytes(layout), 8), -(-n_bytes // _BLOCK_BYTES))
    edges = [layout.offset + i * n_bytes // n_spans for i in range(1, n_spans)]
    return list(zip([0, *edges], [*edges, None], strict=True))


class _Lines(Stream):
    """The rows that end within a span of bytes."""

    n_rows = None
    dtype = FLOAT64

    def __init__(
        self,
        file: File,
        encoding: str,
        layout: Layout,
        selection: Selection,
        span: Span,
        in_last_file: bool,
    ) -> None:
        self.file, self.span, self.in_last_file = file, span, in_last_file
        self.n_features, self.weighted = selection.n_features, selection.weight is not None
        self.chunk_bytes = _chunk_bytes(layout)
        columns = list(filter(None, [*selection.columns, selection.weight]))
        # A column that is not read as numbers may hold text anywhere, whatever its first rows hold.
        has_text = len({c.name for c in columns if not c.width}) < len(layout.names)
        self.rows = Rows(file, encoding, layout.delimiter, layout.offset, has_text)
        self.parser = Parser(self.rows, layout, columns)

    def pieces(self) -> Iterator[Piece]:
        """Empty rows wait for a row below them: at the end of the input, they are padding."""
        n_waiting = 0
        for values, n_empty in self._parsed():
            if len(values):
                yield from self._empty_rows(n_waiting)
                yield from self._cut(values)
                n_waiting = 0
            n_waiting += n_empty
        if n_waiting and self._rows_follow():
            yield from self._empty_rows(n_waiting)

    def _parsed(self) -> Iterator[tuple[Any, int]]:
        # A task that has a file to itself fetches one chunk while it parses another.
        n_threads = None if self.span == (0, None) else 1
        with closing(self.rows.chunks(self.span, self.chunk_bytes)) as chunks:
            chunk = next(chunks, None)
            while chunk is not None:
                steps: list[Any] = [partial(self.parser.parse, *chunk), partial(next, chunks, None)]
                parsed, chunk = thread_map(operator.call, steps, n_threads)
                yield parsed

    def _cut(self, values: Any) -> Iterator[Piece]:
        weights = values[:, -1] if self.weighted else None
        return cut([values[:, : self.n_features]], weights, FLOAT64)

    def _empty_rows(self, n_rows: int) -> Iterator[Piece]:
        return self._cut(np.broadcast_to(np.nan, (n_rows, self.n_features + self.weighted)))

    def _rows_follow(self) -> bool:
        if not self.in_last_file or (stop := self.span[1]) is None:
            return not self.in_last_file
        with closing(self.rows.chunks((stop, None), self.chunk_bytes)) as chunks:
            return any(text.strip(self.parser.padding) for _, text in chunks)
