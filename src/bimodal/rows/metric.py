"""The metrics: where rows stand when distances are measured, and where centres may go."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from bimodal.kernels.arrays import Doubles, Floats
from bimodal.rows.operations import allocate, normalize
from bimodal.rows.sparse import SparseRows


class Metric(ABC):
    """A metric places rows so that its distances become Euclidean ones."""

    name: str

    @abstractmethod
    def place(self, rows: Floats, out: Floats | None = None) -> Floats:
        """The rows where this metric has them. If that moves them, they go to `out` or float64."""

    @abstractmethod
    def constrain(self, centers: Doubles) -> Doubles:
        """The nearest positions that centres may take."""

    @abstractmethod
    def move(self, centers: Doubles, steps: Doubles) -> Doubles:
        """The best centres for clusters whose means lie at `centers + steps`."""


class Euclidean(Metric):
    name = "euclidean"

    def place(self, rows: Floats, out: Floats | None = None) -> Floats:
        return rows

    def constrain(self, centers: Doubles) -> Doubles:
        return centers

    def move(self, centers: Doubles, steps: Doubles) -> Doubles:
        return centers + steps


class Cosine(Metric):
    """Rows and centres stand on the unit sphere."""

    name = "cosine"

    def place(self, rows: Floats, out: Floats | None = None) -> Floats:
        if isinstance(rows, SparseRows):
            return rows.normalized()
        out = allocate(rows, rows.shape) if out is None else out
        normalize(rows, out)
        return out

    def constrain(self, centers: Doubles) -> Doubles:
        lengths = np.linalg.norm(centers, axis=1, keepdims=True)
        anywhere = np.full(centers.shape, centers.shape[1] ** -0.5)  # for rows that cancel out
        np.divide(centers, lengths, out=anywhere, where=lengths > 0)
        return anywhere

    def move(self, centers: Doubles, steps: Doubles) -> Doubles:
        means, moved = centers + steps, centers.copy()
        lengths = np.linalg.norm(means, axis=1, keepdims=True)
        # A centre with no step must stay to the bit, and normalising it again could round it.
        np.divide(means, lengths, out=moved, where=(lengths > 0) & steps.any(axis=1, keepdims=True))
        return moved


EUCLIDEAN, COSINE = Euclidean(), Cosine()
