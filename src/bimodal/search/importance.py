"""Importance sampling: fewer weighted rows that stand for many, far and rare ones included."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bimodal.kernels.arrays import Doubles, Floats, Labels, Stream
from bimodal.kernels.sampling import draw_rows, score_rows
from bimodal.search.nearest import Finder
from bimodal.search.samples import weights_or_ones
from bimodal.search.space import Space
from bimodal.search.summary import rough_centers

_N_ROUGH = 12


class Part(NamedTuple):
    """Finite rows in the source's units and precision."""

    rows: Floats
    weights: Doubles | None = None  # the user's; None means ones
    repeats: Doubles | None = None  # how many of the source's rows each stands for

    @property
    def masses(self) -> Doubles | None:
        if self.weights is None or self.repeats is None:
            return self.repeats if self.weights is None else self.weights
        return self.weights * self.repeats


def join(parts: Sequence[Part]) -> Part:
    """A copy, so that no view keeps a whole block alive."""

    def column(values: list[Doubles | None]) -> Doubles | None:
        if all(value is None for value in values):
            return None
        pairs = zip(values, parts, strict=True)
        return np.concatenate([np.ones(len(p.rows)) if v is None else v for v, p in pairs])

    return Part(
        np.concatenate([part.rows for part in parts]),
        column([part.weights for part in parts]),
        column([part.repeats for part in parts]),
    )


def thin(part: Part, size: int, space: Space, stream: Stream) -> Part:
    """Draw about `size` rows, weighted so that every sum stays unbiased."""
    rows = space.enter(part.rows)
    rough = rough_centers(rows, None, _N_ROUGH, stream)
    labels, distances, _ = Finder(rough).label(rows)
    picks, chances = draw(labels, distances, part.masses, len(rough), size, stream)
    repeats = (1.0 if part.repeats is None else part.repeats[picks]) / chances
    weights = None if part.weights is None else part.weights[picks]
    return Part(part.rows.take(picks, axis=0), weights, repeats)


def draw(
    labels: Labels, distances: Doubles, weights: Doubles | None, k: int, size: int, stream: Stream
) -> tuple[Labels, Doubles]:
    """Picked rows and their chances, given k rough centres. Overwrites `distances`."""
    score_rows(labels, distances, weights_or_ones(weights), float(size), np.zeros(k))
    picks = np.empty(int(distances.sum()) + k + 2, np.int32)
    picks = picks[: draw_rows(labels, distances, stream, np.empty((k, 2)), picks)]
    return picks, distances[picks]
