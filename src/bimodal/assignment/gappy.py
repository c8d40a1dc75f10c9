"""The `Assigner` for rows with gaps.

With 0 in a row's gaps, and g marking them, its distance to a centre c is ‖x - c‖² - g·c². But for a
constant, that is the distance from the lifted row (x, g, 0) to the lifted centre (c, c² / 2, p),
where p brings the last two parts of all centres to one length. So the screens for dense rows serve.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bimodal.assignment.dense import DenseAssigner
from bimodal.assignment.screening import Columns
from bimodal.kernels.arrays import Doubles, Floats, Labels
from bimodal.kernels.assignment import gaps
from bimodal.rows.buffers import read_only, weights_or_ones
from bimodal.rows.centering import middle
from bimodal.rows.gaps import plain

# Rows are lifted a stretch at a time, so that they stay in the cache. Bundles need 2048.
_STRETCH_VALUES, _LEAST_STRETCH = 2**19, 2048


class _Lifted(NamedTuple):
    origin: Doubles
    scale: float
    mark: float  # what stands for a gap; it balances the sizes of a lifted centre's parts
    reach: float  # the longest lifted centre
    assigner: DenseAssigner


class GappyAssigner:
    def __init__(self, centers: Doubles) -> None:
        self.centers = read_only(centers)

    def label(self, rows: Floats) -> Columns:
        rows, (origin, scale, mark, reach, assigner) = plain(rows), self._lifted
        n_rows, width = len(rows), assigner.centers.shape[1]
        n_stretches = max(n_rows // max(_STRETCH_VALUES // width, _LEAST_STRETCH), 1)
        step = -(-n_rows // n_stretches) or 1
        found: Columns = np.empty(n_rows, np.int32), np.empty(n_rows), np.empty(n_rows)
        room = np.empty((step, width), np.float32)
        for start in range(0, n_rows, step):
            lifted = room[: len(stretch := rows[start : start + step])]
            gaps.lift_rows(stretch, origin, scale, mark, lifted)
            for column, values in zip(found, assigner.label(lifted), strict=True):
                column[start : start + step] = values
        scratch = np.empty(2, np.int32), np.empty(2)
        gaps.confirm_labels(rows, self.centers, scale, reach, *scratch, *found)
        return found

    def rank(self, rows: Floats, m: int) -> Labels:
        labels = np.empty((len(rows), m), np.int32)
        gaps.rank_rows(plain(rows), self.centers, np.empty(m), labels)
        return labels

    def add_by_label(
        self, rows: Floats, weights: Doubles | None, found: Columns, sums: Doubles
    ) -> None:
        gaps.tally_rows(plain(rows), weights_or_ones(weights), *found, self.centers, sums)

    def own_distances(self, rows: Floats, labels: Labels) -> Doubles:
        out, shape = np.empty(labels.shape), (len(rows), math.prod(labels.shape[1:]))
        gaps.measure_rows(plain(rows), labels.reshape(shape), self.centers, out.reshape(shape))
        return out

    def all_distances(self, rows: Floats, dtype: np.dtype[Any]) -> Floats:
        every = np.arange(len(self.centers), dtype=np.int32)[None]
        out = np.empty((len(rows), len(self.centers)))
        gaps.measure_rows(plain(rows), every, self.centers, out)
        return out

    @cached_property
    def _lifted(self) -> _Lifted:
        origin = middle(self.centers)
        scale = 2.0 ** min(-math.frexp(np.abs(self.centers - origin).max())[1], 1000)
        moved = (self.centers - origin) * scale
        squares = moved * moved
        squares -= squares.mean(axis=0)  # the same for every centre, so it changes no label
        mark = float(np.float32(np.mean(squares * squares) ** 0.25)) or 1.0
        squares /= 2 * mark
        lengths = np.einsum("ij,ij->i", squares, squares)
        lifted = np.column_stack([moved, squares, np.sqrt(lengths.max() - lengths)])
        reach = math.sqrt(np.einsum("ij,ij->i", lifted, lifted).max())
        return _Lifted(origin, scale, mark, reach, DenseAssigner(lifted))
