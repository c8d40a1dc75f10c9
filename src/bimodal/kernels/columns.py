"""Rows from columns that each have a buffer of their own, as those of an Arrow table do."""

from __future__ import annotations

from typing import Any

from bimodal.kernels.arrays import Counts, Floats
from bimodal.kernels.jit import kernel
from bimodal.kernels.vector import Code, instruction

_TILE_ROWS = 64


@instruction(lambda address, offset, like: like.dtype)
def _value_at(code: Code, address: Any, offset: Any, like: Any) -> Any:
    data = code.builder.inttoptr(address, code.result.as_pointer())
    return code.builder.load(code.builder.gep(data, [offset]), align=1)


@kernel
def join_columns(addresses: Counts, rows: Floats) -> None:
    """Fill `rows` (n, d) from the d columns at `addresses`, each n adjacent values of its type.

    A tuple of arrays would compile once for each d. The caller keeps the columns alive.
    A tile of rows stays in cache while the columns are written into it, four at a time.
    """
    n_rows, n_features = rows.shape
    n_grouped = n_features - n_features % 4
    for start in range(0, n_rows, _TILE_ROWS):
        tile = rows[start : start + _TILE_ROWS]
        for first in range(0, n_grouped, 4):
            four = (
                addresses[first],
                addresses[first + 1],
                addresses[first + 2],
                addresses[first + 3],
            )
            for row in range(len(tile)):
                line = tile[row, first:]
                line[0], line[1], line[2], line[3] = (
                    _value_at(four[0], start + row, rows),
                    _value_at(four[1], start + row, rows),
                    _value_at(four[2], start + row, rows),
                    _value_at(four[3], start + row, rows),
                )
        for feature in range(n_grouped, n_features):
            for row in range(len(tile)):
                tile[row, feature] = _value_at(addresses[feature], start + row, rows)
