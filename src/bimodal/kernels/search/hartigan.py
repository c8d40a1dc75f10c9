"""Hartigan's local search: moving single rows, counting how each move shifts both means.

It goes on where Lloyd stops, and gains most where clusters hold few rows.
"""

from __future__ import annotations

import numpy as np

from bimodal.kernels.arrays import Doubles, Floats, LloydState, PackedRows, signed
from bimodal.kernels.assignment.nearest import squared_distance
from bimodal.kernels.jit import inlined, subroutine
from bimodal.kernels.search.lloyd import PATIENCE, add_row
from bimodal.kernels.simd.vector import (
    SLOTS,
    add_product,
    divide,
    first_slot,
    load,
    load_labels,
    multiply,
    score_four,
    score_one,
    slot_of,
    slots_not_less,
    splat,
    subtract,
    where_less,
)


@subroutine
def _shift(
    packed: PackedRows, row: int, sign: float, sums: Doubles, centers: Floats, center: int
) -> None:
    add_row(packed, row, sign, sums, center)
    factor = 1 / sums[center, centers.shape[1]]
    for feature in range(centers.shape[1]):
        centers[center, feature] = sums[center, feature] * factor


@subroutine
def _sweep(packed: PackedRows, centers: Floats, state: LloydState) -> float:
    """Offer each row its best other cluster once, and return the gain."""
    panels, rows, sums = packed.panels, packed.rows, state.sums
    k, width = centers.shape
    gain, one, infinity = 0.0, splat(panels, 1), splat(panels, np.inf)
    for panel in range(panels.shape[0]):
        first = panel * SLOTS
        weights, labels = load(packed.weights, first), load_labels(state.labels, first, panels)
        best, target, own, own_mass = infinity, one, one, one
        scores = one, one, one, one
        for center in range(k):
            if center >= k & -4:
                alone = score_one(panels, panel, centers, None, center)[0]
                scores = alone, alone, alone, alone
            elif center & 3 == 0:  # independent sums overlap, so four cost little more than one
                scores = score_four(panels, panel, centers, None, center)
            mass, number = splat(panels, sums[center, width]), splat(panels, center)
            cost = multiply(scores[0], mass)
            scores = scores[1], scores[2], scores[3], scores[3]
            apart = multiply(subtract(labels, number), subtract(labels, number))
            own, own_mass = (
                where_less(apart, one, cost, own),
                where_less(apart, one, mass, own_mass),
            )
            cost = where_less(apart, one, infinity, divide(cost, add_product(mass, weights, one)))
            best, target = (
                where_less(cost, best, cost, best),
                where_less(cost, best, number, target),
            )
        movers = ~slots_not_less(multiply(best, subtract(own_mass, weights)), own) & (2**SLOTS - 1)
        while movers:
            slot = first_slot(movers)
            movers &= movers - 1
            row = first + slot
            if row >= rows.shape[0]:
                break
            # Earlier moves have shifted the means, so work this one out afresh.
            old, new = signed(state.labels[row]), signed(slot_of(target, slot))
            weight, before, after = (
                np.float64(packed.weights[row]),
                sums[old, width],
                sums[new, width],
            )
            if sums[old, width + 1] < 2 or before - weight < 1e-6 * before:
                continue
            saved = squared_distance(rows, row, centers, old) * before / (before - weight)
            added = squared_distance(rows, row, centers, new) * after / (after + weight)
            if added < saved * (1 - 1e-5):
                _shift(packed, row, -1.0, sums, centers, old)
                _shift(packed, row, 1.0, sums, centers, new)
                state.labels[row] = new
                gain += weight * (saved - added)
    return gain


@inlined
def relocate(
    packed: PackedRows,
    centers: Floats,
    state: LloydState,
    inertia: float,
    tolerance: float,
    target: float,
) -> float:
    """Improve the centres and state that `descend` left. Returns what `descend` does."""
    for _ in range(100):
        gain = _sweep(packed, centers, state)
        inertia = max(inertia - gain, 0.0)
        if gain <= tolerance * inertia:
            break
        if inertia - PATIENCE * gain > target:
            return np.inf
    return inertia
