"""Kept columns and indexes as Arrow tables, with the same types in every block."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa


def index_columns(schema: Any) -> list[str]:
    """The columns in which pandas or Dask stored an index."""
    stored = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in stored if isinstance(name, str) and name in schema.names]


def from_pandas(frame: Any, with_index: bool = True) -> Any:
    """The columns of a frame, and after them its index."""
    named = frame.set_axis([str(name) for name in frame.columns], axis=1)
    try:
        table = pa.Table.from_pandas(named, preserve_index=with_index, nthreads=1)
    except (pa.ArrowException, OverflowError) as error:
        raise ValueError(
            f"A kept column or the index has values that no one type holds: {error.args[-1]}. "
            "Convert it first, as with astype(str)."
        ) from error
    described = table.schema.pandas_metadata
    for column in described["columns"]:
        if {"<", "("} & {*column["numpy_type"]}:  # pandas cannot parse its names for such types
            column["numpy_type"] = "object"
    return table.replace_schema_metadata({"pandas": json.dumps(described)})


def common_schema(schemas: Sequence[Any]) -> Any:
    """Types that hold the values of all `schemas`, with the metadata of the first."""
    try:
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise ValueError(f"A kept column differs in type from file to file: {error}.") from None
    # pandas gives each partition the narrowest codes that number its own categories.
    fields = [
        field.with_type(pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered))
        if pa.types.is_dictionary(field.type)
        else field
        for field in schema
    ]
    return pa.schema([field.with_nullable(True) for field in fields], schemas[0].metadata)


def as_kept(columns: Sequence[Any], schema: Any) -> Any:
    """A table of exactly that schema. A value that its type cannot hold is an error."""
    cast = []
    for column, field in zip(columns, schema, strict=True):
        try:
            if column.type == field.type:
                cast.append(column)
            elif column.null_count == len(column):
                cast.append(pa.nulls(len(column), field.type))
            else:
                cast.append(column.cast(field.type))
        except pa.ArrowException as error:
            raise ValueError(
                f"The kept column {field.name!r} holds {column.type} in some rows and "
                f"{field.type} in others: {error}. Give it one type."
            ) from None
    return pa.Table.from_arrays(cast, schema=schema)


def compacted(table: Any) -> Any:
    """A slice on buffers of its own. Pickled as it is, it would take its whole table with it."""
    columns = [pa.concat_arrays(column.chunks) if column else column for column in table.columns]
    return pa.Table.from_arrays(columns, schema=table.schema)
