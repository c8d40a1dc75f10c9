"""Sums by cluster that repeat to the bit."""

from __future__ import annotations

from typing import NamedTuple

import cupy

from bimodal.device import to_gpu
from bimodal.gpu.launch import Array, count_runs, launch, team_size
from bimodal.kernels.arrays import Doubles


class Groups(NamedTuple):
    """Cluster c holds the rows order[starts[c]:starts[c + 1]], in rising order."""

    labels: Array
    order: Array
    starts: Array


def sort_rows(labels: Array, k: int) -> Groups:
    """Rows with a negative label are left out."""
    n_rows = len(labels)
    tile = max(min(1024, n_rows // 2048), k // 8, 32)
    n_tiles = max(count_runs(n_rows, tile), 1)
    places, order = cupy.zeros(k * n_tiles + 1, "i4"), cupy.empty(n_rows, "i4")
    launch("sums.sort_rows", 32 * n_tiles, labels, n_rows, tile, n_tiles, places[1:], None)
    places = places.cumsum(dtype="i4")
    starts = places[::n_tiles].astype("i8")
    launch("sums.sort_rows", 32 * n_tiles, labels, n_rows, tile, n_tiles, places, order)
    return Groups(labels, order, starts)


def add_groups(
    rows: Array,
    weights: Array | None,
    groups: Groups,
    centers: Array,
    sums: Array,
    *,
    margins: Array | None = None,
    distances: Array | None = None,
    squares: bool = False,
) -> Array:
    """Add to `sums`, which is laid out as for `tally_rows`, and return it."""
    (n_rows, width), k = rows.shape, len(centers)
    size = team_size(width)
    # Long runs leave less to join, and short ones keep every multiprocessor busy.
    run_rows = max(min(n_rows // 8192, 4096 // size), 32)
    n_runs = count_runs(n_rows, run_rows)
    parts = cupy.empty((n_runs + k, width + 4))
    given = (rows, width, size, weights, *groups, run_rows, centers, k, margins, int(squares))
    launch("sums.sum_runs", 32 * n_runs, *given, parts, distances)
    size = team_size(n_runs // k + 1)
    runs = (parts, groups.starts, run_rows, k, width + 4, size)
    launch("sums.join_runs", sums.size * size, *runs, sums)
    return sums


def tally_rows(
    rows: Array,
    weights: Array,
    labels: Array,
    margins: Array,
    centers: Array,
    sums: Array,
    distances: Array,
) -> None:
    groups, given = sort_rows(labels, len(centers)), weights if weights.size else None
    add_groups(rows, given, groups, centers, sums, margins=margins, distances=distances)


def add_moments(rows: Array, weights: Array, origin: Doubles, sums: Doubles) -> None:
    (n_rows, width), given = rows.shape, weights if weights.size else None
    starts, center = cupy.array([0, n_rows], "i8"), to_gpu(origin[None])
    whole = Groups(cupy.zeros(n_rows, "i4"), cupy.arange(n_rows, dtype="i4"), starts)
    found = cupy.zeros((2, 1, width + 4))
    for power in range(2):
        add_groups(rows, given, whole, center, found[power], squares=bool(power))
    sums += found.get()[:, 0, :width]
