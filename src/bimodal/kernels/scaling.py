"""Shifting, scaling and normalising rows."""

from __future__ import annotations

import math

import numpy as np

from bimodal.kernels.arrays import Doubles, Floats
from bimodal.kernels.jit import kernel
from bimodal.kernels.vector import LANES, add_product, load, splat, total


@kernel
def all_finite(rows: Floats) -> bool:
    whole = rows.size & -LANES
    zero = running = splat(rows, 0)
    for first in range(0, whole, LANES):
        running = add_product(running, load(rows, first), zero)  # NaN once a value is not finite
    rest = total(running)
    for place in range(whole, rows.size):
        rest += rows.flat[place] * 0.0
    return bool(rest == 0)


@kernel
def rescale(rows: Floats, shift: Doubles, scale: Doubles, out: Floats) -> None:
    """Write (rows - shift) * scale, computed in float64, to `out`."""
    for row in range(rows.shape[0]):
        for feature in range(rows.shape[1]):
            out[row, feature] = (rows[row, feature] - shift[feature]) * scale[feature]


@kernel
def normalize(rows: Doubles) -> None:
    """Give each row unit length, in place. A row of zeros has no direction and becomes NaN."""
    for row in range(rows.shape[0]):
        for _ in range(3):
            length = 0.0
            for feature in range(rows.shape[1]):
                length += rows[row, feature] * rows[row, feature]
            safe = not (length < 1e-280 or length > 1e280)
            factor = 1 / math.sqrt(length) if safe else 2.0**600 if length < 1 else 2.0**-600
            if length != length:
                break  # missing already, and an infinity beside the NaN must stay visible
            for feature in range(rows.shape[1]):
                rows[row, feature] *= factor
            if safe:
                break
        if length == 0:
            for feature in range(rows.shape[1]):
                rows[row, feature] = np.nan


@kernel
def add_moments(rows: Floats, weights: Doubles, origin: Doubles, sums: Doubles) -> None:
    """Add the weighted sums of (row - origin) and its square to `sums[0]` and `sums[1]`."""
    for row in range(rows.shape[0]):
        weight = weights[row] if weights.size else 1.0
        for feature in range(rows.shape[1]):
            gap = rows[row, feature] - origin[feature]
            sums[0, feature] += weight * gap
            sums[1, feature] += weight * gap * gap
