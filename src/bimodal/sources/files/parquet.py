"""Parquet files, planned from their footers and read a block at a time."""

from __future__ import annotations

import functools
import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bimodal.rows.block import BadRow, Block
from bimodal.sources.conversion import Stream, block_rows, slabs
from bimodal.sources.features import listed
from bimodal.sources.files.file import File
from bimodal.sources.graphs.batches import group_size
from bimodal.sources.graphs.dask_array import open_streams
from bimodal.sources.reader import Options, Output, RowFunction, empty_results, gather_results
from bimodal.sources.tables import arrow
from bimodal.sources.tables.columns import Column, Selection, Unusable, select, widest
from bimodal.sources.tables.table import TableReader, TableStream
from bimodal.threads import thread_count, thread_map

_PARTITION = re.compile(r"/([^/=]+)=([^/]*)(?=/)")
_BUFFER_BYTES = 2**18  # for each column; without it, a row group is read whole
_BLOCK_BYTES = 128 * 2**20  # of labels or distances


class _Footer(NamedTuple):
    file: File
    schema: Any
    kinds: dict[str, Any]  # each column's type
    lengths: list[int]  # of its row groups

    def numbering(self) -> tuple[range, Any] | None:
        """pandas stores a RangeIndex, and its name, in the metadata alone."""
        for index in (self.schema.pandas_metadata or {}).get("index_columns", []):
            if isinstance(index, dict) and index["kind"] == "range":
                numbers = range(index["start"], index["stop"], index["step"])
                if len(numbers) == sum(self.lengths):
                    return numbers, index["name"]
        return None


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    # Arrow reads its own kind of file without the GIL.
    with file.open() as opened, pa.OSFile(file.path) if file.is_local else opened as stream:
        try:
            yield pq.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        except pa.ArrowInvalid as error:
            raise ValueError(f"{file.name} cannot be read as Parquet: {error}") from None


def read_footers(files: Sequence[File]) -> dict[File, _Footer]:
    return dict(zip(files, thread_map(_read_footer, files), strict=True))


def _read_footer(file: File) -> _Footer:
    with _opened(file) as parquet:
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        schema = parquet.schema_arrow
        kinds = dict(zip(schema.names, schema.types, strict=True))
        return _Footer(file, schema, kinds, [group.num_rows for group in groups])


@dataclass(eq=False)
class _RowGroups(Stream):
    """Consecutive rows of one file."""

    file: File
    groups: Sequence[int]
    skip: int  # rows of the first group that come before these
    start: int  # among the rows of all files
    n_rows: int
    selection: Selection
    numbering: tuple[range, Any] | None
    alone: bool  # the source's only task, which may decode its columns side by side

    def __post_init__(self) -> None:
        self.n_features, self.dtype = self.selection.n_features, self.selection.dtype

    def blocks(self) -> Iterator[Block]:
        start = self.start
        for batch in self._batches(self.selection.names):
            yield from TableStream(batch, arrow.convert, self.selection, start).blocks()
            start += len(batch)

    def _batches(self, columns: Sequence[str]) -> Iterator[Any]:
        if not self.n_rows:
            return
        size, threads = block_rows(self.n_features, self.dtype), self.alone and thread_count() > 1
        first, left = self.skip, self.n_rows
        with _opened(self.file) as parquet:
            # One call for each row group, or Arrow keeps the buffers of all until the last.
            for group in self.groups:
                for batch in parquet.iter_batches(size, [group], columns, threads):
                    wanted = batch.slice(min(first, len(batch)), left)
                    first, left = max(0, first - len(batch)), left - len(wanted)
                    if len(wanted):
                        yield wanted
                    if not left:
                        return

    def index(self) -> Any:
        if self.numbering is not None:
            import pandas as pd

            return pd.RangeIndex.from_range(*self.numbering)
        with _opened(self.file) as parquet:
            empty = _index_table(parquet.schema_arrow)
        batches = list(self._batches(empty.column_names))
        return pa.Table.from_batches(batches, empty.schema).to_pandas().index


