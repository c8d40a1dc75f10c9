"""Summaries of many rows as fewer weighted cells.

A partition of the cells is a partition of their rows, and its inertia is theirs plus a constant. So
a search on a summary compares solutions without the noise of a random sample of the same size.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bimodal.kernels.arrays import Counts, Doubles, Floats, Labels, Stream
from bimodal.kernels.splitting import group_rows, split_groups
from bimodal.search.samples import empty_sample, make_partition, writable


class Cells(NamedTuple):
    means: Floats
    weights: Doubles  # zero for an empty cell
    inertias: Doubles  # about each cell's seed: up to twice that about its mean
    labels: Labels  # each row's cell
    inertia: float  # of all rows about their cells' means


def split(
    rows: Floats, weights: Floats, cells: Cells | None, n_cells: int, stream: Stream
) -> Cells:
    """Divide the cells, or all rows, into about `n_cells`, more finely where the inertia is."""
    n_rows, width = rows.shape
    if cells is None:
        order, starts = np.arange(n_rows, dtype=np.int32), np.array([0, n_rows, 0])
        shares = np.array([min(n_cells, n_rows)])
    else:
        order, starts = np.empty(n_rows, np.int32), np.zeros(len(cells.weights) + 2, np.int64)
        group_rows(cells.labels, starts, order)
        shares = _share_out(cells, starts[1:-1] - starts[:-2], n_cells)
    firsts = np.concatenate([[0], shares.cumsum()])
    most = int(shares.max())
    tile = min(n_rows, max(512, 16 * most))
    means, totals = np.zeros((firsts[-1], width), rows.dtype), np.zeros((firsts[-1], 2))
    labels = np.empty(n_rows, np.int32)
    inertia = split_groups(
        writable(rows),
        writable(weights),
        order,
        starts,
        firsts,
        empty_sample(np.empty((tile, width), rows.dtype)),
        make_partition(tile, most, width, rows.dtype),
        np.zeros((2, width), rows.dtype),
        stream,
        means,
        totals,
        labels,
    )
    return Cells(means, totals[:, 0], totals[:, 1], labels, inertia)


def _share_out(cells: Cells, sizes: Counts, n_cells: int) -> Counts:
    # Inertia alone would let a few far rows take every cell and leave the bulk whole.
    spread = np.sqrt(cells.inertias)
    bulk = np.sqrt(cells.weights) * np.sqrt(spread)
    need = 0.7 * bulk / (bulk.sum() or 1) + 0.3 * spread / (spread.sum() or 1)
    for _ in range(2):  # what a small group cannot use goes to the others
        full = need * n_cells >= sizes
        left = max(n_cells - sizes[full].sum(), 0) / n_cells
        need = np.where(full, 1.0, need * (left / (need[~full].sum() or 1)))
    return np.minimum(np.rint(need * n_cells).astype(np.int64).clip(1), sizes)
