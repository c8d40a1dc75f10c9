"""Importance sampling: fewer weighted rows that stand for many, far and rare ones included."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bimodal.kernels.arrays import Doubles, Floats, Stream
from bimodal.kernels.sampling import draw_rows, score_rows
from bimodal.search.nearest import Finder
from bimodal.search.samples import centered, middle, weights_or_ones
from bimodal.search.space import Space
from bimodal.search.summary import split

_N_PROBED, _N_ROUGH = 512, 12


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
    """Draw about `size` rows without replacement, weighted so that every sum stays unbiased."""
    rows = space.enter(part.rows)
    rough = _rough_centers(rows, stream)
    labels, chances, _ = Finder(rough).label(rows)
    score_rows(labels, chances, weights_or_ones(part.masses), float(size), np.zeros(len(rough)))
    picks = np.empty(len(rows), np.int32)
    picks = picks[: draw_rows(labels, chances, stream, np.zeros((len(rough), 2)), picks)]
    repeats = (1.0 if part.repeats is None else part.repeats[picks]) / chances[picks]
    weights = None if part.weights is None else part.weights[picks]
    return Part(part.rows.take(picks, axis=0), weights, repeats)


def _rough_centers(rows: Floats, stream: Stream) -> Doubles:
    # Steps of the golden ratio cover the rows evenly and fall in with no period.
    probe = rows.take((_GOLDEN * len(rows)).astype(np.intp), axis=0)
    probe = np.nan_to_num(probe) if np.isnan(probe).any() else probe
    origin = middle(probe).astype(np.float64)
    narrow, scale = centered([probe], origin, np.float32)
    cells = split(narrow, np.ones(_N_PROBED, np.float32), None, _N_ROUGH, stream)
    return origin + cells.means[cells.weights > 0].astype(np.float64) / scale


_GOLDEN = np.arange(_N_PROBED) * 0.6180339887498949 % 1
