"""Distances, labels and sums for rows with gaps: each over the values that a row has."""

from __future__ import annotations

import math

import numpy as np

from bimodal.kernels.arrays import LARGEST, Doubles, Floats, Labels, signed
from bimodal.kernels.assignment.nearest import INFINITE, MISSING, comes_first
from bimodal.kernels.jit import inlined, kernel, subroutine
from bimodal.kernels.simd.vector import (
    add,
    add_product,
    load_four,
    multiply,
    splat_four,
    store,
    subtract,
    total,
    where_less,
)

_ROUNDING = 2.0**-22  # twice what rounding a lifted row to float32 can do to its margin
_SURE_SHARE = 0.8  # of a lead that is worked out from a rough distance


@inlined
def _squared_distance(rows: Floats, row: int, centers: Doubles, center: int) -> float:
    width, running = rows.shape[1], splat_four(0.0)
    for feature in range(0, width & -4, 4):
        values = load_four(rows, row * width + feature)
        gap = subtract(values, load_four(centers, center * width + feature))
        gap = where_less(values, splat_four(np.inf), gap, splat_four(0.0))
        running = add_product(running, gap, gap)
    distance: float = total(running)
    for feature in range(width & -4, width):
        rest = rows[row, np.uint64(feature)] - centers[center, np.uint64(feature)]
        distance += rest * rest if rest == rest else 0.0
    return distance


@subroutine
def _flaw(rows: Floats, row: int) -> int:
    """`INFINITE`, `MISSING` for a row with no value, or 0 for a row that can be measured."""
    found = signed(MISSING)
    for feature in range(rows.shape[1]):
        if abs(rows[row, feature]) > LARGEST:
            return INFINITE
        if rows[row, feature] == rows[row, feature]:
            found = 0
    return found


@subroutine
def _rank(rows: Floats, row: int, centers: Doubles, labels: Labels, squares: Doubles) -> None:
    """One row's nearest centres in order, by brute force. Ties go as they do without gaps."""
    flaw, last = _flaw(rows, row), labels.size - 1
    for place in range(labels.size):
        labels[place], squares[place] = flaw, np.inf
    for center in range(centers.shape[0] if flaw == 0 else 0):
        square, place = _squared_distance(rows, row, centers, center), min(center, last + 1)
        while place > 0 and (
            square < squares[place - 1]
            or (
                square == squares[place - 1]
                and comes_first(centers, center, signed(labels[place - 1]))
            )
        ):
            if place <= last:
                labels[place], squares[place] = labels[place - 1], squares[place - 1]
            place -= 1
        if place <= last:
            labels[place], squares[place] = center, square


@kernel
def lift_rows(rows: Floats, origin: Doubles, scale: float, mark: float, out: Floats) -> None:
    """Write (row - origin) * scale with 0 for gaps, then `mark` for each gap and 0 for each value.

    Further columns of `out` are 0, or NaN for a row with no value.
    """
    width, lifted = rows.shape[1], out.shape[1]
    zero, infinity = splat_four(0.0), splat_four(np.inf)
    for row in range(rows.shape[0]):
        present = zero
        for start in range(0, width if width >= 4 else 0, 4):
            feature = min(start, width - 4)  # the last four overlap those before them
            values = load_four(rows, row * width + feature)
            moved = multiply(subtract(values, load_four(origin, feature)), splat_four(scale))
            # An infinity must stay one, for labelling to find.
            has = where_less(subtract(zero, values), infinity, splat_four(1.0), zero)
            has = where_less(values, infinity, splat_four(1.0), has)
            store(out, row * lifted + feature, where_less(zero, has, moved, zero))
            marks = where_less(zero, has, zero, splat_four(mark))
            store(out, row * lifted + width + feature, marks)
            present = add(present, has)
        count = total(present)
        for feature in range(width if width < 4 else 0):
            value = rows[row, feature]
            out[row, feature] = (value - origin[feature]) * scale if value == value else 0.0
            out[row, np.uint64(width + feature)] = 0.0 if value == value else mark
            count += value == value
        for feature in range(2 * width, lifted):
            out[row, np.uint64(feature)] = 0.0 if count else np.nan


