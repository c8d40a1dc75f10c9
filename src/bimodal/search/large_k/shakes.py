"""A leg for many centres: grow them by splitting, then shake a large share of them at once."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from bimodal.clock import Deadline, Stopwatch
from bimodal.kernels.arrays import Counts, Doubles, Floats, PackedRows, Stream
from bimodal.rows.buffers import read_only
from bimodal.rows.operations import dense
from bimodal.search.large_k import moves
from bimodal.search.large_k.clusters import Clusters, match, ranges
from bimodal.search.leg import Found, Leg

_FAN = 32  # clusters into which one is split, on average, as the centres grow
_ROWS_PER_COARSE_CLUSTER = 100
_MOST_NEIGHBORS, _NEIGHBORS_PER_FEATURE = 32, 4  # a cluster of narrow rows has few neighbours
# On narrow rows a step is cheaper, and carries a change less far.
_NARROW, _NARROW_STEPS, _WIDE_STEPS = 32, 4, 2
_STEPS_PER_LISTING = 16  # after so many, centres have moved enough to have other neighbours
_FIRST_SHARE, _LAST_SHARE = 1 / 3, 1 / 20  # of the centres, that a shake moves
_NOISE = 0.5  # in the logarithm of a cluster's claim to be split
# A gain is clear at so many times the tolerance, and in any case at this share of the inertia.
_CLEAR, _ALWAYS_CLEAR = 2, 0.02
# A pair is heavy with the inertia of so many average clusters, and of so many clear gains.
_HEAVY_CLUSTERS, _HEAVY_GAINS = 10, 50
_MOST_REDIVIDED, _N_DIVISIONS = 4, 8
_MOST_REFILLS = 8
_CYCLE = 24  # shakes after which their size starts anew
# A shake that gains so many times the tolerance, within these bounds, earns one more.
_REWARDING, _LEAST_REWARD, _MOST_REWARD = 30, 0.01, 0.1
_SHAKING_TIME = 0.85  # of what there is; the rest is for the closing steps
_UNDERFLOWS = 1e-28  # squared distances so small, beside one enormous row, fade out in float32


def search_large_k(
    packed: PackedRows,
    start: Floats | None,
    k: int,
    leg: Leg,
    spherical: bool,
    stream: Stream,
    partner: Floats | None,
) -> Found:
    """Descend, recombine and shake. It needs only the rows and weights, not their panels."""
    watch = Stopwatch()
    rows, weights = packed.rows, packed.weights[: len(packed.rows)]
    rows, weights = read_only(rows), read_only(weights)
    search = _Search(rows, weights, spherical, np.random.default_rng(stream), leg.deadline)
    room = k + math.ceil(_FIRST_SHARE * k)
    clusters = (
        search.grow(k, room) if start is None else search.assign(start, max(room, len(start)))
    )
    clusters = search.settle(search.resize(clusters, k))
    if start is not None and partner is not None:
        union = np.concatenate([start, partner])
        child = search.settle(search.assign(union, len(union)))
        clusters = _lowest(clusters, search.settle(search.resize(child, k)))
    pace = watch.seconds / 2  # a first guess at the seconds for a shake
    clusters, n_done, n_accepted = search.improve(clusters, k, leg.n_shakes, leg.tolerance, pace)
    clusters = search.finish(search.relocate(clusters, k, leg.tolerance), k)
    # With fewer than k distinct rows, the spare centres double the first.
    live = np.flatnonzero(clusters.live)
    centers = dense(clusters.centers[np.pad(live, (0, k - len(live)), constant_values=live[0])])
    masses = np.pad(clusters.partition.masses[live], (0, k - len(live)))
    return Found(centers, clusters.inertia, np.array([0, n_accepted]), masses, n_done)


def needs_float64(rows: Floats, k: int, floor: float) -> bool:
    """Whether k clusters would have squared radii below `floor` times the rows' squared norms.

    Among 2k rows most have another of their cluster, and a few random features show how near.
    """
    random = np.random.default_rng(0)
    picks = np.sort(random.choice(len(rows), min(2 * k, len(rows)), replace=False))
    axes = np.asarray(random.standard_normal((rows.shape[1], 3)), rows.dtype, like=rows)
    projected = rows[picks] @ axes
    gaps, norm = moves.neighbors(projected, 2)[1][:, 1], float((projected**2).sum()) / len(picks)
    return bool(np.median(gaps) < max(floor * norm, _UNDERFLOWS))


class _Search(NamedTuple):
    rows: Floats
    weights: Floats  # positive, and of the rows' type
    spherical: bool
    random: np.random.Generator
    deadline: Deadline

    def assign(self, centers: Floats | None, room: int) -> Clusters:
        """The centres' clusters, or one cluster of all rows."""
        if centers is None:
            labels = np.zeros_like(self.weights, np.int32)
        else:
            labels = moves.label(self.rows, centers)
        return Clusters.of(self.rows, self.weights, labels, room, self.spherical)

    def grow(self, k: int, room: int) -> Clusters:
        """Find fewer centres on fewer rows, and split their clusters."""
        if k <= _FAN:
            return self.resize(self.assign(None, room), k)
        fewer, n_rows = max(k // _FAN, math.isqrt(k)), len(self.rows)
        size = min(n_rows, _ROWS_PER_COARSE_CLUSTER * fewer)
        picks = np.sort(self.random.choice(n_rows, size, replace=False))
        rows, weights = (moves.subset(column, picks) for column in (self.rows, self.weights))
        rough = self._replace(rows=rows, weights=weights)
        coarse = rough.settle(rough.grow(fewer, fewer))
        return self.resize(self.assign(coarse.centers[np.flatnonzero(coarse.live)], room), k)

    def resize(self, clusters: Clusters, k: int) -> Clusters:
        """Merge down or split up to k clusters, or to as many as there are distinct rows."""
        while clusters.count > k:
            clusters = clusters.merge(clusters.count - k)
        n_failures = 0
        while (count := clusters.count) < k and n_failures < 3:
            # Many seeds can all be one row, but a cut in two goes through the mean.
            extra = _allot(clusters, k - count, 1 if n_failures else 4 * _FAN)
            if not extra.any():
                break
            clusters = clusters.split(extra, 0, self.random)
            n_failures += clusters.count <= count
        return clusters

    def settle(self, clusters: Clusters, n_steps: int = 0, tolerance: float = 0.0) -> Clusters:
        """Let rows move among neighbours for `n_steps`, or a few, or until they gain too little."""
        n_steps = n_steps or (_NARROW_STEPS if self.rows.shape[1] <= _NARROW else _WIDE_STEPS)
        m, boldness = min(_MOST_NEIGHBORS, _NEIGHBORS_PER_FEATURE * self.rows.shape[1]), 1.0
        everywhere = moves.reassign_cost(clusters.centers, clusters.count) < 1.5 * m
        if everywhere and clusters.count >= 1.5 * m:  # it is cheap only because it rounds the rows
            everywhere = not clusters.tight
        for step in range(n_steps):
            if step % _STEPS_PER_LISTING == 0 and not everywhere:
                candidates = clusters.neighbors(m)[0]
            moved = (
                clusters.reassign(boldness) if everywhere else clusters.step(candidates, boldness)
            )
            gain = clusters.inertia - moved.inertia
            if gain < 0 < boldness:  # the rows' moves spoiled each other, which Lloyd's cannot
                boldness = 0.0
                continue
            clusters = moved
            if gain <= tolerance * clusters.inertia or self.deadline.passed:
                break
        return clusters

    def improve(
        self, clusters: Clusters, k: int, n_shakes: int, tolerance: float, pace: float
    ) -> tuple[Clusters, int, int]:
        """Shake ever fewer centres, and for longer than asked while that gains much.

        Ends with two assignment steps for each requested shake. Also returns how many shakes
        were made, and how many helped.
        """
        # Where a quarter of the clusters hold most of the inertia, centres are badly shared out.
        inertias = np.sort(clusters.partition.inertias)
        rewarding = inertias[-k // 4 :].sum() > inertias.sum() / 2
        n_done = n_accepted = stage = 0
        watch, seconds = Stopwatch(), _SHAKING_TIME * self.deadline.seconds_left
        while clusters.inertia > 0 and (n_done < n_shakes or rewarding):
            pace = max(watch.seconds / n_done if n_done else pace, 1e-9)
            if (n_in_time := seconds / pace) < n_done + 1:
                break
            n_planned = max(int(min(n_shakes, _CYCLE, n_in_time)), 4)
            if n_done % 2:
                clusters = self._reassign(clusters, tolerance)
            cycle, step = divmod(stage, _CYCLE)
            # Later cycles start from better centres, which only smaller shakes improve.
            last = max(_LAST_SHARE / (1 + cycle), 1 / k)
            share = _FIRST_SHARE * (last / _FIRST_SHARE) ** (step / n_planned)
            shaken = self._shake(clusters, k, math.ceil(share * k))
            gain = 1 - shaken.inertia / clusters.inertia
            rewarding = gain > min(max(_REWARDING * tolerance, _LEAST_REWARD), _MOST_REWARD)
            n_done, n_accepted, stage = n_done + 1, n_accepted + (gain > 0), stage + (not rewarding)
            clusters = _lowest(clusters, shaken)
        if n_shakes and not self.deadline.passed:
            clusters = self.settle(
                self._reassign(clusters, tolerance), 2 * n_shakes, tolerance / 20
            )
        return clusters, n_done, n_accepted

    def relocate(self, clusters: Clusters, k: int, tolerance: float) -> Clusters:
        """Move centres from the cheapest pairs to where they gain more, until few would.

        A shake moves many centres on a guess. This moves only those that are known to gain, so it
        finds the last few groups that lack a centre, however small they are.
        """
        least = min(_CLEAR * tolerance, _ALWAYS_CLEAR)
        while clusters.count > 1 and clusters.inertia > 0 and not self.deadline.passed:
            before, clusters = clusters, self.resize(clusters, k)
            pairs, costs = clusters.pairs()
            cheapest = costs[match(pairs, len(clusters.live))]
            for to_worst in True, False:
                moved = self._relocate(clusters, k, cheapest, to_worst, least)
                if moved.inertia < (1 - least) * clusters.inertia:
                    clusters = self._reassign(moved, tolerance)
                    break
            else:
                clusters = self._redivide(clusters, k, pairs, costs, least)
            if clusters.inertia >= (1 - least) * before.inertia:
                break
        return clusters

    def _relocate(
        self, clusters: Clusters, k: int, costs: Doubles, to_worst: bool, least: float
    ) -> Clusters:
        """Try a second centre in many clusters. Keep those that gain more than merging `costs`."""
        seeds, claims = clusters.worst_rows() if to_worst else (None, clusters.inertias)
        worthy = np.flatnonzero(
            (clusters.inertias > costs[0]) & (clusters.sizes > 1) & (claims > 0)
        )
        free = np.flatnonzero(~clusters.live)
        parents = np.sort(worthy[(-claims[worthy]).argsort(kind="stable")[: len(free)]])
        if not len(parents):
            return clusters
        if seeds is None:
            trial = clusters.split(np.bincount(parents, minlength=len(claims)), 1, self.random)
        else:
            trial = clusters.cut_off(parents, seeds[parents])
        children = free[: len(parents)]
        gains = clusters.inertias[parents] - trial.inertias[parents] - trial.inertias[children]
        order = (-gains).argsort(kind="stable")
        net = (gains[order[: len(costs)]] - costs[: len(order)]).clip(0)
        if net.sum() <= least / 2 * clusters.inertia:
            return clusters
        undone = order[np.count_nonzero(net) :]
        clusters = self.settle(trial.join(parents[undone], children[undone]))
        return self.settle(self.resize(clusters, k))

    def _redivide(
        self, clusters: Clusters, k: int, pairs: Counts, costs: Doubles, least: float
    ) -> Clusters:
        """Join and split anew the few pairs, if any, that share a cloud with much of the inertia.

        Single rows cannot carry a whole lump of such a cloud from one side to the other.
        """
        shared = clusters.inertias[pairs].sum(axis=1)
        heavy = shared > max(_HEAVY_CLUSTERS / k, _HEAVY_GAINS * least) * clusters.inertia
        pairs = pairs[heavy & (costs < 2 * shared)]
        for pair in pairs[match(pairs, len(clusters.live))][:_MOST_REDIVIDED]:
            joined, extra = (
                clusters.join(*pair[:, None]),
                np.bincount(pair[:1], None, len(clusters.live)),
            )
            trials = (joined.split(extra, 2, self.random) for _ in range(_N_DIVISIONS))
            clusters = _lowest(clusters, min(trials, key=lambda trial: trial.inertia))
        return clusters

    def finish(self, clusters: Clusters, k: int) -> Clusters:
        """Make up for clusters that emptied, or that would be empty once rows see every centre."""
        for _ in range(_MOST_REFILLS):
            clusters = self.resize(clusters, k)
            if (released := clusters.release_strays()) is clusters:
                break
            clusters = released
        return self.resize(clusters, k)

    def _reassign(self, clusters: Clusters, tolerance: float) -> Clusters:
        """Offer every cluster to every row, if that looks to gain enough for its cost."""
        cost = moves.reassign_cost(clusters.centers, clusters.count) / 64  # in steps
        if self.rows.shape[1] <= 4 or cost < 0.75:  # the neighbours are all that matter
            return clusters
        stride = min(len(self.rows) // 512, max(32, round(cost))) | 1
        if clusters.reassign_gain(stride) > cost * tolerance / 4 * clusters.inertia:
            return _lowest(clusters, clusters.reassign())
        return clusters

    def _shake(self, clusters: Clusters, k: int, p: int) -> Clusters:
        """Split the p loosest clusters, settle, merge the p cheapest pairs, and settle again."""
        inertias = np.where(clusters.sizes > 1, clusters.partition.inertias, 0.0)
        claims = inertias * self.random.lognormal(0, _NOISE, len(inertias))
        loosest = (-claims).argsort(kind="stable")[: min(k + p, len(claims)) - clusters.count]
        extra = np.zeros(len(claims), np.int64)
        extra[loosest] = claims[loosest] > 0
        if not extra.any():
            return clusters
        clusters = self.settle(clusters.split(extra, 1, self.random))
        return self.settle(self.resize(clusters, k))


def _lowest(*options: Clusters) -> Clusters:
    return min(options, key=lambda clusters: clusters.inertia)


def _allot(clusters: Clusters, n_more: int, most: int) -> Counts:
    """Share out more centres so that the largest inertia for each is as small as it can be."""
    inertias, sizes = clusters.partition.inertias, clusters.sizes
    limits = np.where(inertias > 0, (sizes - 1).clip(0, min(most, n_more)), 0)
    owners = np.repeat(np.arange(len(sizes)), limits)
    already = ranges(np.ones_like(limits), limits)
    if len(owners) > n_more:
        owners = owners[(-inertias[owners] / already).argpartition(n_more)[:n_more]]
    return np.bincount(owners, minlength=len(sizes))
