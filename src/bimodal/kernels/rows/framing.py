"""An origin and a scale for a few rows, at which float32 resolves them."""

from __future__ import annotations

import math

import numpy as np

from bimodal.kernels.arrays import Doubles, Floats
from bimodal.kernels.jit import kernel


@kernel
def sort_half(rows: Doubles) -> None:
    """Sort each feature of a few rows, up to and including the middle row. NaN becomes 0."""
    n_rows, width = rows.shape
    for row in range(n_rows // 2 + 1):
        for other in range(row + 1, n_rows):
            low, high = rows[np.uint64(row)], rows[np.uint64(other)]
            for feature in range(width):
                a, b = low[feature], high[feature]
                a, b = a if a == a else 0.0, b if b == b else 0.0
                low[feature], high[feature] = a if a < b else b, b if a < b else a


@kernel
def frame_rows(rows: Doubles, origin: Doubles, rounded: bool, out: Floats) -> tuple[float, float]:
    """Write (rows - origin) * scale, with NaN as 0, for a power of two that brings it near 1.

    Returns the scale and the origin's largest magnitude. A `rounded` origin first moves to a point
    that float32 holds, so that float32 rows can subtract it too.
    """
    reach = largest = 0.0
    for feature in range(rows.shape[1]):
        size = abs(origin[feature])
        largest = size if size > largest else largest
        if rounded and size < 1e38:
            origin[feature] = np.float32(origin[feature])
    for row in range(rows.shape[0]):
        for feature in range(rows.shape[1]):
            gap = abs(rows[row, feature] - origin[feature])
            reach = gap if gap > reach else reach
    exponent = -math.frexp(reach if reach > 0 else largest)[1]
    scale = math.ldexp(1.0, 1000 if exponent > 1000 else exponent)
    for row in range(rows.shape[0]):
        for feature in range(rows.shape[1]):
            gap = rows[row, feature] - origin[feature]
            out[row, feature] = gap * scale if gap == gap else 0.0
    return scale, largest
