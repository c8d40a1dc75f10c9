"""The search under size bounds: Lloyd with a transport for its assignment, and shakes."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from bimodal.coreset.coreset import Census, Coreset
from bimodal.coreset.size import is_large_k
from bimodal.coreset.weighted_rows import WeightedRows
from bimodal.kernels.arrays import Doubles, Floats
from bimodal.rows.metric import Metric
from bimodal.rows.space import Space
from bimodal.search.small_k.levels import Levels, prepare_levels
from bimodal.sizes.bounds import ROUNDING
from bimodal.sizes.settling import Settling
from bimodal.sizes.transport import Priced, Transport

_SUMMARIES = (24, 120)  # micro-clusters for each centre
_SHAKES, _SHAKES_PER_CENTER = 6, 0.3  # at effort 1
_N_KEPT = 3  # the best results on one summary that go on to the next
_SHAKE_TOLERANCE, _TOLERANCE, _LARGE_K_TOLERANCE = 1e-3, 2e-5, 1e-2
_MOST_ITERATIONS = 100
_PATIENCE = 6  # a descent is given up if so many more steps like its last would not catch up
_MOMENTUM = 0.7  # a centre overshoots its mean by this share of its step
_SWEEPS, _LAST_SWEEPS = 6, 40  # of `Transport.relax`: in each step, and before the exact solve
_SURPRISE = 0.02  # the share of the inertia that the exact solve may add
_LARGE_K_STEPS = 4  # for each listing of the rows' cheapest centres, which costs more than they do


class Sample(NamedTuple):
    rows: Floats
    weights: Doubles


class Descended(NamedTuple):
    inertia: float
    priced: Priced


class BoundedSearch:
    def __init__(self, settling: Settling, metric: Metric, effort: float, seed: int) -> None:
        self._whole = Sample(settling.rows, settling.capped)
        self._limits, self._metric, self._effort = settling.limits, metric, effort
        self._seed, self._rng = seed, np.random.default_rng(seed)

    def run(self, starts: list[Doubles]) -> Transport:
        """The solved transport to the best centres found from these."""
        k = len(starts[0])
        found = [Priced(centers, np.zeros(k)) for centers in starts]
        if is_large_k(k):
            return self._search_many(found)
        samples, given = [*self._summaries(k), self._whole], found[1:]
        results = self._shake(samples[0], found)
        for sample in samples[1:]:
            kept = results[: 1 if sample is self._whole else _N_KEPT]
            results = _lowest([self._descend(sample, each.priced) for each in kept])
        if len(samples) == 1:
            given.append(results[0].priced)
        # A summary can lose a little on a start that was very good.
        results += [self._descend(self._whole, start) for start in given]
        return self._solve(_lowest(results)[0].priced)

    def _summaries(self, k: int) -> list[Sample]:
        rows, weights = self._whole
        sizes = tuple(each * k for each in _SUMMARIES if 3 * each * k < len(rows))
        if not sizes:
            return []
        coreset = Coreset([WeightedRows(rows, weights)], Census(), None)
        prepared, samples = prepare_levels(coreset, Space(), k, self._seed, Levels(sizes)), []
        for level in prepared.levels[:-1]:
            shares = level.packed.weights[: len(level.packed.rows)].astype(np.float64)
            means = prepared.leave(level.packed.rows, level)
            samples.append(Sample(means, shares * (weights.sum() / shares.sum())))
        return samples

    def _shake(self, sample: Sample, starts: list[Priced]) -> list[Descended]:
        """Move a few of the best centres to random rows and descend, again and again."""
        rng, k, chances = self._rng, len(starts[0].centers), sample.weights / sample.weights.sum()
        results = _lowest([self._descend(sample, start, _SHAKE_TOLERANCE) for start in starts])
        for shake in range(math.ceil((_SHAKES + _SHAKES_PER_CENTER * k) * self._effort)):
            centers, prices = (each.copy() for each in results[0].priced)
            moved = rng.choice(k, min(1 + shake % 3, k), replace=False)
            for center, row in zip(
                moved, rng.choice(len(chances), len(moved), p=chances), strict=True
            ):
                home = (((centers - sample.rows[row]) ** 2).sum(axis=1) + prices).argmin()
                centers[center], prices[center] = sample.rows[row], prices[home]
            start = Priced(self._metric.constrain(centers), prices)
            found = self._descend(sample, start, _SHAKE_TOLERANCE, results[0].inertia)
            results = _lowest([*results, found])[:_N_KEPT]
        return results

    def _descend(
        self, sample: Sample, start: Priced, tolerance: float = _TOLERANCE, rival: float = np.inf
    ) -> Descended:
        best, momentum = Descended(np.inf, start), 0.0
        for _ in range(_MOST_ITERATIONS):
            transport = Transport(*sample, start)
            transport.solve(self._limits)
            inertia, means = self._update(transport)
            gain = best.inertia - inertia
            if gain > 0:
                best = Descended(inertia, Priced(means, transport.prices))
            if gain <= tolerance * inertia or inertia - _PATIENCE * gain > rival:
                if gain > 0 or not momentum:
                    break
                start, momentum = best.priced, 0.0
            else:
                momentum = _MOMENTUM if gain < np.inf else 0.0
                ahead = self._metric.move(means, momentum * (means - start.centers))
                start = Priced(ahead, transport.prices)
        return best

    def _descend_on_lists(self, start: Priced) -> Descended:
        """Lloyd for many centres: rows choose among those that were cheapest a while ago."""
        best, tolerance = Descended(np.inf, start), _LARGE_K_TOLERANCE / self._effort
        for _ in range(_MOST_ITERATIONS // _LARGE_K_STEPS):
            transport, before = Transport(*self._whole, best.priced), best.inertia
            for step in range(_LARGE_K_STEPS):
                if step:
                    transport.move_centers(best.priced.centers)
                transport.relax(self._limits, _SWEEPS)
                inertia, means = self._update(transport)
                best = Descended(inertia, Priced(means, transport.prices))
            if abs(before - inertia) <= tolerance * inertia:
                break
        return best

    def _search_many(self, starts: list[Priced]) -> Transport:
        found = self._descend_on_lists(self._relocate(starts[0]))
        transport = self._solve(found.priced)
        # Relaxed prices do not carry rows across a wide gap, so centres have yet to follow those.
        if transport.offsets()[1] > (1 + _SURPRISE) * found.inertia:
            start = Priced(transport.centers, transport.prices)
            transport = self._solve(self._descend(self._whole, start, _SHAKE_TOLERANCE).priced)
        return min([transport, *map(self._solve, starts[1:])], key=lambda each: each.offsets()[1])

    def _solve(self, start: Priced) -> Transport:
        transport = Transport(*self._whole, start)
        if is_large_k(len(start.centers)):
            transport.relax(self._limits, _LAST_SWEEPS)
        transport.solve(self._limits)
        return transport

    def _update(self, transport: Transport) -> tuple[float, Doubles]:
        """The inertia once the centres have moved to their means, and those."""
        (offsets, inertia), sizes = transport.offsets(), transport.sizes
        means = self._metric.move(transport.centers, offsets / sizes.clip(1e-300)[:, None])
        moves = means - transport.centers
        if len(idle := np.flatnonzero(sizes <= ROUNDING * sizes.mean())):
            arcs = transport.arcs  # idle centres go to the rows that cost most
            worst = np.resize(arcs.rows[np.argsort(-arcs.costs * arcs.flows)], len(idle))
            means[idle] = self._metric.constrain(transport.rows[worst].astype(np.float64))
        return inertia - float((moves * (2 * offsets - sizes[:, None] * moves)).sum()), means

    def _relocate(self, start: Priced) -> Priced:
        """Move centres that are little missed, or short of rows, into the largest clusters."""
        (rows, weights), (least, most), k = self._whole, self._limits, len(start.centers)
        arcs = Transport(rows, weights, start).arcs
        costs = arcs.costs.reshape(len(rows), -1)
        homes = arcs.centers[arcs.starts[:-1] + costs.argmin(axis=1)]
        sizes = np.bincount(homes, weights, k)
        losses = np.bincount(homes, weights * np.ptp(np.partition(costs, 1)[:, :2], axis=1), k)
        spare = np.lexsort((losses, sizes >= least / 2))
        n_wanted = np.maximum(np.round(sizes / most - 0.8), 0).sum()
        n_moved = min(int(max(n_wanted, (sizes < least / 2).sum())), k // 2)
        # Each moved centre goes where the clusters would otherwise be largest.
        shares = sizes[:, None] / np.arange(1, min(sizes.max() / sizes.mean(), k) + 2)
        hosts = np.argsort(-shares, axis=None, kind="stable")[:n_moved] // shares.shape[1]
        spare = spare[~np.isin(spare, hosts)][:n_moved]
        members, counts = homes.argsort(kind="stable"), np.bincount(homes, minlength=k)
        picks = members[(counts.cumsum() - counts)[hosts] + self._rng.integers(counts[hosts])]
        centers = start.centers.copy()
        centers[spare] = centers[hosts] + 0.1 * (rows[picks] - centers[hosts])
        return Priced(self._metric.constrain(centers), start.prices)


def _lowest(results: list[Descended]) -> list[Descended]:
    return sorted(results, key=lambda result: result.inertia)
