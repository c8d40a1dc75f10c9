"""Placing centres on rows by k-means++."""

from __future__ import annotations

import numpy as np

from bimodal.kernels.arrays import Floats, PackedRows, Stream, signed
from bimodal.kernels.jit import inlined, subroutine
from bimodal.kernels.random import uniform
from bimodal.kernels.simd.vector import (
    SLOTS,
    add_product,
    load,
    score_one,
    score_three,
    slot_of,
    splat,
    store,
    total,
    where_less,
)


@inlined
def copy_row(source: Floats, row: int, target: Floats, place: int) -> None:
    for feature in range(source.shape[1]):
        target[np.uint64(place), feature] = source[np.uint64(row), feature]


@subroutine
def add_centers(
    packed: PackedRows,
    centers: Floats,
    n_placed: int,
    distances: Floats,
    candidates: Floats,
    stream: Stream,
) -> float:
    """Place `centers[n_placed:]` on rows drawn by weight times squared distance.

    `distances` holds each row's squared distance to the centres placed so far, if any, and
    is kept up to date. `candidates` is scratch: with three rows, each centre is the best of three
    draws; with fewer, the first. Returns the inertia.
    """
    panels, weights = packed.panels, packed.weights
    n_slots, greedy = panels.shape[0] * SLOTS, candidates.shape[0] >= 3
    mass = splat(panels, 0)  # by slot, so that a draw scans one slot's rows only
    for first in range(0, n_slots, SLOTS):
        if n_placed == 0:
            store(distances, first, splat(panels, 1))
        mass = add_product(mass, load(distances, first), load(weights, first))
    for center in range(n_placed, centers.shape[0]):
        for candidate in range(3 if greedy and center > 0 else 1):
            left, slot, row = uniform(stream) * total(mass), signed(0), signed(0)
            while slot < SLOTS - 1 and left >= slot_of(mass, slot):
                left -= slot_of(mass, slot)
                slot += 1
            for other in range(slot, n_slots, SLOTS):
                share = distances[np.uint64(other)] * weights[np.uint64(other)]
                if share > 0:
                    row, left = other, left - share
                    if left < 0:
                        break
            copy_row(packed.rows, row, candidates, candidate)
        chosen = signed(0)
        if greedy and center > 0:
            to_a = to_b = to_c = splat(panels, 0)
            for panel in range(panels.shape[0]):
                old, weight = load(distances, panel * SLOTS), load(weights, panel * SLOTS)
                a, b, c = score_three(panels, panel, candidates, None, 0)
                to_a = add_product(to_a, where_less(a, old, a, old), weight)
                to_b = add_product(to_b, where_less(b, old, b, old), weight)
                to_c = add_product(to_c, where_less(c, old, c, old), weight)
            chosen = 1 if total(to_b) < total(to_a) else 0
            if total(to_c) < total(to_a) and total(to_c) < total(to_b):
                chosen = 2
        copy_row(candidates, chosen, centers, center)
        mass = splat(panels, 0)
        for panel in range(panels.shape[0]):
            new = score_one(panels, panel, centers, None, center)[0]
            if center > 0:
                old = load(distances, panel * SLOTS)
                new = where_less(new, old, new, old)
            store(distances, panel * SLOTS, new)
            mass = add_product(mass, new, load(weights, panel * SLOTS))
    return float(total(mass))
