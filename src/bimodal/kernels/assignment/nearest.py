"""Labels and sums that agree with float64 brute force, on rows as the source holds them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bimodal.kernels.arrays import LARGEST, Doubles, Floats, Labels, signed
from bimodal.kernels.jit import inlined, kernel, subroutine
from bimodal.kernels.simd.panels import DOT_WIDTH, half_norms, nearest_two, pack, squared_norms
from bimodal.kernels.simd.vector import (
    SLOTS,
    add_product,
    first_slot,
    load,
    load_four,
    multiply,
    root,
    slots_not_less,
    splat,
    splat_four,
    store,
    subtract,
    total,
    where_less,
    widen,
)

MISSING, INFINITE = -1, -2  # labels of rows that hold a NaN, and of rows with a value above LARGEST
UNSURE = -3  # the label of a row that one screen leaves to the next
_ROUNDING = 2.0**-24


@inlined
def squared_distance(rows: Floats, row: int, centers: Floats, center: int) -> float:
    """In float64, whatever the arrays' types."""
    width = rows.shape[1]
    distance, bulk, whole = 0.0, width & -SLOTS, width & -4
    if bulk:
        wide = widen(splat(rows, 0))
        for feature in range(0, bulk, SLOTS):
            values = widen(load(rows, row * width + feature))
            gaps = subtract(values, widen(load(centers, center * width + feature)))
            wide = add_product(wide, gaps, gaps)
        distance = total(wide)
    running = splat_four(0.0)
    for feature in range(bulk, whole, 4):
        gap = subtract(
            load_four(rows, row * width + feature), load_four(centers, center * width + feature)
        )
        running = add_product(running, gap, gap)
    distance += total(running)
    for feature in range(whole, width):
        rest = np.float64(rows[row, feature]) - centers[center, feature]
        distance += rest * rest
    return float(distance)


@subroutine
def comes_first(centers: Doubles, one: int, other: int) -> bool:
    """Which of two centres wins a tie: the smaller coordinates, and then the lower number."""
    for feature in range(centers.shape[1]):
        if centers[one, feature] != centers[other, feature]:
            return bool(centers[one, feature] < centers[other, feature])
    return one < other


@subroutine
def flaw(rows: Floats, row: int) -> int:
    """`INFINITE` or `MISSING`, or 0 for a row that can be measured."""
    found = signed(0)
    for feature in range(rows.shape[1]):
        if abs(rows[row, feature]) > LARGEST:
            return INFINITE
        if rows[row, feature] != rows[row, feature]:
            found = MISSING
    return found


@subroutine
def settle(rows: Floats, row: int, centers: Doubles) -> tuple[int, float, float]:
    """One row's label, squared distance and margin, by brute force.

    An exact tie goes to the centre with the smaller coordinates, so that numbering the centres
    anew moves no row.
    """
    label = flaw(rows, row)
    if label < 0:
        return label, 0.0, np.inf
    best = second = np.inf
    for center in range(centers.shape[0]):
        distance = squared_distance(rows, row, centers, center)
        if distance < best or (distance == best and comes_first(centers, center, label)):
            best, second, label = distance, best, center
        elif distance < second:
            second = distance
    return label, best, math.sqrt(second) - math.sqrt(best)


