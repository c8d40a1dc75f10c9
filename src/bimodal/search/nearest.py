"""Exact nearest centres."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from bimodal.kernels.arrays import Doubles, Floats, Labels
from bimodal.kernels.exact import INFINITE, label_rows
from bimodal.kernels.vector import LANES
from bimodal.search.cleaning import refuse_infinity
from bimodal.search.samples import middle, padded, read_only


class Nearest(NamedTuple):
    labels: Labels  # -1 for a row that holds a NaN
    distances: Doubles  # squared, and good to a few digits; `tally` has the exact ones
    margins: Doubles  # the second nearest centre is at least this much farther


class Finder:
    """Labels rows as float64 brute force would, at any offset and scale."""

    def __init__(self, centers: Doubles) -> None:
        self.centers = np.array(centers, np.float64, order="C")
        origin = middle(self.centers)
        if np.abs(origin).max() < 1e38:  # so that float32 rows can subtract it too
            origin = origin.astype(np.float32).astype(np.float64)
        self._origin = origin
        centered = self.centers - origin
        reach = float(np.abs(centered).max()) or float(np.abs(origin).max())
        self._scale = 2.0 ** min(max(-math.frexp(reach)[1], -1000), 1000)
        self._narrow = (centered * self._scale).astype(np.float32)
        self._suits_float32 = 1e-30 < self._scale < 1e30 and np.abs(origin).max() < 1e37

    def label(self, rows: Floats) -> Nearest:
        """Raises `BadRow` for a row that holds an infinity."""
        if not self._suits_float32:
            rows = rows.astype(np.float64, copy=False)
        n, size = len(rows), padded(len(rows))
        labels, distances, margins = np.empty(size, np.int32), np.empty(size), np.empty(size)
        label_rows(
            read_only(rows),
            self.centers,
            self._origin.astype(rows.dtype),
            rows.dtype.type(self._scale),
            self._narrow,
            np.empty(len(self.centers), np.float32),
            np.empty((1 + 64 // rows.shape[1], rows.shape[1], LANES), np.float32),
            labels,
            distances,
            margins,
        )
        if n and labels[:n].min() == INFINITE:
            refuse_infinity(rows)
        return Nearest(labels[:n], distances[:n], margins[:n])
