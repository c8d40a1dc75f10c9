"""Importance sampling: fewer weighted rows that stand for many, far and rare ones included."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bimodal.assignment.micro_clusters import rough_centers, spread_evenly
from bimodal.assignment.nearest import Finder
from bimodal.device import beside, portable, to_host
from bimodal.kernels.arrays import Doubles, Floats, Labels, Stream
from bimodal.kernels.sampling.importance import COPIES, draw_rows, score_rows
from bimodal.rows.layout import weights_or_ones
from bimodal.rows.space import Space

_N_ROUGH, _MOST_FINE = 12, 384
_N_PROBED, _N_TESTED = 4096, 32
_TIGHT = 16  # how much nearer, in squared distance, finer centres must come to be worth their time


class WeightedRows(NamedTuple):
    """Finite rows in the source's units and precision."""

    rows: Floats
    weights: Doubles | None = None  # the user's; None means ones
    repeats: Doubles | None = None  # how many of the source's rows each stands for

    @property
    def masses(self) -> Doubles | None:
        if self.weights is None or self.repeats is None:
            return self.repeats if self.weights is None else self.weights
        return self.weights * self.repeats

    def on_host(self) -> WeightedRows:
        return WeightedRows(*map(to_host, self))


def join(parts: Sequence[WeightedRows]) -> WeightedRows:
    """A copy, so that no view keeps a whole block alive."""

    def column(values: list[Doubles | None]) -> Doubles | None:
        if all(value is None for value in values):
            return None
        pairs = zip(values, parts, strict=True)
        return np.concatenate(
            [beside(np.ones(len(p.rows)), p.rows) if v is None else v for v, p in pairs]
        )

    return WeightedRows(
        np.concatenate([part.rows for part in parts]),
        column([part.weights for part in parts]),
        column([part.repeats for part in parts]),
    )


def thin(part: WeightedRows, size: int, space: Space, stream: Stream, k: int = 1) -> WeightedRows:
    """Draw about `size` rows for a search for k centres, weighted to keep every sum unbiased."""
    rows, masses = space.enter(part.rows), part.masses
    rough = rough_centers(rows, None, _N_ROUGH, stream)
    labels, distances, _ = Finder(rough).label(rows)
    if (finer := _finer_centers(rows, masses, distances, k, stream)) is not None:
        rough = np.concatenate([rough, finer])
        labels, distances, _ = Finder(rough).label(rows)
    _temper(distances, masses, size)
    picks, chances = draw(labels, distances, masses, len(rough), size, stream)
    repeats = (1.0 if part.repeats is None else part.repeats[picks]) / chances
    weights = None if part.weights is None else part.weights[picks]
    return WeightedRows(part.rows.take(picks, axis=0), weights, repeats)


def _temper(distances: Doubles, masses: Doubles | None, size: int) -> None:
    """Cut the farthest rows' distances to what still makes their draw certain.

    One enormous row would otherwise leave distance no say among all the others.
    """
    costs = distances if masses is None else distances * masses
    certain = float(costs.sum()) / (size / 2)
    if float(costs.max()) <= 4 * certain:
        return
    for _ in range(20):
        before, certain = certain, float(np.minimum(costs, certain).sum()) / (size / 2)
        if certain > 0.8 * before:
            break
    far = costs > 2 * certain
    distances[far] *= 2 * certain / costs[far]


def _finer_centers(
    rows: Floats, masses: Doubles | None, distances: Doubles, k: int, stream: Stream
) -> Doubles | None:
    """More centres, if the inertia lies in tight clusters that the rough ones leave out.

    All of those clusters' rows would look as far as the rare ones, and take their chances.
    """
    if k <= _N_ROUGH or (count := 3 * k // 2) > _MOST_FINE:
        return None
    spots = (spread_evenly(_N_PROBED)[: len(rows) // 3 + 1] * len(rows)).astype(np.intp)
    there = beside(spots, rows)
    ends = to_host(
        distances[there] if masses is None else distances[there] * masses[there]
    ).cumsum()
    picks = spots[np.unique(ends[:-1].searchsorted(spread_evenly(8 * count) * ends[-1]))]
    if len(picks) < 2 * _N_TESTED:
        return None
    tested, others = picks[:_N_TESTED], picks[_N_TESTED:][: 2 * count]
    nearer = Finder(to_host(rows[others])).label(to_host(rows[tested])).distances
    if 2 * np.count_nonzero(nearer < to_host(distances[tested]) / _TIGHT) < _N_TESTED:
        return None
    return rough_centers(rows[picks], None, count, stream)


@portable("sampling")
def draw(
    labels: Labels, distances: Doubles, weights: Doubles | None, k: int, size: int, stream: Stream
) -> tuple[Labels, Doubles]:
    """Picked rows and their chances, given k rough centres. Overwrites `distances`."""
    given, clusters = weights_or_ones(weights), np.zeros((k, COPIES))
    factor, total = score_rows(labels, distances, given, float(size), clusters)
    picks, chances = np.empty(room := int(total) + k + 2, np.int32), np.empty(room)
    marks = np.empty((2, k), np.int64)
    count = draw_rows(labels, distances, factor, stream, marks, picks, chances)
    return picks[:count], chances[:count]
