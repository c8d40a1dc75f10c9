"""Labels among many centres, through the dense rows that `assignment.gappy` describes."""

from __future__ import annotations

import math

import numpy as np

from bimodal.kernels.arrays import LARGEST, Doubles, Floats, Labels, signed
from bimodal.kernels.gaps.exact import settle, squared_distance
from bimodal.kernels.jit import kernel
from bimodal.kernels.simd.vector import (
    SLOTS,
    load,
    multiply,
    slots_not_less,
    splat,
    store,
    subtract,
    where_less,
    widen,
)

_ROUNDING = 2.0**-24
_SURE_SHARE = 0.8  # of a lead that is worked out from a rough distance


@kernel
def lift_rows(rows: Floats, origin: Doubles, scale: float, mark: float, out: Floats) -> None:
    """Write (row - origin) * scale with 0 for gaps, then `mark` for each gap and 0 for each value.

    Further columns of `out` are 0, or NaN for a row with no value. `origin` is padded to whole
    vectors, and `out` has spare rows for one to spill into. Later stores write over each spill.
    """
    (n_rows, width), lifted = rows.shape, out.shape[1]
    zero, below = splat(origin, 0), splat(origin, -1)
    for row in range(n_rows):
        present = 0
        if row * width + origin.size <= rows.size:  # whole vectors can be read
            for feature in range(0, width, SLOTS):
                values = widen(load(rows, row * width + feature))
                moved = multiply(subtract(values, load(origin, feature)), splat(origin, scale))
                squares = multiply(values, values)  # above -1 unless NaN; an infinity is a value
                store(out, row * lifted + feature, where_less(below, squares, moved, zero))
                present |= ~slots_not_less(below, squares) & (
                    (1 << min(width - feature, SLOTS)) - 1
                )
            for feature in range(0, width, SLOTS):
                values = widen(load(rows, row * width + feature))
                marks = where_less(below, multiply(values, values), zero, splat(origin, mark))
                store(out, row * lifted + width + feature, marks)
        else:
            for feature in range(width):
                value = rows[row, feature]
                out[row, feature] = (value - origin[feature]) * scale if value == value else 0.0
                out[row, width + feature] = 0.0 if value == value else mark
                present |= value == value
        for feature in range(2 * width, lifted, SLOTS):
            store(out, row * lifted + feature, splat(out, 0.0 if present else np.nan))


@kernel
def confirm_labels(
    rows: Floats,
    centers: Doubles,
    near: Labels,
    far: Labels,
    scale: float,
    reach: float,
    two: Labels,
    squares: Doubles,
    labels: Labels,
    distances: Doubles,
    margins: Doubles,
) -> None:
    """Turn the lifted rows' results into the rows' own, and settle those that are in doubt.

    Both have the same difference between any two squared distances, but for `scale`. The `near`
    centres were lifted, to lengths of up to `reach`, and the `far` ones are measured here. `two`
    and `squares` are scratch for two centres.
    """
    unit = 1 / scale
    for row in range(rows.shape[0]):
        length = math.sqrt(distances[row])
        margin = margins[row] - 4 * _ROUNDING * (length + reach)  # the lifted row is in float32
        if labels[row] >= 0 and 0 < margin < np.inf:
            label = signed(np.uint32(near[np.uint32(labels[row])]))
            own = squared_distance(rows, row, centers, label)
            second = own + _SURE_SHARE * margin * (2 * length + margin) * unit * unit
            for center in far:
                second = min(second, squared_distance(rows, row, centers, signed(center)))
            if own < second < LARGEST * LARGEST:
                labels[row], distances[row] = label, own
                margins[row] = math.sqrt(second) - math.sqrt(own)
                continue
        labels[row], distances[row], margins[row] = settle(rows, row, centers, two, squares)
