"""The weighted jump reservoir: a sample without replacement, from rows that are seen once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bimodal.kernels.arrays import Doubles, Floats, Stream
from bimodal.kernels.reservoir import offer_rows
from bimodal.search.importance import Part
from bimodal.search.samples import read_only, weights_or_ones


class Reservoir(NamedTuple):
    """Of the rows offered, all whose key is at least `floor`."""

    rows: Floats
    weights: Doubles | None  # the user's
    keys: Doubles  # log(u) / w
    floor: float
    by_weight: bool  # else w is 1 for every row that has weight

    def as_part(self, weight: float) -> Part:
        """Each row stands for the inverse of its chance to be here, out of this total weight."""
        rows, weights, _, floor, by_weight = self
        if floor == -math.inf:
            return Part(rows, weights)
        repeats = np.ones(len(rows))
        if by_weight and weights is not None:
            repeats = -1 / np.expm1(weights * floor)
        held = repeats.sum() if weights is None else (repeats * weights).sum()
        return Part(rows, weights, repeats * (weight / held))


class Filling:
    """A reservoir while rows are offered to it."""

    def __init__(self, size: int, like: Floats, by_weight: bool, stream: Stream) -> None:
        self._keys, self._slots = np.empty(size), np.empty(size, np.int32)
        self._rows, self._weights = np.empty((size, like.shape[1]), like.dtype), np.empty(size)
        self._by_weight, self._stream, self._count, self._weighted = by_weight, stream, 0, False

    def offer(self, part: Part) -> None:
        self._weighted |= part.weights is not None
        rows, weights = read_only(part.rows), weights_or_ones(part.weights)
        held = (self._keys, self._slots, self._rows, self._weights)
        self._count = offer_rows(rows, weights, self._by_weight, self._count, *held, self._stream)

    def finish(self) -> Reservoir:
        count = self._count
        keys = np.empty(count)
        keys[self._slots[:count]] = self._keys[:count]
        rows, weights, floor = self._rows, self._weights, float(self._keys[0])
        if count < len(rows):  # a view would keep the spare room alive
            rows, weights, floor = rows[:count].copy(), weights[:count].copy(), -math.inf
        return Reservoir(rows, weights if self._weighted else None, keys, floor, self._by_weight)


def keep_largest(reservoirs: Sequence[Reservoir], size: int) -> Reservoir:
    """The rows with the `size` largest keys: one reservoir of all that they were offered."""
    keys = np.concatenate([reservoir.keys for reservoir in reservoirs])
    floor = max(reservoir.floor for reservoir in reservoirs)
    kept = keys >= floor
    if kept.sum() > size:
        largest = np.argpartition(keys, -size)[-size:]
        floor, kept = float(keys[largest[0]]), np.zeros_like(kept)
        kept[largest] = True
    masks = np.split(kept, np.cumsum([len(reservoir.keys) for reservoir in reservoirs[:-1]]))
    pairs = zip(reservoirs, masks, strict=True)
    rows = np.concatenate([reservoir.rows.compress(mask, axis=0) for reservoir, mask in pairs])
    given = [reservoir.weights for reservoir in reservoirs if reservoir.weights is not None]
    weights = np.concatenate(given)[kept] if given else None
    return Reservoir(rows, weights, keys[kept], floor, reservoirs[0].by_weight)
