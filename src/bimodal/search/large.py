"""The search for many centres: grow them by splitting, then shake a large share of them at once."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from bimodal.kernels.arrays import Counts, Descent, Floats, Sample, Stream
from bimodal.kernels.shaking import Shaking
from bimodal.search import cell_kernels
from bimodal.search.cells import Cells
from bimodal.search.local import Found
from bimodal.search.samples import read_only

_FAN = 32  # parts into which a cell is split, on average, as the centres grow
_ROWS_PER_COARSE_CELL = 100
P = dict(
    m=32,
    its=2,
    sib=1,
    p=0.33,
    noise=0.5,
    shrink=0.7,
    sweep=1.0,
    gsib=0,
    top=3,
    small=1e-3,
    anneal=0.0,
    last=2,
    mode=0,
)  # noqa


def search_cells(
    sample: Sample,
    start: Floats | None,
    k: int,
    shaking: Shaking,
    descent: Descent,
    stream: Stream,
    partner: Floats | None = None,
) -> Found:
    """`search_sample` for many centres. It needs only the sample's rows and weights."""
    rows, weights = sample.rows, sample.weights[: len(sample.rows)]
    if isinstance(rows, np.ndarray):
        rows, weights = read_only(rows), read_only(weights)
    search = _Search(rows, weights, descent.spherical, np.random.default_rng(stream))
    room = k + math.ceil(P["p"] * k)
    cells = search.grow(k, room) if start is None else search.assign(start, max(room, len(start)))
    cells = search.settle(search.resize(cells, k), P["its"])
    if start is not None and partner is not None:
        union = np.concatenate([start, partner])
        child = search.settle(search.assign(union, len(union)), P["its"])
        cells = _lowest(cells, search.settle(search.resize(child, k), 2 * P["its"]))
    cells, n_accepted = search.improve(cells, k, shaking.n_shakes, descent.tolerance)
    cells = search.resize(cells, k)  # steps can empty a cell
    # With fewer than k distinct rows, the spare centres double the first.
    live = np.flatnonzero(cells.live)
    centers = cell_kernels.to_host(
        cells.centers[np.pad(live, (0, k - len(live)), constant_values=live[0])]
    )
    masses = np.pad(cells.partition.masses[live], (0, k - len(live)))
    return Found(centers, cells.inertia, np.array([0, n_accepted]), masses)


def needs_float64(rows: Floats, k: int, floor: float) -> bool:
    """Whether k clusters would have squared radii below `floor` times the rows' squared norms.

    Among 2k rows most have another of their cluster, and a few random features show how near.
    """
    random = np.random.default_rng(0)
    picks = np.sort(random.choice(len(rows), min(2 * k, len(rows)), replace=False))
    shadow = rows[picks] @ np.asarray(
        random.standard_normal((rows.shape[1], 3)), rows.dtype, like=rows
    )
    gaps = cell_kernels.neighbors(shadow, 2)[1][:, 1]
    return bool(np.median(gaps) < floor * float((shadow**2).sum()) / len(picks))


