"""A bounded sample of a source's rows in which every cluster shows, and a plane to draw it in."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from bimodal.assignment.nearest import Finder
from bimodal.device import to_host
from bimodal.execution.executor import Executor
from bimodal.execution.reading import Reading
from bimodal.kernels.arrays import Doubles, Floats, Labels
from bimodal.rows.block import BadRow, Block
from bimodal.rows.space import Space
from bimodal.sources import Source


class PlotSample(NamedTuple):
    rows: Floats  # in the source's units
    labels: Labels
    tickets: Doubles  # uniform random numbers; the lowest win a place


class _Quota(NamedTuple):
    n_rows: int
    per_cluster: int  # of these, kept whatever the cluster's size


def sample_for_plot(
    executor: Executor, source: Source, centers: Doubles, space: Space, n_rows: int
) -> PlotSample:
    """Read the source once. Clusters share half of the places evenly; the rest go by lot."""
    args = (Finder(centers), space, _Quota(n_rows, n_rows // (2 * len(centers))))
    glimpse: PlotSample = Reading(executor, source, "glimpse", _visit, _merge, args).value()
    return glimpse


def _visit(
    blocks: Iterable[Block], index: int, finder: Finder, space: Space, quota: _Quota
) -> PlotSample:
    rng, n_seen = np.random.default_rng(index), 0
    kept = PlotSample(np.empty((0, finder.centers.shape[1])), np.empty(0, np.int32), np.empty(0))
    for block in blocks:
        try:
            labels = to_host(finder.label(space.enter(block.rows)).labels)
        except BadRow as error:
            raise error.moved(n_seen) from None
        n_seen += len(labels)
        tickets = rng.random(len(labels))
        # Most rows of a large cluster cannot win, and sorting them would cost more than the read.
        sizes = np.bincount(labels + 1)[labels + 1]
        n_usable = int(np.count_nonzero(labels >= 0)) or 1
        odds = 4 * np.maximum((quota.per_cluster + 8) / sizes, (quota.n_rows + 8) / n_usable)
        picks = np.flatnonzero((tickets < odds) & (labels >= 0))
        drawn = PlotSample(to_host(block.rows[picks]), labels[picks], tickets[picks])
        kept = _merge([kept, drawn], index, finder, space, quota)
    return kept


def _merge(
    glimpses: Sequence[PlotSample], node: int, finder: Finder, space: Space, quota: _Quota
) -> PlotSample:
    rows, labels, tickets = map(np.concatenate, zip(*glimpses, strict=True))
    order = np.lexsort((tickets, labels))
    rank = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    picks = order[np.argsort(tickets[order] - (rank < quota.per_cluster))[: quota.n_rows]]
    return PlotSample(rows[picks], labels[picks], tickets[picks])


def principal_plane(rows: Doubles) -> tuple[Doubles, Doubles, Doubles]:
    """The rows' mean, their two main directions as columns, and their shares of the variance."""
    mean = rows.mean(axis=0)
    _, lengths, directions = np.linalg.svd(rows - mean, full_matrices=False)
    variances = (lengths / (lengths[0] or 1)) ** 2
    return mean, directions[:2].T, variances[:2] / (variances.sum() or 1)
