"""Moving centres from the pairs that are cheapest to merge to the clusters that gain most.

A shake moves many centres on a guess. Relocation moves only those that are known or likely to gain,
so it finds the last few groups that lack a centre, however small they are.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from bimodal.kernels.arrays import Counts, Doubles
from bimodal.search.large_k.clusters import Clusters, match
from bimodal.search.large_k.local_search import LocalSearch, lowest

# A gain is clear at so many times the tolerance, and in any case at this share of the inertia.
_CLEAR, _ALWAYS_CLEAR = 2, 0.02
# Two clusters share one cloud if merging them costs less than so many times their inertia.
_ONE_CLOUD = 4
# Their neighbours then move in, and on a line only this share of the merge's cost remains.
_SETTLED_SHARE = 1 / 3
# Settling is slow, so a split must be worth so many clear gains for each one that is tried.
_GAINS_PER_TRY, _MOST_TRIES, _SWAP_STEPS = 5, 6, 16
# A pair is heavy with the inertia of so many average clusters, and of so many clear gains.
_HEAVY_CLUSTERS, _HEAVY_GAINS = 10, 50
_MOST_REDIVIDED, _N_DIVISIONS = 4, 8


def relocate(search: LocalSearch, clusters: Clusters, k: int, tolerance: float) -> Clusters:
    """Move centres to where they gain more than they cost, until no move clearly gains."""
    least = min(_CLEAR * tolerance, _ALWAYS_CLEAR)
    n_tried = 8 + k // 16  # enough to show that even data has nothing to gain
    while clusters.count > 1 and clusters.inertia > 0 and not search.deadline.passed:
        before = clusters
        clusters = _Round(search, search.resize(clusters, k), k, least, n_tried).run()
        if clusters.inertia >= (1 - least) * before.inertia:
            break
        clusters, n_tried = search.offer_all(clusters, tolerance), k
    return clusters


class _Splits(NamedTuple):
    """Many clusters, each divided in two on trial. Those that gain most come first."""

    clusters: Clusters
    parents: Counts
    children: Counts
    gains: Doubles

    def keep(self, places: Any) -> Clusters:
        return self.clusters.join(np.delete(self.parents, places), np.delete(self.children, places))


class _Merges(NamedTuple):
    """Pairs of neighbours, the cheapest to merge first."""

    pairs: Counts
    costs: Doubles
    shared: Doubles  # the inertia of the two
    in_one_cloud: np.ndarray


class _Round:
    """One round of relocation. It tries a second centre in `n_tried` clusters at most.

    A gain is clear if it is `least` of the inertia.
    """

    def __init__(
        self, search: LocalSearch, clusters: Clusters, k: int, least: float, n_tried: int
    ) -> None:
        self._search, self._clusters, self._k, self._n_tried = search, clusters, k, n_tried
        self._clear = least * clusters.inertia
        self._found: _Merges | None = None

    @property
    def _merges(self) -> _Merges:
        """They are slow to list, and not needed where no split gains much."""
        if self._found is None:
            pairs, costs = self._clusters.pairs()
            shared = self._clusters.inertias[pairs].sum(axis=1)
            self._found = _Merges(pairs, costs, shared, costs < _ONE_CLOUD * shared)
        return self._found

    def run(self) -> Clusters:
        """The first move that clearly gains, from the surest kind, or else the best that gains."""
        best, tried = self._clusters, []
        for to_worst_rows in True, False:
            if (splits := self._try_splits(to_worst_rows)) is not None:
                tried.append(splits)
                if self._gains_clearly(best := lowest(best, self._adopt(splits))):
                    return best
        if tried:
            best = lowest(best, self._swap(max(tried, key=lambda splits: splits.gains[0])))
        return best if self._gains_clearly(best) else lowest(best, self._redivide())

    def _gains_clearly(self, moved: Clusters) -> bool:
        return moved.inertia < self._clusters.inertia - self._clear

    def _try_splits(self, to_worst_rows: bool) -> _Splits | None:
        """Give a second centre to each of the most promising clusters."""
        clusters = self._clusters
        seeds, claims = clusters.worst_rows() if to_worst_rows else (None, clusters.inertias)
        least = _SETTLED_SHARE * self._merges.costs[0] if self._n_tried >= self._k else 0.0
        may_pay = clusters.inertias > least
        worthy = np.flatnonzero(may_pay & (clusters.sizes > 1) & (claims > 0))
        free = np.flatnonzero(~clusters.live)[: self._n_tried]
        parents = np.sort(worthy[(-claims[worthy]).argsort(kind="stable")[: len(free)]])
        if not len(parents):
            return None
        if seeds is None:
            extra = np.bincount(parents, minlength=len(claims))
            trial = clusters.split(extra, 1, self._search.random)
        else:
            trial = clusters.cut_off(parents, seeds[parents])
        children = free[: len(parents)]
        gains = clusters.inertias[parents] - trial.inertias[parents] - trial.inertias[children]
        order = (-gains).argsort(kind="stable")
        return _Splits(trial, parents[order], children[order], gains[order])

    def _adopt(self, splits: _Splits) -> Clusters:
        """Keep every split that gains more than a merge costs, and make as many merges."""
        if splits.gains.clip(0).sum() <= self._clear / 2:
            return self._clusters
        costs = self._merges.costs[match(self._merges.pairs, len(self._clusters.live))]
        net = (splits.gains[: len(costs)] - costs[: len(splits.gains)]).clip(0)
        if net.sum() <= self._clear / 2:
            return self._clusters
        search = self._search
        grown = search.settle(splits.keep(np.flatnonzero(net)))
        return search.settle(search.resize(grown, self._k))

    def _swap(self, splits: _Splits) -> Clusters:
        """Make one split and one merge, each judged once its neighbours have settled."""
        count = int(min(splits.gains[0] / (_GAINS_PER_TRY * self._clear), _MOST_TRIES))
        if count < 1:
            return self._clusters
        cheap = _SETTLED_SHARE * self._merges.costs < splits.gains[0] - self._clear
        if not (hopeful := self._merges.in_one_cloud & cheap).any():
            return self._clusters
        places = range(min(count, len(splits.gains)))
        grown = self._best_settled(splits.keep([place]) for place in places)
        pairs = self._disjoint(hopeful)[:count]
        # A centre's nearest neighbours may all lie on one side of it, so rows see every centre.
        return self._best_settled(grown.join(*pair[:, None]).reassign() for pair in pairs)

    def _best_settled(self, options: Iterable[Clusters]) -> Clusters:
        settled = (self._search.settle(option, _SWAP_STEPS) for option in options)
        return min(settled, key=lambda clusters: clusters.inertia)

    def _redivide(self) -> Clusters:
        """Join and split anew the few pairs, if any, that share a cloud with much of the inertia.

        Single rows cannot carry a whole lump of such a cloud from one side to the other.
        """
        best, random = self._clusters, self._search.random
        heavy = max(_HEAVY_CLUSTERS * best.inertia / self._k, _HEAVY_GAINS * self._clear)
        if 2 * best.inertias.max() <= heavy:
            return best
        wanted = self._merges.in_one_cloud & (self._merges.shared > heavy)
        for pair in self._disjoint(wanted)[:_MOST_REDIVIDED]:
            joined, extra = best.join(*pair[:, None]), np.bincount(pair[:1], None, len(best.live))
            for _ in range(_N_DIVISIONS):
                best = lowest(best, joined.split(extra, 2, random))
        return best

    def _disjoint(self, wanted: np.ndarray) -> Counts:
        pairs: Counts = self._merges.pairs[wanted]
        return pairs[match(pairs, len(self._clusters.live))]
