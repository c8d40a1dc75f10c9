"""SOSK's norm bound, and the choice between it and the vector kernels."""

from __future__ import annotations

import numpy as np

from bimodal.assignment.dense import DenseAssigner
from bimodal.assignment.nearest import Finder, Nearest
from bimodal.clock import time_call
from bimodal.coreset.coreset import Coreset
from bimodal.kernels.arrays import Doubles, Floats
from bimodal.kernels.assignment.nearest import INFINITE
from bimodal.kernels.assignment.norm_bound import label_by_norm
from bimodal.rows.buffers import read_only
from bimodal.rows.checks import refuse_infinity
from bimodal.rows.space import Space

_N_COUNTED, _N_TIMED = 64, 2048
_MOST_COMPUTED = 0.25  # one distance at a time costs at least four times as much as in vectors


class NormFinder(Finder):
    """Gives a `Finder`'s labels, row by row, and skips the centres that the bound rules out."""

    def label(self, rows: Floats) -> Nearest:
        is_dense = isinstance(self.assigner(rows), DenseAssigner)
        return self.label_and_count(rows)[0] if is_dense else super().label(rows)

    def label_and_count(self, rows: Floats) -> tuple[Nearest, int]:
        """Also returns how many distances that took."""
        norms = np.linalg.norm(self.centers, axis=1)
        order, origin = np.argsort(norms, kind="stable"), np.zeros_like(self.centers[:1])
        labels, distances = np.empty(len(rows), np.int32), np.empty(len(rows))
        count = label_by_norm(
            read_only(rows), self.centers[order], norms[order], origin, labels, distances
        )
        if len(rows) and labels.min() == INFINITE:
            refuse_infinity(rows)
        labels = np.append(order, -1).astype(np.int32)[labels]  # -1 stays -1
        return Nearest(labels, distances, np.zeros(len(rows))), count

    def pays(self, rows: Floats) -> bool:
        """Whether it labels these rows sooner. Labels are the same, so the clock can decide."""
        few = rows[:_N_COUNTED]
        if self.label_and_count(few)[1] > _MOST_COMPUTED * len(few) * len(self.centers):
            return False
        return _seconds(self, rows) < _seconds(Finder(self.centers), rows)


def bound_pays(coreset: Coreset, centers: Doubles, space: Space) -> bool:
    """Try both ways on a few of the coreset's rows, if a pass is long enough for it to matter."""
    if coreset.census.n_usable < 16 * _N_TIMED:
        return False
    rows = coreset.blocks[0].rows
    probe = rows[np.random.default_rng(0).integers(len(rows), size=_N_TIMED)]
    return NormFinder(centers).pays(space.enter(probe))


def _seconds(finder: Finder, rows: Floats) -> float:
    """The quickest of three runs, since the first may compile or build tables."""
    return min(time_call(finder.label, rows)[1] for _ in range(3))
