"""The `inner` strategy's search: one chain, with each sample's rows divided among threads."""

from __future__ import annotations

import itertools
from functools import partial

import numpy as np

from bimodal.kernels.arrays import Descent, Doubles, Floats, Partition, Sample, Stream
from bimodal.kernels.shaking import Shaking
from bimodal.kernels.stepwise import assign_piece, merge_down, move_to_means
from bimodal.kernels.vector import LANES
from bimodal.search.local import Found, search_sample
from bimodal.search.samples import make_partition
from bimodal.threads import thread_map

# Rows x centres x features. A smaller piece is done before another thread could be woken for it.
_LEAST_WORK, _MOST_PIECES = 4e6, 16
_N_CANDIDATES = 3


def count_pieces(n_rows: int, n_features: int, k: int) -> int:
    """A power of two, which divides evenly among most numbers of threads."""
    most = min(n_rows * k * (n_features + 4) / _LEAST_WORK, _MOST_PIECES, n_rows // LANES)
    return 1 << max(int(most), 1).bit_length() - 1


class _Pieces:
    """Sums are added in the pieces' order, so the number of threads changes nothing."""

    def __init__(self, sample: Sample, count: int, room: int) -> None:
        edges = [LANES * (len(sample.panels) * i // count) for i in range(count + 1)]
        rows, panels, weights, norms = sample
        self.samples = [
            Sample(rows[a:b], panels[a // LANES : b // LANES], weights[a:b], norms[a:b])
            for a, b in itertools.pairwise(edges)
        ]
        self._lloyd, self._seeding = (
            [make_partition(len(s.rows), room, rows.shape[1], rows.dtype) for s in self.samples]
            for _ in range(2)
        )
        for partition in self._lloyd:
            partition.labels[:], partition.sums[:] = -1, 0
        for partition in self._seeding:
            partition.labels[:] = 0  # of their one centre already, so that nothing is summed

    def assign(self, centers: Floats) -> tuple[float, Doubles]:
        def assign(piece: tuple[Sample, Partition]) -> float:
            return assign_piece(piece[0], centers, piece[1])

        inertia = sum(thread_map(assign, zip(self.samples, self._lloyd, strict=True)))
        return inertia, np.add.reduce([partition.sums for partition in self._lloyd])

    def descend(self, centers: Floats, descent: Descent) -> tuple[float, Doubles]:
        """Lloyd, in place. Returns the inertia and the sums."""
        before, means = np.inf, centers.copy()
        for _ in range(descent.max_iterations):
            inertia, sums = self.assign(centers)
            gain = move_to_means(sums, centers, means, descent.spherical)
            after = max(inertia - gain, 0.0)
            if before - after <= descent.tolerance * after:
                break
            before = after
        return after, sums

    def fill_up(self, centers: Floats, count: int, rng: np.random.Generator) -> Floats:
        """Greedy k-means++, until there are `count` centres."""
        if len(centers) >= count:
            return centers
        costs = [sample.weights for sample in self.samples]
        if len(centers):
            self.assign(centers)
            costs = [p.distances * w for p, w in zip(self._lloyd, costs, strict=True)]
        placed, totals = list(centers), np.array([cost.sum(dtype=float) for cost in costs])
        while len(placed) < count:
            rows = [self._draw(costs, totals, rng) for _ in range(_N_CANDIDATES if placed else 1)]
            offer = partial(self._offer, np.array(rows), costs if placed else None)
            offers = thread_map(offer, range(len(costs)))
            by_piece = np.array([total for _, total in offers])
            best = by_piece.sum(axis=0).argmin()
            costs, totals = [cost[best] for cost, _ in offers], by_piece[:, best]
            placed.append(rows[best])
        return np.array(placed)

    def _draw(self, costs: list[Floats], totals: Doubles, rng: np.random.Generator) -> Floats:
        piece = _pick(totals, rng)
        row: Floats = self.samples[piece].rows[_pick(costs[piece], rng)]
        return row

    def _offer(self, rows: Floats, costs: list[Floats] | None, piece: int) -> tuple[Floats, Floats]:
        """What each row of a piece would cost with each candidate as a centre, and the totals."""
        sample, partition = self.samples[piece], self._seeding[piece]
        offers = np.empty((len(rows), len(sample.weights)), rows.dtype)
        for offer, row in zip(offers, rows, strict=True):
            assign_piece(sample, row[None], partition)
            np.multiply(partition.distances, sample.weights, out=offer)
        if costs is not None:
            np.minimum(offers, costs[piece], out=offers)
        return offers, offers.sum(axis=1)


def _pick(shares: Floats, rng: np.random.Generator) -> int:
    ends = shares.cumsum(dtype=float)
    return int(ends.searchsorted((1 - rng.random()) * ends[-1]))


def search_in_pieces(
    sample: Sample,
    start: Floats | None,
    k: int,
    shaking: Shaking,
    descent: Descent,
    stream: Stream,
    partner: Floats | None = None,
) -> Found:
    """As `search_sample`, with every Lloyd iteration and every seeding divided among threads."""
    n_pieces = count_pieces(len(sample.rows), sample.rows.shape[1], k)
    if n_pieces == 1 or partner is not None:  # a single chain has no partner
        return search_sample(sample, start, k, shaking, descent, stream, partner)
    start = sample.rows[:0] if start is None else start
    pieces = _Pieces(sample, n_pieces, max(len(start), k + shaking.p_max))
    rng = np.random.default_rng(stream)
    stream[0] = rng.integers(2**63)

    def settle(centers: Floats, n_iterations: int) -> tuple[Floats, float]:
        centers = pieces.fill_up(centers, k, rng).copy()
        if len(centers) > k:
            _, sums = pieces.descend(centers, descent._replace(max_iterations=n_iterations))
            merge_down(centers, sums, k, np.empty((len(centers), 3)), stream)
        return centers[:k], pieces.descend(centers[:k], descent)[0]

    (best, inertia), p = settle(start, 1), 1
    accepted = np.zeros(shaking.p_max + 1, np.int64)
    for _ in range(shaking.n_shakes):
        if rng.random() < shaking.add_first:
            shaken = pieces.fill_up(best, k + p, rng)
        else:
            shaken = best[rng.permutation(k)[p:]]
        centers, found = settle(shaken, 3)
        accepted[p] += found < inertia * (1 - descent.tolerance)
        if found < inertia:
            best, inertia = centers, found
        p = p + 1 if p < shaking.p_max else 1
    return Found(best, inertia, accepted, pieces.assign(best)[1][:k, -2])
