"""Results as one Parquet file."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from dask.array import array_expr_enabled

from bimodal.outputs.arrays import Compute, as_array, not_shared
from bimodal.outputs.ownership import MARK
from bimodal.sources.files.origins import find_origins
from bimodal.sources.graphs.expressions import as_graph_array
from bimodal.sources.kinds import is_instance

_ROW_GROUP_ROWS = 2**20


def write(labels: Any, fs: Any, work: str, compute: Compute) -> None:
    """Workers write a part for each block, and the parts are joined into one file in order."""
    labels, origins = find_origins(labels)
    if is_instance(labels, "xarray", "DataArray"):
        if array_expr_enabled():
            raise ValueError(
                "xarray cannot make a table of a DataArray while Dask's array.query-planning is "
                "on. Write to Zarr, or turn that setting off."
            )
        name = "label" if labels.name is None else labels.name
        dataset = labels.reset_coords(drop=True).to_dataset(name=name)
        blocks, index = dataset.to_dask_dataframe(dim_order=labels.dims).to_delayed(), False
    elif is_instance(labels, "dask.dataframe", "Series", "DataFrame"):
        blocks, index = labels.to_delayed(), True
    elif is_instance(labels, "pandas", "Series", "DataFrame"):
        blocks, index = [labels], None  # a plain range needs no column
    else:
        array = as_graph_array(as_array(labels))
        if array.ndim > 2:
            raise ValueError(f"Parquet holds rows, not an array of shape {array.shape}. Use Zarr.")
        blocks, index = (
            array.rechunk(dict.fromkeys(range(1, array.ndim), -1)).to_delayed().ravel(),
            False,
        )
    paths = [f"{work}/{i}.parquet" for i in range(len(blocks))]
    parts = [
        dask.delayed(_save_part)(block, index, fs, path)
        for block, path in zip(blocks, paths, strict=True)
    ]
    lengths = compute(*parts)
    fs.invalidate_cache()
    if not all(map(fs.exists, paths)):
        raise not_shared()
    # An empty part may not know the type of its index.
    paths = [path for path, length in zip(paths, lengths, strict=True) if length] or paths[:1]
    tables = _row_groups(fs, paths)
    if origins is not None:
        tables = _with_origins(tables, origins.files, origins.starts(lengths))
    first = next(tables)
    mark = {MARK: json.dumps(first.schema.names)}
    schema = first.schema.with_metadata((first.schema.metadata or {}) | mark)
    with fs.open(f"{work}/new", "wb") as sink, pq.ParquetWriter(sink, schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)


def _row_groups(fs: Any, paths: Sequence[str]) -> Iterator[Any]:
    """The parts' rows, in at least one table."""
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


def _save_part(block: Any, index: bool | None, fs: Any, path: str) -> int:
    if block.ndim == 1:
        name = getattr(block, "name", None)
        block = pd.Series(block).to_frame("label" if name is None else name)
    table = pa.Table.from_pandas(pd.DataFrame(block).rename(columns=str), preserve_index=index)
    with fs.open(path, "wb") as stream:
        pq.write_table(table, stream)
    return len(table)
