"""Bundles of near centres, which let a search for the nearest skip most of them."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import DTypeLike

from bimodal.kernels.arrays import Floats, Labels
from bimodal.kernels.bundles import Bundles, Scratch
from bimodal.kernels.cells import Grouping
from bimodal.kernels.random import make_stream
from bimodal.kernels.splitting import group_rows
from bimodal.kernels.vector import LANES
from bimodal.search.samples import aligned, make_sample


def group(labels: Labels, n_groups: int) -> Grouping:
    order, starts = np.empty(len(labels), np.int32), np.zeros(n_groups + 2, np.int64)
    group_rows(labels, starts, order)
    return Grouping(labels, order, starts[:-1])


def make_bundles(centers: Floats, divide: bool = True) -> Bundles:
    """Some √k bundles, so that the middles cost about as much as the few scanned. Or only one."""
    # A Finder with many centres is built from Finders with fewer.
    from bimodal.search.nearest import Finder
    from bimodal.search.summary import Level, summarize

    (k, width), dtype = centers.shape, centers.dtype
    middles, labels, radii = centers[:1], np.zeros(k, np.int32), np.full(1, np.inf, dtype)
    if divide:
        level = Level(make_sample(centers, 1.0), 0.0)
        count = min(k // 16, 8 * math.isqrt(k))
        middles = summarize(level, count, make_stream("bundles")).sample.rows
        used, labels = np.unique(Finder(middles).label(centers).labels, return_inverse=True)
        middles, labels, radii = middles[used], labels.astype(np.int32), np.zeros(len(used), dtype)
        gaps = centers - middles[labels]
        np.maximum.at(radii, labels, np.sqrt(np.einsum("ij,ij->i", gaps, gaps)))
        radii = radii * (1 + (width + 16) * 2.0**-23) + 1e-17  # allows for rounding
    _, order, starts = group(labels, len(middles))
    members, middles = (np.pad(table, ((0, 3), (0, 0))) for table in (centers[order], middles))
    return Bundles(members, order, starts, middles, radii)


def bundle_scratch(bundles: Bundles, m: int, row_type: DTypeLike) -> Scratch:
    count, width, dtype = len(bundles.radii), bundles.centers.shape[1], bundles.centers.dtype
    return Scratch(
        np.empty((LANES, width), row_type),
        aligned((1, width, LANES), dtype),
        aligned((count + 3, LANES), dtype),
        np.empty(count, np.int32),
        aligned((m, 2, LANES), dtype),
    )