@kernel
def confirm_labels(
    rows: Floats,
    centers: Doubles,
    scale: float,
    reach: float,
    two: Labels,
    squares: Doubles,
    labels: Labels,
    distances: Doubles,
    margins: Doubles,
) -> None:
    """Turn the lifted rows' results into the rows' own, and settle those that are in doubt.

    Both have the same difference between any two squared distances, but for `scale`. `reach` is
    the longest lifted centre. `two` and `squares` are scratch for two centres.
    """
    for row in range(rows.shape[0]):
        length = math.sqrt(distances[row])
        margin = margins[row] - _ROUNDING * (length + reach)
        if labels[row] >= 0 and 0 < margin < np.inf:
            own = _squared_distance(rows, row, centers, signed(np.uint32(labels[row])))
            lead = _SURE_SHARE * margin * (2 * length + margin) / scale / scale
            if own + lead < LARGEST * LARGEST:
                distances[row], margins[row] = own, math.sqrt(own + lead) - math.sqrt(own)
                continue
        _rank(rows, row, centers, two, squares)
        labels[row], distances[row], margins[row] = two[0], 0.0, np.inf
        if two[0] >= 0:
            distances[row], margins[row] = squares[0], math.sqrt(squares[1]) - math.sqrt(squares[0])


@kernel
def rank_rows(rows: Floats, centers: Doubles, squares: Doubles, labels: Labels) -> None:
    """Write each row's m nearest centres in order. `squares` (m,) is scratch."""
    for row in range(rows.shape[0]):
        _rank(rows, row, centers, labels[row], squares)


@kernel
def measure_rows(rows: Floats, labels: Labels, centers: Doubles, out: Floats) -> None:
    """Write each row's distance to the centre of each of its labels, or NaN if it has no value.

    One row of `labels` serves for all rows.
    """
    for row in range(rows.shape[0]):
        usable, own = _flaw(rows, row) == 0, min(row, labels.shape[0] - 1)
        for place in range(labels.shape[1]):
            label = signed(labels[own, place])
            square = _squared_distance(rows, row, centers, label) if usable else np.nan
            out[row, place] = math.sqrt(square)


@kernel
def tally_rows(
    rows: Floats,
    weights: Doubles,
    labels: Labels,
    distances: Doubles,
    margins: Doubles,
    centers: Doubles,
    sums: Doubles,
) -> None:
    """Add labelled rows to their centres' sums. Empty `weights` mean ones.

    A row of `sums` holds each feature's weighted sum of (value - centre), each feature's weight,
    and then the weight, the number of rows, the inertia and the least margin.
    """
    width, stride = rows.shape[1], sums.shape[1]
    zero, infinity = splat_four(0.0), splat_four(np.inf)
    for row in range(rows.shape[0]):
        if labels[row] < 0:
            continue
        center, weight = signed(np.uint32(labels[row])), weights[row] if weights.size else 1.0
        factor = splat_four(weight)
        for feature in range(0, width & -4, 4):
            values, at = load_four(rows, row * width + feature), center * stride + feature
            gap = subtract(values, load_four(centers, center * width + feature))
            gap = where_less(values, infinity, gap, zero)
            store(sums, at, add_product(load_four(sums, at), gap, factor))
            share = where_less(values, infinity, factor, zero)
            store(sums, at + width, add(load_four(sums, at + width), share))
        for feature in range(width & -4, width):
            rest = rows[row, np.uint64(feature)] - centers[center, np.uint64(feature)]
            sums[center, np.uint64(feature)] += weight * (rest if rest == rest else 0.0)
            sums[center, np.uint64(width + feature)] += weight if rest == rest else 0.0
        sums[center, np.uint64(stride - 4)] += weight
        sums[center, np.uint64(stride - 3)] += 1.0
        sums[center, np.uint64(stride - 2)] += weight * distances[row]
        if margins[row] < sums[center, np.uint64(stride - 1)]:
            sums[center, np.uint64(stride - 1)] = margins[row]
