"""The exact pass: what given centres make of every row."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from bimodal.assignment.nearest import Finder
from bimodal.kernels.arrays import Counts, Doubles, Floats, Labels
from bimodal.rows.block import BadRow, Block
from bimodal.rows.buffers import weights_or_ones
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

    @property
    def inertia(self) -> float:
        return float(self.inertias.sum())


class Update(NamedTuple):
    """One Lloyd iteration, worked out from a tally."""

    centers: Doubles
    gains: Doubles  # the least that it gains, by cluster
    settled: bool  # it changes no label, so the new centres' inertia is known without a pass


def tally_blocks(
    blocks: Iterable[Block],
    index: int,
    finder: Finder,
    space: Space,
    far: float = np.inf,
    watch: Callable[[Floats, Doubles, Labels, Doubles], None] | None = None,
) -> Tally:
    """Read the blocks once. Rows that add more than `far` to the inertia compete for `worst`.

    `watch` is shown each block's rows in the space, weights, labels and squared distances.
    """
    k, width = finder.centers.shape
    n_seen, sums, worst = 0, None, None
    for block in blocks:
        try:
            weights = checked_weights(block)
            rows = space.enter(block.rows)
            labels, costs, _ = nearest = finder.label(rows)
        except BadRow as error:
            raise error.moved(n_seen) from None
        n_seen += len(rows)
        sums = _no_sums(k, width, rows) if sums is None else sums
        finder.assigner(rows).add_by_label(rows, weights, nearest, sums)
        if watch is not None:
            watch(rows, weights_or_ones(weights), labels, costs)
        if far < np.inf:
            costs = costs if weights is None else costs * weights
            if len(picks := np.flatnonzero(costs > far)):
                room = _room_for_worst(k, block.rows)
                picks = picks[_largest(dense(costs[picks]), room)]
                kept = np.ones(len(picks)) if weights is None else weights[picks]
                found = map(dense, (block.rows[picks], kept, costs[picks]))
                worst = _worst_of([worst, Worst(*found)], k)
                far = worst.costs.min() if worst and len(worst.costs) == room else far
    sums = _no_sums(k, width, finder.centers) if sums is None else dense(sums)
    weight, count, inertia, margin = sums[:, width:].T
    counts = count.astype(np.int64)
    return Tally(sums[:, :width], weight, counts, inertia, margin, n_seen - int(count.sum()), worst)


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
