"""Spark's vectors, each of which may be dense or sparse, as Arrow holds them."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bimodal.rows.block import BadRow
from bimodal.rows.sparse import NARROW
from bimodal.sources.tables.columns import Column
from bimodal.sources.tables.table import wrong_length


def size_of(vector: dict[str, Any]) -> int:
    return len(vector["values"] or ()) if vector["type"] else int(vector["size"] or 0)


def describe(name: Any, first: dict[str, Any], size: int, dtype: np.dtype[Any]) -> Column:
    """A column by its first vector. Spark stores even short rows sparsely where that is smaller."""
    return Column(name, dtype, size, sparse=not first["type"] and size > NARROW)


def from_objects(vectors: Any) -> Any:
    """From what pandas holds: dictionaries as read from Parquet, or the vectors of `toPandas`."""

    def fields(vector: Any) -> Any:
        if hasattr(vector, "toArray"):
            indices = getattr(vector, "indices", None)
            values = vector.toArray() if indices is None else vector.values
            size = None if indices is None else vector.size
            return {
                "type": int(indices is None),
                "size": size,
                "indices": indices,
                "values": values,
            }
        return vector if isinstance(vector, dict) else None

    lists = {"indices": pa.list_(pa.int64()), "values": pa.list_(pa.float64())}
    kind = pa.struct({"type": pa.int8(), "size": pa.float64(), **lists})
    return pa.array(list(map(fields, vectors)), kind)


def as_matrix(vectors: Any, column: Column) -> Any:
    """A CSR matrix if the column is sparse, else a dense one. A null vector holds a NaN."""
    from scipy.sparse import csr_array

    def field(name: str) -> Any:
        return pc.struct_field(vectors, name)

    def lengths(lists: Any) -> Any:
        return pc.list_value_length(lists).fill_null(0).to_numpy()

    assert column.width is not None
    valid = vectors.is_valid().to_numpy(zero_copy_only=False)
    sparse = pc.equal(field("type"), 0).fill_null(False).to_numpy(zero_copy_only=False)
    counts, listed = lengths(field("values")), field("indices").filter(sparse)
    sizes = np.where(sparse, field("size").fill_null(0).to_numpy(), counts)
    for row in np.flatnonzero(valid & (sizes != column.width))[:1].tolist():
        raise wrong_length(row, column, int(sizes[row]))
    for row in np.flatnonzero(sparse)[lengths(listed) != counts[sparse]][:1].tolist():
        raise _damaged(row, column, "has not as many indices as values")
    starts = np.concatenate([[0], counts.cumsum()])
    features = np.arange(starts[-1]) - starts[:-1].repeat(counts)
    features[sparse.repeat(counts)] = listed.flatten().fill_null(-1).to_numpy()
    for entry in np.flatnonzero((features < 0) | (features >= column.width))[:1].tolist():
        row = int(starts.searchsorted(entry, "right")) - 1
        raise _damaged(row, column, f"has the index {features[entry]}, outside its size")
    values = field("values").flatten().to_numpy(zero_copy_only=False).astype(column.dtype)
    matrix = csr_array((values, features, starts), (len(vectors), column.width))
    if not column.sparse:
        return np.where(valid[:, None], matrix.toarray(), np.nan)
    if valid.all():
        return matrix
    nulls = np.flatnonzero(~valid)
    marks = np.full(len(nulls), np.nan, column.dtype)
    return matrix + csr_array((marks, (nulls, np.zeros_like(nulls))), matrix.shape)


def _damaged(row: int, column: Column, fault: str) -> BadRow:
    return BadRow(row, f"The sparse vector in row {{row}} of column {column.name!r} {fault}.")
