"""SOSK's norm bound, and the choice between it and the vector kernels."""

from __future__ import annotations

import numpy as np

from bimodal.kernels.arrays import Doubles, Floats
from bimodal.kernels.bounding import label_by_norm
from bimodal.kernels.exact import INFINITE
from bimodal.search.cleaning import refuse_infinity
from bimodal.search.nearest import Finder, Nearest
from bimodal.search.pool import Pool
from bimodal.search.samples import read_only
from bimodal.search.space import Space


class NormFinder(Finder):
    """Gives a `Finder`'s labels, row by row, and skips the centres that the bound rules out."""

    def label(self, rows: Floats) -> Nearest:
        return self.label_and_count(rows)[0]

    def label_and_count(self, rows: Floats) -> tuple[Nearest, int]:
        """Also returns how many distances that took."""
        norms = np.linalg.norm(self.centers, axis=1)
        order, origin = np.argsort(norms), np.zeros_like(self.centers[:1])
        labels, distances = np.empty(len(rows), np.int32), np.empty(len(rows))
        count = label_by_norm(
            read_only(rows), self.centers[order], norms[order], origin, labels, distances
        )
        if len(rows) and labels.min() == INFINITE:
            refuse_infinity(rows)
        labels = np.append(order, -1).astype(np.int32)[labels]  # -1 stays -1
        return Nearest(labels, distances, np.zeros(len(rows))), count


def bound_pays(pool: Pool, centers: Doubles, space: Space) -> bool:
    return False
