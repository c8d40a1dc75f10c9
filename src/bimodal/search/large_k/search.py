"""The search for many centres: grow them by splitting, then shake a large share of them at once."""

from __future__ import annotations

import math
import time
from typing import NamedTuple

import numpy as np

from bimodal.device import to_host
from bimodal.kernels.arrays import Counts, Descent, Doubles, Floats, Sample, Stream
from bimodal.kernels.search.shakes import Shaking
from bimodal.rows.layout import read_only
from bimodal.search.large_k import moves
from bimodal.search.large_k.clusters import Cells, match, ranges
from bimodal.search.small_k.search import Found

_FAN = 32  # parts into which a cell is split, on average, as the centres grow
_ROWS_PER_COARSE_CELL = 100
_MOST_NEIGHBORS = 32
_FIRST_SHARE, _LAST_SHARE = 1 / 3, 1 / 20  # of the centres, that a shake moves
_NOISE = 0.5  # in the logarithm of a cell's claim to be split
# A gain is clear at so many times the tolerance, and in any case at this share of the inertia.
_CLEAR, _ALWAYS_CLEAR = 2, 0.02
# A pair is heavy with the inertia of so many average cells, and of so many clear gains.
_HEAVY_CELLS, _HEAVY_GAINS = 10, 50
_MOST_REDIVIDED, _N_DIVISIONS = 4, 8
_MOST_REFILLS = 8
_CYCLE = 24  # shakes after which their size starts anew
_SHAKING_TIME = 0.85  # of what there is; the rest is for the closing steps
_UNDERFLOWS = 1e-28  # squared distances so small, beside one enormous row, fade out in float32


def search_cells(
    sample: Sample,
    start: Floats | None,
    k: int,
    shaking: Shaking,
    descent: Descent,
    stream: Stream,
    partner: Floats | None = None,
    until: float = math.inf,
) -> Found:
    """`search_sample` for many centres. It needs only the sample's rows and weights."""
    began = time.time()
    rows, weights = sample.rows, sample.weights[: len(sample.rows)]
    rows, weights = read_only(rows), read_only(weights)
    search = _Search(rows, weights, descent.spherical, np.random.default_rng(stream), until)
    room = k + math.ceil(_FIRST_SHARE * k)
    cells = search.grow(k, room) if start is None else search.assign(start, max(room, len(start)))
    cells = search.settle(search.resize(cells, k))
    if start is not None and partner is not None:
        union = np.concatenate([start, partner])
        child = search.settle(search.assign(union, len(union)))
        cells = _lowest(cells, search.settle(search.resize(child, k)))
    pace = (time.time() - began) / 2  # a first guess at the seconds for a shake
    cells, n_done, n_accepted = search.improve(cells, k, shaking.n_shakes, descent.tolerance, pace)
    cells = search.finish(search.relocate(cells, k, descent.tolerance), k)
    # With fewer than k distinct rows, the spare centres double the first.
    live = np.flatnonzero(cells.live)
    centers = to_host(cells.centers[np.pad(live, (0, k - len(live)), constant_values=live[0])])
    masses = np.pad(cells.partition.masses[live], (0, k - len(live)))
    return Found(centers, cells.inertia, np.array([0, n_accepted]), masses, n_done)


def needs_float64(rows: Floats, k: int, floor: float) -> bool:
    """Whether k clusters would have squared radii below `floor` times the rows' squared norms.

    Among 2k rows most have another of their cluster, and a few random features show how near.
    """
    random = np.random.default_rng(0)
    picks = np.sort(random.choice(len(rows), min(2 * k, len(rows)), replace=False))
    shadow = rows[picks] @ np.asarray(
        random.standard_normal((rows.shape[1], 3)), rows.dtype, like=rows
    )
    gaps = moves.neighbors(shadow, 2)[1][:, 1]
    return bool(np.median(gaps) < max(floor * float((shadow**2).sum()) / len(picks), _UNDERFLOWS))


