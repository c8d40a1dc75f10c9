"""Results as one Parquet file."""

from __future__ import annotations

import functools
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from dask.array import array_expr_enabled

from bimodal.outputs.arrays import as_array, row_blocks
from bimodal.outputs.draft import Draft
from bimodal.sources.files.marks import MARK
from bimodal.sources.files.origins import find_origins
from bimodal.sources.graphs.expressions import as_graph_array
from bimodal.sources.kinds import is_instance

_ROW_GROUP_ROWS = 2**20


def write(labels: Any, draft: Draft) -> None:
    """Workers write a file for each block, and those are joined into one in order."""
    labels, origins = find_origins(labels)
    blocks, index = _blocks(labels)
    lengths = draft.save_blocks(functools.partial(_save_block, index=index), blocks)
    # An empty block may not know the type of its index.
    tables = _row_groups(draft.fs, [path for path in lengths if lengths[path]] or [*lengths][:1])
    if origins is not None:
        tables = _with_origins(tables, origins.files, origins.starts([*lengths.values()]))
    first = next(tables)
    mark = {MARK: json.dumps(first.schema.names)}
    schema = first.schema.with_metadata((first.schema.metadata or {}) | mark)
    with draft.fs.open(draft.path, "wb") as sink, pq.ParquetWriter(sink, schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)
    draft.publish()


def _blocks(labels: Any) -> tuple[Any, bool | None]:
    """The blocks, and Arrow's `preserve_index` for them."""
    if is_instance(labels, "xarray", "DataArray"):
        if array_expr_enabled():
            raise ValueError(
                "xarray cannot make a table of a DataArray while Dask's array.query-planning is "
                "on. Write to Zarr, or turn that setting off."
            )
        name = "label" if labels.name is None else labels.name
        dataset = labels.reset_coords(drop=True).to_dataset(name=name)
        return dataset.to_dask_dataframe(dim_order=labels.dims).to_delayed(), False
    if is_instance(labels, "dask.dataframe", "Series", "DataFrame"):
        return labels.to_delayed(), True
    if is_instance(labels, "pandas", "Series", "DataFrame"):
        return [labels], None  # a plain range needs no column
    array = as_graph_array(as_array(labels))
    if array.ndim > 2:
        raise ValueError(f"Parquet holds rows, not an array of shape {array.shape}. Use Zarr.")
    return row_blocks(array), False


def _row_groups(fs: Any, paths: Sequence[str]) -> Iterator[Any]:
    """The files' rows, in at least one table."""
    held: list[Any] = []
    schema = None
    for path in paths:
        with fs.open(path, "rb") as stream:
            table = pq.ParquetFile(stream).read(use_threads=False)
        schema = schema or table.schema
        held.append(table.cast(schema))
        if path == paths[-1] or sum(map(len, held)) * len(schema) >= _ROW_GROUP_ROWS:
            table, held = pa.concat_tables(held), []
            for start in range(0, len(table) or 1, _ROW_GROUP_ROWS):
                yield table.slice(start, _ROW_GROUP_ROWS)


def _with_origins(tables: Iterator[Any], files: Sequence[str], starts: Any) -> Iterator[Any]:
    names, start = pa.array(files, pa.large_string()), 0
    for table in tables:
        positions = np.arange(start, start := start + len(table))
        numbers = np.searchsorted(starts, positions, "right") - 1
        for name, values in ("file", names.take(numbers)), ("row", positions - starts[numbers]):
            while name in table.column_names:  # a stored index may be called that
                name += "_"
            table = table.append_column(name, pa.array(values))
        yield table


def _save_block(block: Any, fs: Any, path: str, index: bool | None) -> int:
    if block.ndim == 1:
        name = getattr(block, "name", None)
        block = pd.Series(block).to_frame("label" if name is None else name)
    table = pa.Table.from_pandas(pd.DataFrame(block).rename(columns=str), preserve_index=index)
    with fs.open(path, "wb") as stream:
        pq.write_table(table, stream)
    return len(table)
