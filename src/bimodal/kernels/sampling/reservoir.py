"""Sampling rows without replacement: from a stream by weight, and from memory uniformly."""

from __future__ import annotations

import math

import numpy as np

from bimodal.kernels.arrays import Doubles, Floats, Labels, Stream
from bimodal.kernels.jit import inlined, kernel
from bimodal.kernels.random import uniform
from bimodal.kernels.search.seeding import copy_row


@inlined
def _sink(keys: Doubles, slots: Labels, place: int, key: float) -> None:
    """Give the heap's entry at `place` this key, and move it down below all smaller ones."""
    slot = slots[place]
    while 2 * place + 1 < keys.shape[0]:
        left, right = 2 * place + 1, min(2 * place + 2, keys.shape[0] - 1)
        child = right if keys[np.uint64(right)] < keys[np.uint64(left)] else left
        if keys[child] >= key:
            break
        keys[place], slots[place], place = keys[child], slots[child], child
    keys[place], slots[place] = key, slot


@kernel
def offer_rows(
    rows: Floats,
    weights: Doubles,
    by_weight: bool,
    floor: float,
    n_held: int,
    keys: Doubles,
    slots: Labels,
    held_rows: Floats,
    held_weights: Doubles,
    stream: Stream,
) -> int:
    """Offer rows to a weighted jump reservoir (A-ExpJ), and return how many it then holds.

    `keys[i]` is log(u) / w for the row in `held_rows[slots[i]]`; once full, they form a heap with
    the smallest first. No key below `floor` enters. Unless `by_weight`, w is 1 for every row that
    has weight. Empty `weights` mean ones. Jumps have no memory, so each call starts a new one.
    """
    size, jump = keys.shape[0], -1.0
    for row in range(rows.shape[0]):
        weight = weights[row] if weights.size else 1.0
        pull = weight if by_weight or weight == 0 else 1.0
        if jump < 0:
            floor = max(floor, keys[0]) if n_held == size else floor
            jump = abs(math.log(1 - uniform(stream)) / floor)
        jump -= pull
        if not jump < 0:
            continue
        key = math.log1p(uniform(stream) * math.expm1(pull * floor)) / pull
        if n_held == size:
            slot = slots[0]
            _sink(keys, slots, 0, key)
        else:
            slot, n_held = n_held, n_held + 1
            keys[slot], slots[slot] = key, slot
            for place in range(size // 2 - 1 if n_held == size else -1, -1, -1):
                _sink(keys, slots, place, keys[place])
        copy_row(rows, row, held_rows, slot)
        held_weights[slot] = weight
    return n_held


@kernel
def draw_uniformly(
    rows: Floats, weights: Floats, order: Labels, stream: Stream, out: Floats, out_weights: Floats
) -> None:
    """Fill `out` with distinct rows, all equally likely, by shuffling the front of `order`."""
    n_rows = order.shape[0]
    for place in range(out.shape[0]):
        other = np.uint64(place + int(uniform(stream) * (n_rows - place)))
        order[place], order[other] = order[other], order[place]
    for place in range(out.shape[0]):  # in a loop of its own, so that cache misses overlap
        copy_row(rows, order[place], out, place)
        out_weights[place] = weights[np.uint64(order[place])]