@kernel
def label_rows(
    rows: Floats,
    centers: Doubles,
    origin: Floats,
    scale: Any,
    narrow: Floats,
    halves: Floats,
    panels: Floats,
    labels: Labels,
    distances: Doubles,
    margins: Doubles,
) -> None:
    """Find each row's nearest centre in float32, and in float64 where rounding could matter.

    `narrow` is (centers - origin) * scale in float32; `halves` and `panels` are scratch.
    The outputs are padded to whole panels. A distance is squared and good to a few digits; a
    margin is a lower bound on how much farther the second nearest centre is.
    """
    n_rows, n_features = rows.shape
    half_norms(narrow, halves)
    zero, two, infinity = splat(panels, 0), splat(panels, 2), splat(panels, np.inf)
    unit = splat(margins, 1 / np.float64(scale))
    # Rounding moves a row or a centre by a share of its norm, and a sum by a share of its terms.
    share = (n_features + 16) * _ROUNDING
    for start in range(0, n_rows, panels.shape[0] * SLOTS):
        tile = rows[start : start + panels.shape[0] * SLOTS]
        pack(tile, origin, scale, panels)
        for panel in range((tile.shape[0] + SLOTS - 1) // SLOTS):
            norms = squared_norms(panels, panel)
            slack = add_product(splat(panels, 1e-17), splat(panels, 6 * _ROUNDING), root(norms))
            best = second = label = margin = zero
            unsure = -1
            if n_features >= DOT_WIDTH:
                best, second, label = nearest_two(panels, panel, narrow, halves)
                best, second = add_product(norms, two, best), add_product(norms, two, second)
                # A centre that matters has ‖c‖ <= ‖x‖ + ‖x - c‖, which bounds the terms.
                error = multiply(norms, splat(panels, 6 * share))
                best = where_less(best, zero, zero, best)
                low = subtract(multiply(second, splat(panels, 1 - 4 * share)), error)
                high = add_product(error, best, splat(panels, 1 + 4 * share))
                margin = subtract(subtract(root(low), root(high)), slack)
                unsure = slots_not_less(zero, margin)
                # Cancellation must not swamp the distances either.
                if total(multiply(norms, splat(panels, 1e-4))) > total(best):
                    unsure = -1
            if unsure & (unsure - 1):
                best, second, label = nearest_two(panels, panel, narrow, None)
                low = multiply(root(second), splat(panels, 1 - share))
                margin = subtract(subtract(low, root(best)), slack)
                unsure = slots_not_less(zero, margin)
            if centers.shape[0] > 1:
                unsure |= slots_not_less(second, infinity)
            first = start + panel * SLOTS
            store(labels, first, label)
            store(distances, first, multiply(multiply(widen(best), unit), unit))
            store(margins, first, multiply(widen(margin), unit))
            # Far from the origin, a label can be sure while rounding swallows the distance.
            blurred = slots_not_less(multiply(slack, splat(panels, 16)), root(best)) & ~unsure
            while blurred:
                row = first + first_slot(blurred)
                blurred &= blurred - 1
                if row < n_rows:
                    distances[row] = squared_distance(rows, row, centers, signed(labels[row]))
            while unsure:
                row = first + first_slot(unsure)
                unsure &= unsure - 1
                if row < n_rows:
                    labels[row], distances[row], margins[row] = settle(rows, row, centers)


@kernel
def tally_rows(
    rows: Floats,
    weights: Doubles,
    labels: Labels,
    margins: Doubles,
    centers: Doubles,
    sums: Doubles,
    distances: Doubles,
) -> None:
    """Add labelled rows to their centres' sums, and write their exact squared distances.

    A row of `sums` holds the weighted sum of (row - centre), then the weight, the number of rows,
    the inertia and the least margin. Empty `weights` mean ones.
    """
    n_rows, width = rows.shape
    bulk, whole = width & -SLOTS, width & -4
    for row in range(n_rows):
        if labels[row] < 0:
            distances[row] = 0.0
            continue
        center = signed(np.uint32(labels[row]))  # tells the compiler that no index wraps around
        weight, distance = weights[row] if weights.size else 1.0, 0.0
        if bulk:
            wide, factors = splat(sums, 0), splat(sums, weight)
            for feature in range(0, bulk, SLOTS):
                gaps = widen(load(rows, row * width + feature))
                gaps = subtract(gaps, load(centers, center * width + feature))
                wide = add_product(wide, gaps, gaps)
                at = center * (width + 4) + feature
                store(sums, at, add_product(load(sums, at), gaps, factors))
            distance = total(wide)
        if whole > bulk:
            running, factor = splat_four(0.0), splat_four(weight)
            for feature in range(bulk, whole, 4):
                values = load_four(rows, row * width + feature)
                gap = subtract(values, load_four(centers, center * width + feature))
                running = add_product(running, gap, gap)
                at = center * (width + 4) + feature
                store(sums, at, add_product(load_four(sums, at), gap, factor))
            distance += total(running)
        for rest in range(3):  # a fixed count unrolls into three tests
            if whole + rest >= width:
                break
            column = np.uint64(whole + rest)
            single = rows[row, column] - centers[center, column]
            distance += single * single
            sums[center, column] += weight * single
        distances[row] = distance
        sums[center, np.uint64(width)] += weight
        sums[center, np.uint64(width + 1)] += 1.0
        sums[center, np.uint64(width + 2)] += weight * distance
        if margins[row] < sums[center, np.uint64(width + 3)]:
            sums[center, np.uint64(width + 3)] = margins[row]
