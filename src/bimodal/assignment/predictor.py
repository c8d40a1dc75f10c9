"""What fitted centres say about rows: their labels and their distances."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np

from bimodal.assignment.nearest import Finder
from bimodal.device import on_gpu
from bimodal.kernels.arrays import Doubles, Floats, Labels
from bimodal.kernels.assignment.distances import TILE, Targets, all_distances, own_distances
from bimodal.kernels.rows.scaling import all_finite
from bimodal.kernels.simd.vector import SLOTS
from bimodal.rows.checks import refuse_infinity
from bimodal.rows.layout import middle, padded, read_only
from bimodal.rows.space import Space


class Predictor:
    """Measures blocks of rows, given in the input's units, against centres in a space.

    What it derives from the centres is built on first use in each process, and never pickled.
    """

    def __init__(self, centers: Doubles, space: Space) -> None:
        self.centers, self.space = read_only(centers), space
        self._targets: dict[np.dtype[Any], Targets | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self.centers, self.space)

    @cached_property
    def finder(self) -> Finder:
        return Finder(self.centers)

    def label(self, rows: Floats) -> tuple[Labels]:
        return (self.finder.label(self.space.enter(rows)).labels,)

    def label_and_measure(self, rows: Floats) -> tuple[Labels, Doubles]:
        rows = self.space.enter(rows)
        labels, distances = self.finder.label(rows).labels, np.empty(len(rows), like=rows)
        own_distances(read_only(rows), labels, self.finder.centers_beside(rows), distances)
        return labels, self._reported(distances)

    def measure_all(self, dtype: np.dtype[Any], rows: Floats) -> tuple[Floats]:
        """Distances to every centre, at least as precise as `dtype`."""
        if not all_finite(read_only(rows)):
            refuse_infinity(rows)
        rows = self.space.enter(rows)
        if on_gpu(rows):
            from bimodal.gpu.pairs import all_distances as on_device

            return (self._reported(on_device(rows, self.finder.centers_beside(rows))),)
        dtype = np.promote_types(dtype, rows.dtype)
        if dtype not in self._targets:
            self._targets[dtype] = _lay_out(self.centers, dtype)
        if (targets := self._targets[dtype]) is None:
            return self.measure_all(np.dtype(np.float64), rows)
        out = np.empty((len(rows) + SLOTS, len(self.centers)), dtype)
        tile, scores = np.zeros((TILE, rows.shape[1]), dtype), np.empty((TILE, SLOTS), dtype)
        rows = read_only(rows.astype(dtype, copy=False))
        all_distances(rows, self.centers, targets, tile, np.zeros(TILE, dtype), scores, out)
        return (self._reported(out[: len(rows)]),)

    def _reported(self, distances: Any) -> Any:
        return distances if self.space.unit == 1 else distances / self.space.unit


def _lay_out(centers: Doubles, dtype: np.dtype[Any]) -> Targets | None:
    """None where the centres lie too near the ends of float32's range."""
    if dtype == np.float32 and not 1e-15 < np.abs(centers).max() < 1e30:
        return None
    origin = middle(centers).astype(dtype)
    table = np.zeros((padded(len(centers)), centers.shape[1]))
    np.subtract(centers, origin, out=table[: len(centers)])
    scale = 2.0 ** min(max(-math.frexp(np.abs(table).max())[1], -100), 100)
    table *= scale
    panels = table.reshape(-1, SLOTS, centers.shape[1]).transpose(0, 2, 1)
    norms = np.einsum("ij,ij->i", table, table).astype(dtype)
    return Targets(origin, scale, np.array(panels, dtype, order="C"), norms)
