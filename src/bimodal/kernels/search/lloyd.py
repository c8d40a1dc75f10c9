"""Lloyd's local search on packed rows."""

from __future__ import annotations

import math

import numpy as np

from bimodal.kernels.arrays import Descent, Doubles, Floats, LloydState, PackedRows, signed
from bimodal.kernels.jit import inlined, subroutine
from bimodal.kernels.simd.panels import DOT_WIDTH, half_norms, nearest_two
from bimodal.kernels.simd.vector import (
    SLOTS,
    add_product,
    first_slot,
    load,
    load_four,
    multiply,
    slot_of,
    slots_changed,
    splat,
    splat_four,
    store,
    total,
    where_less,
)

PATIENCE = 8.0  # Lloyd gives up if so many more gains like its last would miss its target


@inlined
def add_row(packed: PackedRows, row: int, sign: float, sums: Doubles, center: int) -> None:
    """Put a row into a centre's sums, or with a sign of -1 take it out."""
    rows, weight = packed.rows, sign * packed.weights[np.uint64(row)]
    width = rows.shape[1]
    whole, factor = width & -4, splat_four(weight)
    for feature in range(0, whole, 4):
        at = center * (width + 2) + feature
        store(
            sums,
            at,
            add_product(load_four(sums, at), load_four(rows, row * width + feature), factor),
        )
    line = np.uint64(center)
    for rest in range(width & 3):
        column = np.uint64(whole + rest)
        sums[line, column] += weight * rows[np.uint64(row), column]
    sums[line, np.uint64(width)] += weight
    sums[line, np.uint64(width + 1)] += sign


@subroutine
def reassign(packed: PackedRows, centers: Floats, state: LloydState) -> float:
    """Give each row to its nearest centre, summing only those that move. Returns the inertia."""
    panels, labels, sums = packed.panels, state.labels, state.sums
    dot = panels.shape[1] >= DOT_WIDTH
    if dot:
        half_norms(centers, state.halves)
    zero = splat(panels, 0)
    inertia, running = 0.0, zero
    for panel in range(panels.shape[0]):
        first = panel * SLOTS
        weights, best, label, sound = load(packed.weights, first), zero, zero, False
        if dot:
            norms = load(packed.norms, first)
            best, _, label = nearest_two(panels, panel, centers, state.halves)
            best = add_product(norms, splat(panels, 2), best)
            best = where_less(best, zero, zero, best)
            sound = total(multiply(weights, add_product(best, norms, splat(panels, -1e-3)))) > 0
        if not sound:
            best, _, label = nearest_two(panels, panel, centers, None)
        running = add_product(running, best, weights)
        if panel & 15 == 15:  # float32 sums must stay short
            inertia, running = inertia + total(running), zero
        store(state.distances, first, best)
        moved = slots_changed(labels, first, label)
        while moved:
            slot = first_slot(moved)
            moved &= moved - 1
            row, center = first + slot, signed(slot_of(label, slot))
            if row < packed.rows.shape[0]:
                before = signed(labels[np.uint64(row)])
                if before >= 0:
                    add_row(packed, row, -1.0, sums, before)
                add_row(packed, row, 1.0, sums, center)
            labels[np.uint64(row)] = center
    return float(inertia + total(running))


@subroutine
def move_centers(
    sums: Doubles, centers: Floats, means: Floats, momentum: float, spherical: bool
) -> float:
    """Move centres to their means, and on by `momentum` times the change in `means`.

    Returns what moving to the means gains. A centre with no rows stays.
    """
    k, width = centers.shape
    gain = 0.0
    for center in range(k):
        weight, factor = sums[center, width], 0.0
        if sums[center, width + 1] > 0 and weight > 0:
            if spherical:
                weight = 0.0
                for feature in range(width):
                    weight += sums[center, feature] * sums[center, feature]
                weight = math.sqrt(weight)
            factor = 1 / weight if weight > 0 else 0.0
        if factor == 0:
            for feature in range(width):
                means[center, feature] = centers[center, feature]
            continue
        step = 0.0
        for feature in range(width):
            mean = sums[center, feature] * factor
            gap = mean - centers[center, feature]
            step += gap * gap
            centers[center, feature] = mean + momentum * (mean - means[center, feature])
            means[center, feature] = mean
        gain += weight * step
    return gain


@subroutine
def descend(
    packed: PackedRows, centers: Floats, state: LloydState, descent: Descent, target: float
) -> float:
    """Run Lloyd in place. Returns the inertia, or infinity once `target` looks out of reach.

    The centres end as the means of `state`'s clusters, so assigning again can only lower it.
    """
    before, push, run = np.inf, 0.0, 0
    for iteration in range(descent.max_iterations):
        inertia = reassign(packed, centers, state)
        was_pushed = push > 0
        push = 0.0 if descent.spherical else descent.momentum * run / (run + 1.5)
        gain = move_centers(state.sums, centers, state.means, push, descent.spherical)
        after = max(inertia - gain, 0.0)
        progress, enough = before - after, descent.tolerance * after
        before, run = after, run + 1
        # After a large gain, `after` is mostly rounding error.
        settled = abs(progress) <= enough and gain <= 4 * after
        settled |= not was_pushed and gain <= 1e-3 * enough
        if settled or progress <= enough or iteration == descent.max_iterations - 1:
            push, run = 0.0, 0
            move_centers(state.sums, centers, state.means, push, descent.spherical)
        if settled:
            break
        if progress >= 0 and after - PATIENCE * progress > target:
            return np.inf
    return before


@subroutine
def clear(state: LloydState) -> None:
    for row in range(state.labels.shape[0]):
        state.labels[row] = -1
    for center in range(state.sums.shape[0]):
        for column in range(state.sums.shape[1]):
            state.sums[center, column] = 0.0
