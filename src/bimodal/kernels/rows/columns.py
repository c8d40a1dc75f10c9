"""Rows from columns that each have a buffer of their own, as those of an Arrow table do."""

from __future__ import annotations

from typing import Any

from numba import types

from bimodal.kernels.arrays import Counts, Floats
from bimodal.kernels.jit import kernel
from bimodal.kernels.simd.vector import Code, instruction

_TILE_ROWS = 64


@instruction(lambda address, offset, like: like.dtype)
def _value_at(code: Code, address: Any, offset: Any, like: Any) -> Any:
    data = code.builder.inttoptr(address, code.result.as_pointer())
    return code.builder.load(code.builder.gep(data, [offset]), align=1)


@instruction(lambda *_: types.void)
def _copy_square(code: Code, four: Any, rows: Any, row: Any, feature: Any) -> None:
    """Fill 4 rows x 4 features of `rows`, from that corner on, from the columns at `four`."""
    builder, table = code.builder, code.array(1, rows)
    starts = [builder.inttoptr(builder.extract_value(four, i), table.data.type) for i in range(4)]
    lines = [code.read(start, row, 4) for start in starts]
    for _ in range(2):
        halves = ([0, 4, 1, 5], [2, 6, 3, 7])
        lines = [code.shuffle(lines[i], lines[i + 2], picks) for i in (0, 1) for picks in halves]
    width = builder.extract_value(table.shape, 1)
    for i, line in enumerate(lines):
        offset = builder.add(builder.mul(builder.add(row, row.type(i)), width), feature)
        code.write(table.data, offset, line)


@kernel
def join_columns(addresses: Counts, rows: Floats) -> None:
    """Fill `rows` (n, d) from the d >= 4 columns at `addresses`, each n values of its type.

    A tuple of arrays would compile once for each d. The caller keeps the columns alive.
    A tile of rows stays in cache while the columns are written into it, four at a time.
    """
    n_rows, n_features = rows.shape
    n_squared = n_rows - n_rows % 4
    for start in range(0, n_squared, _TILE_ROWS):
        for group in range(0, n_features, 4):
            j = min(group, n_features - 4)  # the last four may overlap those before
            four = addresses[j], addresses[j + 1], addresses[j + 2], addresses[j + 3]
            for row in range(start, min(start + _TILE_ROWS, n_squared), 4):
                _copy_square(four, rows, row, j)
    for row in range(n_squared, n_rows):
        for feature in range(n_features):
            rows[row, feature] = _value_at(addresses[feature], row, rows)
