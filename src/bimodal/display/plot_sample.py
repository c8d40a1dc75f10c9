"""A bounded sample of a source's rows in which every cluster shows, and a plane to draw it in."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from bimodal.assignment.nearest import Finder
from bimodal.assignment.priced import make_finder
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
    keys: Doubles  # uniform random numbers; the rows with the lowest are kept


class _Quota(NamedTuple):
    n_rows: int
    per_cluster: int  # rows kept of each cluster, whatever its size


def sample_for_plot(
    executor: Executor,
    source: Source,
    centers: Doubles,
    space: Space,
    n_rows: int,
    prices: Doubles | None = None,
) -> PlotSample:
    """Read the source once. Half of the sample is shared evenly among clusters; half is uniform."""
    args = (make_finder(centers, prices), space, _Quota(n_rows, n_rows // (2 * len(centers))))
    sample: PlotSample = Reading(executor, source, "plot", _visit, _merge, args).value()
    return sample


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
        keys = rng.random(len(labels))
        # Sorting every row would cost more than the read, so drop those whose key is far too
        # high. The margins make it very unlikely that too few rows remain.
        sizes = np.bincount(labels + 1)[labels + 1]
        n_usable = int(np.count_nonzero(labels >= 0)) or 1
        odds = 4 * np.maximum((quota.per_cluster + 8) / sizes, (quota.n_rows + 8) / n_usable)
        picks = np.flatnonzero((keys < odds) & (labels >= 0))
        drawn = PlotSample(to_host(block.rows[picks]), labels[picks], keys[picks])
        kept = _merge([kept, drawn], index, finder, space, quota)
    return kept


def _merge(
    samples: Sequence[PlotSample], node: int, finder: Finder, space: Space, quota: _Quota
) -> PlotSample:
    rows, labels, keys = map(np.concatenate, zip(*samples, strict=True))
    order = np.lexsort((keys, labels))
    rank = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    picks = order[np.argsort(keys[order] - (rank < quota.per_cluster))[: quota.n_rows]]
    return PlotSample(rows[picks], labels[picks], keys[picks])


def principal_plane(rows: Doubles) -> tuple[Doubles, Doubles, Doubles]:
    """The rows' mean, their two main directions as columns, and their shares of the variance."""
    mean = rows.mean(axis=0)
    _, lengths, directions = np.linalg.svd(rows - mean, full_matrices=False)
    variances = (lengths / (lengths[0] or 1)) ** 2
    return mean, directions[:2].T, variances[:2] / (variances.sum() or 1)