class _Search(NamedTuple):
    rows: Floats
    weights: Floats  # positive, and of the rows' type
    spherical: bool
    random: np.random.Generator

    def assign(self, centers: Floats | None, room: int) -> Cells:
        """The centres' cells, or one cell of all rows."""
        if centers is None:
            labels = np.zeros_like(self.weights, np.int32)
        else:
            labels = cell_kernels.label(self.rows, np.asarray(centers, like=self.rows))
        return Cells.of(self.rows, self.weights, labels, room, self.spherical)

    def grow(self, k: int, room: int) -> Cells:
        """Find fewer centres on fewer rows, and split their cells."""
        if k <= _FAN:
            return self.resize(self.assign(None, room), k)
        fewer, n_rows = max(k // _FAN, math.isqrt(k)), len(self.rows)
        size = min(n_rows, _ROWS_PER_COARSE_CELL * fewer)
        picks = np.sort(self.random.choice(n_rows, size, replace=False))
        rows, weights = (cell_kernels.subset(column, picks) for column in (self.rows, self.weights))
        rough = self._replace(rows=rows, weights=weights)
        coarse = rough.settle(rough.grow(fewer, fewer), P["top"])
        return self.resize(self.assign(coarse.centers[np.flatnonzero(coarse.live)], room), k)

    def resize(self, cells: Cells, k: int) -> Cells:
        """Merge down or split up to k cells, or to as many as there are distinct rows."""
        while cells.count > k:
            cells = cells.merge(cells.count - k)
        n_failures = 0
        while (count := cells.count) < k and n_failures < 3:
            # Many seeds can all be one row, but a cut in two goes through the mean.
            extra = _allot(cells, k - count, 1 if n_failures else 4 * _FAN)
            if not extra.any():
                break
            cells = cells.split(extra, P["gsib"], self.random)
            n_failures += cells.count <= count
        return cells

    def settle(self, cells: Cells, n_steps: int, tolerance: float = 0.0) -> Cells:
        """Let rows move among neighbours until a step gains no more than `tolerance`."""
        m, boldness = min(P["m"], 4 * self.rows.shape[1]), 1.0
        everywhere = cell_kernels.sweep_cost(cells.centers, cells.count) < 1.5 * m
        for step in range(n_steps):
            if step % 16 == 0 and not everywhere:
                candidates = cells.neighbors(m)[0]
            moved = cells.sweep(boldness) if everywhere else cells.step(candidates, boldness)
            gain = cells.inertia - moved.inertia
            if gain < 0 < boldness:  # the rows' moves spoiled each other, which Lloyd's cannot
                boldness = 0.0
                continue
            cells = moved
            if gain <= tolerance * cells.inertia:
                break
        return cells

    def improve(self, cells: Cells, k: int, n_shakes: int, tolerance: float) -> tuple[Cells, int]:
        """Shake, and for longer than asked while that gains much. Also says how often it helped."""
        p, n_done, n_accepted = P["p"] * k, 0, 0
        # Where a quarter of the cells hold most of the inertia, centres are badly shared out.
        inertias = np.sort(cells.partition.inertias)
        rewarding = inertias[-k // 4 :].sum() > inertias.sum() / 2
        while cells.inertia > 0 and (n_done < n_shakes or rewarding):
            if n_done % 2 == 1:
                cells = self._sweep(cells, tolerance)
            shaken = self._shake(cells, k, math.ceil(p))
            gain, n_done = 1 - shaken.inertia / cells.inertia, n_done + 1
            rewarding = gain > min(30 * tolerance, 0.1)
            if gain > 0:
                cells, n_accepted = shaken, n_accepted + 1
            if gain < P["small"]:
                p = p * P["shrink"] if p > 2 else P["p"] * k
        if n_shakes:
            cells = self._sweep(cells, tolerance)
            cells = self.settle(cells, P["last"] * n_shakes, tolerance / 20)
        return cells, n_accepted

    def _sweep(self, cells: Cells, tolerance: float) -> Cells:
        """Offer every cell to every row, if that looks to gain enough for its cost."""
        cost = cell_kernels.sweep_cost(cells.centers, cells.count) / 64  # in steps
        if self.rows.shape[1] <= 4 or cost < 0.75:  # the neighbours are all that matter
            return cells
        stride = min(len(self.rows) // 512, max(32, round(cost))) | 1
        if cells.sweep_gain(stride) > P["sweep"] * cost * tolerance / 4 * cells.inertia:
            return _lowest(cells, cells.sweep())
        return cells

    def _shake(self, cells: Cells, k: int, p: int) -> Cells:
        """Split the p loosest cells, let rows settle, merge the p cheapest pairs, settle again."""
        inertias = np.where(cells.sizes > 1, cells.partition.inertias, 0.0)
        claims = inertias * self.random.lognormal(0, P["noise"], len(inertias))
        loosest = (-claims).argsort(kind="stable")[: min(k + p, len(claims)) - cells.count]
        extra = np.zeros(len(claims), np.int64)
        extra[loosest] = claims[loosest] > 0
        if not extra.any():
            return cells
        cells = self.settle(cells.split(extra, P["sib"], self.random), P["its"])
        return self.settle(self.resize(cells, k), P["its"])


def _lowest(*options: Cells) -> Cells:
    return min(options, key=lambda cells: cells.inertia)


def _allot(cells: Cells, n_more: int, most: int) -> Counts:
    """Share out more centres so that the largest inertia for each is as small as it can be."""
    inertias, sizes = cells.partition.inertias, cells.sizes
    limits = np.where(inertias > 0, (sizes - 1).clip(0, min(most, n_more)), 0)
    owners = np.repeat(np.arange(len(sizes)), limits)
    already = np.arange(len(owners)) - (limits.cumsum() - limits)[owners] + 1
    claims = (-inertias[owners] / already).argsort(kind="stable")[:n_more]
    return np.bincount(owners[claims], minlength=len(sizes))
