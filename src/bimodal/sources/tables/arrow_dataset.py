"""Arrow data sets of files, read a row group or a file at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds

from bimodal.rows.block import Block
from bimodal.sources.conversion import Stream, block_rows
from bimodal.sources.graphs.dask_array import open_streams
from bimodal.sources.reader import Options
from bimodal.sources.tables import arrow
from bimodal.sources.tables.columns import Column, Selection, select
from bimodal.sources.tables.kept import as_kept, index_columns
from bimodal.sources.tables.table import StreamedTableReader, TableStream
from bimodal.threads import thread_map


def _version(fragment: Any) -> tuple[Any, ...]:
    info = fragment.filesystem.get_file_info(fragment.path)
    return info.size, info.mtime_ns


def _batches(fragment: Any, schema: Any, names: list[str], n_rows: int) -> Any:
    return fragment.to_batches(
        schema, names, batch_size=n_rows, batch_readahead=1, use_threads=False
    )


@dataclass(eq=False)
class _Fragment(Stream):
    fragment: Any
    schema: Any  # of the data set, which adds the columns held in folder names
    selection: Selection
    kept_schema: Any
    version: tuple[Any, ...]
    start: int  # within its file
    n_rows: int | None

    def __post_init__(self) -> None:
        self.n_features, self.dtype = self.selection.n_features, self.selection.dtype

    def blocks(self) -> Iterator[Block]:
        self._check_unchanged()
        start, size, path = self.start, block_rows(self.n_features, self.dtype), self.fragment.path
        for batch in _batches(self.fragment, self.schema, self.selection.with_kept, size):
            kept = self.kept_schema and as_kept(
                batch.select(self.selection.kept).columns, self.kept_schema
            )
            yield from TableStream(batch, arrow.convert, self.selection, start, path, kept).blocks()
            start += len(batch)
        self._check_unchanged()

    def _check_unchanged(self) -> None:
        if _version(self.fragment) != self.version:
            raise OSError(
                f"{self.fragment.path} has changed since it was opened, or a worker cannot see it. "
                "Open the data set again, on files that every worker can read."
            )


class DatasetReader(StreamedTableReader):
    def __init__(self, dataset: Any, options: Options) -> None:
        self.dataset, schema = dataset, dataset.schema
        try:
            files = list(dataset.get_fragments())
        except ValueError:
            raise TypeError(
                "X is a filtered pyarrow Dataset. Pass X.to_table(), or write it with "
                "pyarrow.dataset.write_dataset and pass the path."
            ) from None
        if not files:
            raise ValueError("X is a pyarrow Dataset without files.")

        def describe(name: str) -> Column:
            batches = (batch for file in files for batch in _batches(file, schema, [name], 256))
            return arrow.inspect(name, schema.field(name).type, lambda: (b[0] for b in batches))

        self.selection, self.features = select(
            arrow.data_columns(schema, options), describe, options
        )
        kept = [schema.field(name) for name in self.selection.kept]
        self.options, self.kept_schema = options, pa.schema(kept) if kept else None
        self.streams = [stream for found in thread_map(self._plan, files) for stream in found]
        self.inner = open_streams(self.streams, self.features)

    def _plan(self, file: Any) -> list[_Fragment]:
        shared = self.dataset.schema, self.selection, self.kept_schema, _version(file)
        if not isinstance(file, ds.ParquetFileFragment) or not file.num_row_groups:
            return [_Fragment(file, *shared, 0, None)]
        streams, start = [], 0
        for group in file.split_by_row_group():
            streams.append(_Fragment(group, *shared, start, n_rows := group.row_groups[0].num_rows))
            start += n_rows
        return streams

    def indexed(self) -> Any:
        stored = index_columns(self.dataset.schema)
        return self.dataset.to_table(stored).to_pandas() if stored else None