class ParquetReader(TableReader):
    def __init__(self, footers: Sequence[_Footer], options: Options) -> None:
        self.footers = footers
        columns = [arrow.data_columns(footer.schema, options) for footer in self.footers]
        available = list(dict.fromkeys(name for names in columns for name in names))
        if len(set(columns[0])) < len(columns[0]):
            available = columns[0]  # so that the repeated name is reported
        self.selection, self.features = select(available, self._inspect, options)
        folders = {pair for footer in footers for pair in _PARTITION.findall(footer.file.path)}
        varying = {key for key, n in Counter(key for key, _ in folders).items() if n > 1}
        if (keys := sorted(varying - set(available))) and options.get("columns") is None:
            warnings.warn(
                f"The partition column {listed(keys)}, held in folder names, is not a feature. "
                "Choose the features with columns to confirm this.",
                stacklevel=2,
            )
        self._row_bytes = self.selection.n_features * self.selection.dtype.itemsize
        self.streams = self._plan()
        self.inner = open_streams(self.streams, self.features)

    def _inspect(self, name: str) -> Column:
        kinds: dict[Any, list[File]] = {}
        for footer in self.footers:
            if name not in footer.kinds:
                raise Unusable(f"nothing in {footer.file.name}, which lacks it")
            kinds.setdefault(footer.kinds[name], []).append(footer.file)
        all_null_somewhere = len(kinds) > 1 and pa.null() in kinds
        if all_null_somewhere:
            del kinds[pa.null()]
        found = [
            arrow.inspect(name, kind, functools.partial(_first_values, files, name))
            for kind, files in kinds.items()
        ]
        if len({column.width is None for column in found}) > 1:
            raise Unusable("lists in some files and single values in others")
        plain = not all_null_somewhere and all(column.plain for column in found)
        return Column(name, widest(found), found[0].width, plain)

    def _plan(self, max_rows: int = sys.maxsize) -> list[_RowGroups]:
        """Whole row groups up to `max_rows`. Reading less of one decodes its first rows too."""
        lengths = [length for footer in self.footers for length in footer.lengths]
        longest = max(lengths, default=0)
        step = group_size(len(lengths), longest * self._row_bytes)
        step = max(1, min(step, max_rows // max(longest, 1)))
        alone = len(lengths) == 1 and longest <= max_rows
        streams, start = [], 0
        for footer in self.footers:
            file, own = footer.file, footer.lengths
            whole, top = footer.numbering(), start
            for first in range(0, max(len(own), 1), step):
                groups = range(first, min(first + step, len(own)))
                spans = slabs([sum(own[first : first + step])], max_rows)
                for (span,) in spans or [(slice(0, 0),)]:
                    n_rows = span.stop - span.start
                    numbering = whole and (whole[0][start - top :][:n_rows], whole[1])
                    place = (file, groups, span.start, start, n_rows)
                    streams.append(_RowGroups(*place, self.selection, numbering, alone))
                    start += n_rows
        return streams

    def _has_index(self) -> bool:
        """Whether every file stores an index, and these say more than the rows' positions."""
        telling, start = False, 0
        for footer in self.footers:
            if numbering := footer.numbering():
                numbers, name = numbering
                counts = (range(len(numbers)), range(start, start + len(numbers)))
                telling |= name is not None or numbers not in counts
            elif arrow.index_columns(footer.schema):
                telling = True
            else:
                return False
            start += sum(footer.lengths)
        return telling and len({tuple(_index(footer).names) for footer in self.footers}) == 1

    def indexed(self) -> Any:
        if not self._has_index():
            return None
        import dask.dataframe as dd

        return dd.from_map(_index_frame, self.streams)

    def map(self, fn: RowFunction, outputs: Sequence[Output]) -> tuple[Any, ...]:
        result_bytes = sum((out.width or 1) * np.dtype(out.dtype).itemsize for out in outputs)
        max_rows = max(1, _BLOCK_BYTES // result_bytes)
        if not self._has_index():
            # Rows that fit in memory are decoded once, and shared out among smaller blocks.
            streams = self._plan(max(max_rows, 2 * _BLOCK_BYTES // self._row_bytes))
            return open_streams(streams, self.features).map(fn, outputs)
        import dask.dataframe as dd

        from bimodal.sources.tables.dask import results_frame, split_results

        meta = results_frame(empty_results(0, outputs), _index(self.footers[0]))
        job = functools.partial(_map_with_index, fn, tuple(outputs))
        return split_results(dd.from_map(job, self._plan(max_rows), meta=meta), outputs)


def _first_values(files: Sequence[File], name: str) -> Iterator[Any]:
    for file in files:
        with _opened(file) as parquet:
            for batch in parquet.iter_batches(256, columns=[name], use_threads=False):
                yield batch.column(0)


def _index_table(schema: Any) -> Any:
    return schema.empty_table().select(arrow.index_columns(schema))


def _index(footer: _Footer) -> Any:
    """An empty index of the stored kind."""
    index = _index_table(footer.schema).to_pandas().index
    numbering = footer.numbering()
    return _named(index) if numbering is None else index.rename(numbering[1])


def _index_frame(stream: _RowGroups) -> Any:
    return _named(stream.index()).to_frame().iloc[:, :0]


def _named(index: Any) -> Any:
    return index.rename(None) if index.name == "__null_dask_index__" else index


def _map_with_index(fn: RowFunction, outputs: Sequence[Output], stream: _RowGroups) -> Any:
    from bimodal.sources.tables.dask import results_frame

    try:
        results = gather_results(fn, outputs, stream.blocks())
    except BadRow as error:
        raise error.moved(stream.start) from None
    return results_frame(results, _named(stream.index()))