class _Search(NamedTuple):
    rows: Floats
    weights: Floats  # positive, and of the rows' type
    spherical: bool
    random: np.random.Generator
    until: float = math.inf  # on the wall clock

    def assign(self, centers: Floats | None, room: int) -> Cells:
        """The centres' cells, or one cell of all rows."""
        if centers is None:
            labels = np.zeros_like(self.weights, np.int32)
        else:
            labels = moves.label(self.rows, np.asarray(centers, like=self.rows))
        return Cells.of(self.rows, self.weights, labels, room, self.spherical)

    def grow(self, k: int, room: int) -> Cells:
        """Find fewer centres on fewer rows, and split their cells."""
        if k <= _FAN:
            return self.resize(self.assign(None, room), k)
        fewer, n_rows = max(k // _FAN, math.isqrt(k)), len(self.rows)
        size = min(n_rows, _ROWS_PER_COARSE_CELL * fewer)
        picks = np.sort(self.random.choice(n_rows, size, replace=False))
        rows, weights = (moves.subset(column, picks) for column in (self.rows, self.weights))
        rough = self._replace(rows=rows, weights=weights)
        coarse = rough.settle(rough.grow(fewer, fewer))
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
            cells = cells.split(extra, 0, self.random)
            n_failures += cells.count <= count
        return cells

    def settle(self, cells: Cells, n_steps: int = 0, tolerance: float = 0.0) -> Cells:
        """Let rows move among neighbours for `n_steps`, or a few, or until they gain too little."""
        # On narrow rows a step is cheaper, and carries a change less far.
        n_steps = n_steps or (4 if self.rows.shape[1] <= 32 else 2)
        m, boldness = min(_MOST_NEIGHBORS, 4 * self.rows.shape[1]), 1.0
        everywhere = moves.sweep_cost(cells.centers, cells.count) < 1.5 * m
        if everywhere and cells.count >= 1.5 * m:  # it is cheap only because it rounds the rows
            everywhere = not cells.tight
        for step in range(n_steps):
            if step % 16 == 0 and not everywhere:
                candidates = cells.neighbors(m)[0]
            moved = cells.sweep(boldness) if everywhere else cells.step(candidates, boldness)
            gain = cells.inertia - moved.inertia
            if gain < 0 < boldness:  # the rows' moves spoiled each other, which Lloyd's cannot
                boldness = 0.0
                continue
            cells = moved
            if gain <= tolerance * cells.inertia or time.time() > self.until:
                break
        return cells

    def improve(
        self, cells: Cells, k: int, n_shakes: int, tolerance: float, pace: float
    ) -> tuple[Cells, int, int]:
        """Shake ever fewer centres, and for longer than asked while that gains much.

        Also counts the shakes, and those that helped. Two steps close it for each one asked for.
        """
        # Where a quarter of the cells hold most of the inertia, centres are badly shared out.
        inertias = np.sort(cells.partition.inertias)
        rewarding = inertias[-k // 4 :].sum() > inertias.sum() / 2
        n_done = n_accepted = stage = 0
        began, n_closing = time.time(), 2 * n_shakes
        while cells.inertia > 0 and (n_done < n_shakes or rewarding):
            pace = max((time.time() - began) / n_done if n_done else pace, 1e-9)
            if (n_in_time := _SHAKING_TIME * (self.until - began) / pace) < n_done + 1:
                break
            n_planned = max(int(min(n_shakes, _CYCLE, n_in_time)), 4)
            if n_done % 2:
                cells = self._sweep(cells, tolerance)
            cycle, step = divmod(stage, _CYCLE)
            # Later cycles start from better centres, which only smaller shakes improve.
            last = max(_LAST_SHARE / (1 + cycle), 1 / k)
            share = _FIRST_SHARE * (last / _FIRST_SHARE) ** (step / n_planned)
            shaken = self._shake(cells, k, math.ceil(share * k))
            gain = 1 - shaken.inertia / cells.inertia
            rewarding = gain > min(max(30 * tolerance, 0.01), 0.1)
            n_done, n_accepted, stage = n_done + 1, n_accepted + (gain > 0), stage + (not rewarding)
            cells = _lowest(cells, shaken)
        if n_closing and time.time() < self.until:
            cells = self.settle(self._sweep(cells, tolerance), n_closing, tolerance / 20)
        return cells, n_done, n_accepted

    def relocate(self, cells: Cells, k: int, tolerance: float) -> Cells:
        """Move centres from the cheapest pairs to where they gain more, until few would.

        A shake moves many centres on a guess. This moves only those that are known to gain, so it
        finds the last few groups that lack a centre, however small they are.
        """
        least = min(_CLEAR * tolerance, _ALWAYS_CLEAR)
        while cells.count > 1 and cells.inertia > 0 and time.time() < self.until:
            before, cells = cells, self.resize(cells, k)
            pairs, costs = cells.pairs()
            cheapest = costs[match(pairs, len(cells.live))]
            for to_worst in True, False:
                moved = self._relocate(cells, k, cheapest, to_worst, least)
                if moved.inertia < (1 - least) * cells.inertia:
                    cells = self._sweep(moved, tolerance)
                    break
            else:
                cells = self._redivide(cells, k, pairs, costs, least)
            if cells.inertia >= (1 - least) * before.inertia:
                break
        return cells

    def _relocate(
        self, cells: Cells, k: int, costs: Doubles, to_worst: bool, least: float
    ) -> Cells:
        """Try a second centre in many cells, and keep those that gain more than a merge `costs`."""
        seeds, claims = cells.worst_rows() if to_worst else (None, cells.inertias)
        worthy = np.flatnonzero((cells.inertias > costs[0]) & (cells.sizes > 1) & (claims > 0))
        free = np.flatnonzero(~cells.live)
        parents = np.sort(worthy[(-claims[worthy]).argsort(kind="stable")[: len(free)]])
        if not len(parents):
            return cells
        if seeds is None:
            trial = cells.split(np.bincount(parents, minlength=len(claims)), 1, self.random)
        else:
            trial = cells.cut_off(parents, seeds[parents])
        children = free[: len(parents)]
        gains = cells.inertias[parents] - trial.inertias[parents] - trial.inertias[children]
        order = (-gains).argsort(kind="stable")
        net = (gains[order[: len(costs)]] - costs[: len(order)]).clip(0)
        if net.sum() <= least / 2 * cells.inertia:
            return cells
        undone = order[np.count_nonzero(net) :]
        cells = self.settle(trial.join(parents[undone], children[undone]))
        return self.settle(self.resize(cells, k))

    def _redivide(self, cells: Cells, k: int, pairs: Counts, costs: Doubles, least: float) -> Cells:
        """Join and split anew the few pairs, if any, that share a cloud with much of the inertia.

        Single rows cannot carry a whole lump of such a cloud from one side to the other.
        """
        shared = cells.inertias[pairs].sum(axis=1)
        heavy = shared > max(_HEAVY_CELLS / k, _HEAVY_GAINS * least) * cells.inertia
        pairs = pairs[heavy & (costs < 2 * shared)]
        for pair in pairs[match(pairs, len(cells.live))][:_MOST_REDIVIDED]:
            joined, extra = cells.join(*pair[:, None]), np.bincount(pair[:1], None, len(cells.live))
            trials = (joined.split(extra, 2, self.random) for _ in range(_N_DIVISIONS))
            cells = _lowest(cells, min(trials, key=lambda trial: trial.inertia))
        return cells

    def finish(self, cells: Cells, k: int) -> Cells:
        """Make up for cells that emptied, or that would be empty once rows see every centre."""
        for _ in range(_MOST_REFILLS):
            cells = self.resize(cells, k)
            if (released := cells.release_strays()) is cells:
                break
            cells = released
        return self.resize(cells, k)

    def _sweep(self, cells: Cells, tolerance: float) -> Cells:
        """Offer every cell to every row, if that looks to gain enough for its cost."""
        cost = moves.sweep_cost(cells.centers, cells.count) / 64  # in steps
        if self.rows.shape[1] <= 4 or cost < 0.75:  # the neighbours are all that matter
            return cells
        stride = min(len(self.rows) // 512, max(32, round(cost))) | 1
        if cells.sweep_gain(stride) > cost * tolerance / 4 * cells.inertia:
            return _lowest(cells, cells.sweep())
        return cells

    def _shake(self, cells: Cells, k: int, p: int) -> Cells:
        """Split the p loosest cells, let rows settle, merge the p cheapest pairs, settle again."""
        inertias = np.where(cells.sizes > 1, cells.partition.inertias, 0.0)
        claims = inertias * self.random.lognormal(0, _NOISE, len(inertias))
        loosest = (-claims).argsort(kind="stable")[: min(k + p, len(claims)) - cells.count]
        extra = np.zeros(len(claims), np.int64)
        extra[loosest] = claims[loosest] > 0
        if not extra.any():
            return cells
        cells = self.settle(cells.split(extra, 1, self.random))
        return self.settle(self.resize(cells, k))


def _lowest(*options: Cells) -> Cells:
    return min(options, key=lambda cells: cells.inertia)


def _allot(cells: Cells, n_more: int, most: int) -> Counts:
    """Share out more centres so that the largest inertia for each is as small as it can be."""
    inertias, sizes = cells.partition.inertias, cells.sizes
    limits = np.where(inertias > 0, (sizes - 1).clip(0, min(most, n_more)), 0)
    owners = np.repeat(np.arange(len(sizes)), limits)
    already = ranges(np.ones_like(limits), limits)
    if len(owners) > n_more:
        owners = owners[(-inertias[owners] / already).argpartition(n_more)[:n_more]]
    return np.bincount(owners, minlength=len(sizes))
