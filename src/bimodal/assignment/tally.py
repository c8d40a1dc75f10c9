"""The exact pass: what given centres make of every row."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bimodal.assignment.nearest import Finder, Nearest
from bimodal.kernels.arrays import Counts, Doubles, Floats
from bimodal.rows.block import BadRow, Block
from bimodal.rows.checks import checked_weights
from bimodal.rows.metric import Metric
from bimodal.rows.operations import allocate, dense
from bimodal.rows.space import Space

# How many of the worst rows a tally keeps. The number grows with k, since with many centres
# hundreds of small groups can be missing from the coreset at once.
_USUAL_WORST, _WORST_PER_CENTER = 1024, 16
_LEAST_WORST, _USUAL_WORST_BYTES, _MOST_WORST_BYTES = 64, 2**18, 2**23


class Worst(NamedTuple):
    """The rows that add most to the inertia, in the source's units."""

    rows: Floats
    weights: Doubles
    costs: Doubles  # weight times squared distance

    def top(self, count: int) -> Worst:
        picks = _largest(self.costs, count)
        return Worst(self.rows[picks], self.weights[picks], self.costs[picks])


class Tally(NamedTuple):
    """Sums by cluster, in the space's units. It adds offsets, as sums of far rows lose digits."""

    offsets: Doubles  # (k, d): the weighted sum of (row - centre)
    weights: Doubles
    counts: Counts
    inertias: Doubles
    margins: Doubles  # each cluster's rows are at least this much nearer to it than to any other
    n_skipped: int
    worst: Worst | None
    recorded: Any = None  # where the rows' labels are, if a pass kept them

    @property
    def inertia(self) -> float:
        return float(self.inertias.sum())


class Update(NamedTuple):
    """One Lloyd iteration, worked out from a tally."""

    centers: Doubles
    gains: Doubles  # the least that it gains, by cluster
    settled: bool  # it changes no label, so the new centres' inertia is known without a pass


class Tallying:
    """A tally while blocks are added. Rows that cost more than `far` compete for `worst`."""

    def __init__(self, finder: Finder, space: Space, far: float = np.inf) -> None:
        self._finder, self._space, self._far = finder, space, far
        self._sums: Doubles | None = None
        self._worst: Worst | None = None
        self._n_seen = 0

    def add(self, block: Block) -> tuple[Floats, Nearest]:
        """Returns the rows in the space, and their labels with exact squared distances."""
        finder = self._finder
        try:
            weights = checked_weights(block)
            rows = self._space.enter(block.rows)
            nearest = finder.label(rows)
        except BadRow as error:
            raise error.moved(self._n_seen) from None
        self._n_seen += len(rows)
        if self._sums is None:
            self._sums = _no_sums(*finder.centers.shape, rows)
        finder.assigner(rows).add_by_label(rows, weights, nearest, self._sums)
        if self._far < np.inf:
            self._keep_worst(block.rows, weights, nearest.distances)
        return rows, nearest

    def _keep_worst(self, rows: Floats, weights: Doubles | None, distances: Doubles) -> None:
        costs, k = distances if weights is None else distances * weights, len(self._finder.centers)
        if not len(picks := np.flatnonzero(costs > self._far)):
            return
        room = _room_for_worst(k, rows)
        picks = picks[_largest(dense(costs[picks]), room)]
        kept = np.ones(len(picks)) if weights is None else weights[picks]
        found = Worst(*map(dense, (rows[picks], kept, costs[picks])))
        self._worst = _worst_of([self._worst, found], k)
        if self._worst and len(self._worst.costs) == room:
            self._far = self._worst.costs.min()

    def finish(self) -> Tally:
        k, width = (centers := self._finder.centers).shape
        sums = _no_sums(k, width, centers) if self._sums is None else dense(self._sums)
        weights, counts, inertias, margins = sums[:, width:].T
        counts, n_skipped = counts.astype(np.int64), self._n_seen - int(counts.sum())
        return Tally(sums[:, :width], weights, counts, inertias, margins, n_skipped, self._worst)


def tally_blocks(blocks: Iterable[Block], index: int, finder: Finder, space: Space) -> Tally:
    tallying = Tallying(finder, space)
    for block in blocks:
        tallying.add(block)
    return tallying.finish()


def _no_sums(k: int, width: int, rows: Floats) -> Doubles:
    sums = allocate(rows, (k, width + 4))  # the offsets, weight, count, inertia and least margin
    sums[:, :-1], sums[:, -1] = 0, np.inf
    return sums


def merge_tallies(tallies: Sequence[Tally], *_: object) -> Tally:
    merged = tallies[0]
    for tally in tallies[1:]:
        merged = Tally(
            merged.offsets + tally.offsets,
            merged.weights + tally.weights,
            merged.counts + tally.counts,
            merged.inertias + tally.inertias,
            np.minimum(merged.margins, tally.margins),
            merged.n_skipped + tally.n_skipped,
            _worst_of([merged.worst, tally.worst], len(tally.counts)),
        )
    return merged


def next_update(centers: Doubles, tally: Tally, metric: Metric) -> Update:
    """Move each centre that has weight to the best place for its rows."""
    steps = tally.offsets / np.where(tally.weights > 0, tally.weights, 1.0)[:, None]
    means = metric.move(centers, steps)
    moves = np.subtract(means, centers, out=steps)  # the steps as they were rounded
    lengths = np.einsum("ij,ij->i", moves, moves)
    gains = 2 * np.einsum("ij,ij->i", moves, tally.offsets) - tally.weights * lengths
    gains, lengths = np.minimum(gains, tally.inertias), np.sqrt(lengths)
    keeps_labels = not lengths.any() or bool((lengths + lengths.max() < tally.margins).all())
    # Subtracting nearly all of the inertia would leave only its rounding error.
    return Update(means, gains, keeps_labels and gains.sum() <= (1 - 1e-6) * tally.inertia)


def apply_settled(tally: Tally, update: Update) -> Tally:
    """The tally of a settled update's centres."""
    return tally._replace(
        offsets=np.zeros(tally.offsets.shape), inertias=tally.inertias - update.gains
    )


def _largest(costs: Doubles, count: int) -> Counts:
    if len(costs) <= count:
        return np.arange(len(costs))
    return np.sort(np.argpartition(costs, -count)[-count:])


def _worst_of(groups: list[Worst | None], k: int) -> Worst | None:
    found = [group for group in groups if group is not None]
    if not found:
        return None
    joined = Worst(*map(np.concatenate, zip(*found, strict=True)))
    return joined.top(_room_for_worst(k, joined.rows))


def _room_for_worst(k: int, rows: Floats) -> int:
    row_bytes = rows.shape[1] * rows.itemsize
    usual = min(_USUAL_WORST, _USUAL_WORST_BYTES // row_bytes)
    return max(usual, min(_WORST_PER_CENTER * k, _MOST_WORST_BYTES // row_bytes), _LEAST_WORST)
