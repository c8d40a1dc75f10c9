"""The search for many centres: grow them by splitting, then shake a large share of them at once."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from bimodal.kernels.arrays import Counts, Floats
from bimodal.search import cell_kernels
from bimodal.search.cells import Cells

_FAN = 32  # parts into which a cell is split, on average, as the centres grow
_ROWS_PER_COARSE_CELL = 100
P = dict(
    m=32,
    its=2,
    sib=2,
    p=0.25,
    noise=0.3,
    shrink=0.7,
    sweep=1.0,
    gsib=0,
    top=3,
    small=1e-3,
    anneal=0.0,
    last=2,
)


class Found(NamedTuple):
    centers: Floats
    inertia: float
    n_shakes: int
    n_accepted: int


class Search(NamedTuple):
    """Rows and weights are read-only and of one float type. Weights are positive."""

    rows: Floats
    weights: Floats
    spherical: bool
    random: np.random.Generator

    def run(self, k: int, start: Floats | None, n_shakes: int, tolerance: float) -> Found:
        """Search from `start`, of any number of centres, or from nothing.

        A move that gains less than `tolerance` of the inertia does not pay for another like it.
        """
        room = max(k + math.ceil(P["p"] * k), 0 if start is None else len(start))
        cells = self._grow(k, room) if start is None else self._assign(start, room)
        if cells.count > k:
            cells = self._settle(cells, P["its"], 0.0)
        cells = self._settle(self._resize(cells, k), P["its"], 0.0)
        p, n_done, n_accepted, gain = P["p"] * k, 0, 0, 0.0
        while cells.inertia > 0 and (n_done < n_shakes or gain > 30 * tolerance):
            if n_done % 2 == 1:
                cells = self._sweep(cells, tolerance)
            shaken = self._shake(cells, k, math.ceil(p))
            gain, n_done = 1 - shaken.inertia / cells.inertia, n_done + 1
            if gain > 0:
                cells, n_accepted = shaken, n_accepted + 1
            if gain < P["small"]:
                p = p * P["shrink"] if p > 2 else P["p"] * k
        if n_shakes:
            cells = self._settle(
                self._sweep(cells, tolerance), P["last"] * n_shakes, tolerance / 20
            )
        cells = self._resize(cells, k)
        # Spare centres, where there are fewer than k distinct rows, double the first.
        live = np.flatnonzero(cells.live)
        centers = cells.centers[np.append(live, np.full(k - len(live), live[0]))]
        return Found(cell_kernels.to_host(centers), cells.inertia, n_done, n_accepted)

    def _assign(self, centers: Floats | None, room: int) -> Cells:
        labels = (
            np.zeros_like(self.weights, np.int32)
            if centers is None
            else cell_kernels.label(self.rows, np.asarray(centers, like=self.rows))
        )
        return Cells.of(self.rows, self.weights, labels, room, self.spherical)

    def _grow(self, k: int, room: int) -> Cells:
        """Find fewer centres on fewer rows, and split their cells."""
        if k <= _FAN:
            return self._resize(self._assign(None, room), k)
        fewer, n_rows = max(k // _FAN, math.isqrt(k)), len(self.rows)
        picks = np.sort(
            self.random.choice(n_rows, min(n_rows, _ROWS_PER_COARSE_CELL * fewer), replace=False)
        )
        rows, weights = (cell_kernels.subset(column, picks) for column in (self.rows, self.weights))
        rough = self._replace(rows=rows, weights=weights)
        coarse = rough._settle(rough._grow(fewer, fewer), P["top"], 0.0)
        return self._resize(self._assign(coarse.centers[np.flatnonzero(coarse.live)], room), k)

    def _resize(self, cells: Cells, k: int) -> Cells:
        """Merge down or split up to k cells, or to as many as there are distinct rows."""
        while cells.count > k:
            cells = cells.merge(cells.count - k)
        n_failures = 0
        while (count := cells.count) < k and n_failures < 3:
            extra = _allot(cells, k - count, 1 if n_failures else 4 * _FAN)
            if not extra.any():
                break
            cells = cells.split(extra, P["gsib"], self.random)
            n_failures += cells.count <= count
        return cells

    def _settle(self, cells: Cells, n_steps: int, tolerance: float) -> Cells:
        m = min(P["m"], 4 * self.rows.shape[1])
        boldness = 1.0
        for step in range(n_steps):
            if step % 16 == 0:
                candidates = cells.neighbors(m)[0]
            moved = cells.step(candidates, boldness)
            gain = cells.inertia - moved.inertia
            if gain < 0 < boldness:  # the rows' moves spoiled each other, which Lloyd's cannot
                boldness = 0.0
                continue
            cells = moved
            if gain <= tolerance * cells.inertia:
                break
        return cells

    def _sweep(self, cells: Cells, tolerance: float) -> Cells:
        """Offer every cell to every row, if that looks to gain enough for its cost."""
        k, width = cells.count, self.rows.shape[1]
        cost = cell_kernels.sweep_cost(cells.centers, k) / 64  # in steps
        if width <= 4:
            return cells
        stride = min(len(self.rows) // 512, max(32, round(cost))) | 1
        if cells.sweep_gain(stride) > P["sweep"] * cost * tolerance / 4 * cells.inertia:
            return min(cells, cells.sweep(), key=lambda option: option.inertia)
        return cells

    def _shake(self, cells: Cells, k: int, p: int) -> Cells:
        """Split the p loosest cells, let rows settle, merge the p cheapest pairs, settle again."""
        inertias = cells.partition.inertias
        loosest = (-inertias * self.random.lognormal(0, P["noise"], len(inertias))).argsort(
            kind="stable"
        )
        extra = np.zeros(len(inertias), np.int64)
        extra[loosest[: min(k + p, len(extra)) - cells.count]] = 1
        extra[(inertias == 0) | (cells.sizes < 2)] = 0
        if not extra.any():
            return cells
        cells = self._settle(cells.split(extra, P["sib"], self.random), P["its"], 0.0)
        return self._settle(self._resize(cells, k), P["its"], 0.0)


def _allot(cells: Cells, n_more: int, most: int) -> Counts:
    """Share out more centres so that the largest inertia for each is as small as it can be."""
    inertias, sizes = cells.partition.inertias, cells.sizes
    limits = np.where(inertias > 0, (sizes - 1).clip(0, most), 0)
    owners = np.repeat(np.arange(len(sizes)), limits)
    already = np.arange(len(owners)) - (limits.cumsum() - limits)[owners] + 1
    claims = (-inertias[owners] / already).argsort(kind="stable")[:n_more]
    return np.bincount(owners[claims], minlength=len(sizes))
