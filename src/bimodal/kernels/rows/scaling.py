"""Shifting, scaling and normalising rows."""

from __future__ import annotations

import math

import numpy as np

from bimodal.kernels.arrays import LARGEST, Doubles, Floats
from bimodal.kernels.jit import kernel
from bimodal.kernels.simd.vector import SLOTS, add_product, load, multiply, splat, total

_OVERFLOWS = float(np.finfo(np.float64).max) / LARGEST


@kernel
def all_finite(rows: Floats) -> bool:
    """Whether every value is a number, and none is above `LARGEST`."""
    whole = rows.size & -SLOTS
    zero = running = splat(rows, 0)
    factor = _OVERFLOWS if rows.itemsize == 8 else 1.0
    for first in range(0, whole, SLOTS):
        running = add_product(running, multiply(load(rows, first), splat(rows, factor)), zero)
    for place in range(whole, rows.size):
        if not abs(rows.flat[place]) <= LARGEST:
            return False
    return bool(total(running) == 0)  # zero times anything but a finite number is NaN


@kernel
def rescale(rows: Floats, shift: Doubles, scale: Doubles, out: Floats) -> None:
    """Write (rows - shift) * scale, computed in float64, to `out`."""
    for row in range(rows.shape[0]):
        for feature in range(rows.shape[1]):
            out[row, feature] = (rows[row, feature] - shift[feature]) * scale[feature]


@kernel
def normalize(rows: Floats, out: Floats) -> None:
    """Write each row at unit length. A row of zeros has no direction and becomes NaN."""
    for row in range(rows.shape[0]):
        lift = length = 1.0
        for _ in range(2):
            length = 0.0
            for feature in range(rows.shape[1]):
                value = rows[row, feature] * lift
                length += value * value
            if length > 1e-280 or lift > 1:
                break
            lift = 2.0**600
        # A row that is missing or too large stays as it is, for labelling to find.
        divisor = math.sqrt(length) / lift if length < np.inf else 1.0
        for feature in range(rows.shape[1]):
            out[row, feature] = rows[row, feature] / divisor


@kernel
def add_moments(rows: Floats, weights: Doubles, origin: Doubles, sums: Doubles) -> None:
    """Add the weighted sums of (row - origin) and its square to `sums[0]` and `sums[1]`."""
    for row in range(rows.shape[0]):
        weight = weights[row] if weights.size else 1.0
        for feature in range(rows.shape[1]):
            gap = rows[row, feature] - origin[feature]
            sums[0, feature] += weight * gap
            sums[1, feature] += weight * gap * gap
