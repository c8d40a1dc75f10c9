"""The result of a fit."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bimodal.events import Event
from bimodal.kernels.arrays import Counts, Doubles, Floats, Labels
from bimodal.search.nearest import Finder
from bimodal.search.polish import Measured
from bimodal.search.space import Space
from bimodal.sources import Features, Output, map_rows


@dataclass(frozen=True, eq=False)
class Model:
    centers: Doubles
    inertia: float
    counts: Counts
    n_skipped: int
    exact: bool
    random_state: int
    history: tuple[Event, ...]
    weights: Doubles
    inertias: Doubles
    space: Space
    features: Features

    def predict(self, X: Any) -> Any:
        label = partial(_label, Finder(self.space.enter(self.centers)), self.space)
        return map_rows(X, label, [Output("label", np.int32)], fitted=self.features)[0]


def _label(finder: Finder, space: Space, rows: Floats) -> tuple[Labels]:
    return (finder.label(space.enter(rows)).labels,)


def make_model(
    measured: Measured, exact: bool, seed: int, history: tuple[Event, ...], features: Features
) -> Model:
    """Number the clusters by falling weight, and ties by their coordinates."""
    centers, tally, space = measured
    order = np.lexsort((*centers.T[::-1], -tally.counts * (tally.weights == 0), -tally.weights))
    return Model(
        space.leave(centers[order]),
        space.report(tally.inertia),
        tally.counts[order],
        tally.n_skipped,
        exact,
        seed,
        history,
        tally.weights[order],
        tally.inertias[order] / space.unit / space.unit,
        space,
        features,
    )
