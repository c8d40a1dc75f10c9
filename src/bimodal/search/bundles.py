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
from bimodal.search.samples import aligned
from bimodal.search.summary import split


def group(labels: Labels, n_groups: int) -> Grouping:
    order, starts = np.empty(len(labels), np.int32), np.zeros(n_groups + 2, np.int64)
    group_rows(labels, starts, order)
    return Grouping(labels, order, starts[:-1])


def make_bundles(centers: Floats, divide: bool = True) -> Bundles:
    """Some √k bundles, so that the middles cost about as much as the few scanned. Or only one."""
    count = max(1, min(len(centers) // 16, 8 * math.isqrt(len(centers))))
    weights, stream = np.ones(len(centers), centers.dtype), make_stream("bundles")
    cells = split(centers, weights, None, math.isqrt(count) if divide else 1, stream)
    if divide:
        cells = split(centers, weights, cells, count, stream)
    _, order, starts = group(cells.labels, len(cells.means))
    members, used = centers[order], starts[1:] > starts[:-1]
    gaps = members - cells.means[cells.labels[order]]
    reach = np.sqrt(np.einsum("ij,ij->i", gaps, gaps)) * (1 + (centers.shape[1] + 16) * 2.0**-23)
    starts, spare = (
        np.append(starts[:-1][used], len(centers)),
        np.zeros((3, centers.shape[1]), centers.dtype),
    )
    radii = np.maximum.reduceat(reach, starts[:-1]) + centers.dtype.type(1e-17)
    return Bundles(
        np.concatenate([members, spare]),
        order,
        starts,
        np.concatenate([cells.means[used], spare]),
        radii,
    )


def bundle_scratch(bundles: Bundles, m: int, row_type: DTypeLike) -> Scratch:
    count, width, dtype = len(bundles.radii), bundles.centers.shape[1], bundles.centers.dtype
    return Scratch(
        np.empty((LANES, width), row_type),
        aligned((1, width, LANES), dtype),
        aligned((count + 3, LANES), dtype),
        np.empty(count, np.int32),
        aligned((m, 2, LANES), dtype),
    )
