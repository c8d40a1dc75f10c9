"""Distances between all rows and all centres."""

from __future__ import annotations

import cupy
import numpy as np

from bimodal.gpu.launch import Array, count_runs, launch, team_size
from bimodal.gpu.scaling import rescale


def squared_distances(rows: Array, centers: Array) -> Array:
    """Both are float32, or both float64."""
    (n_rows, width), k = rows.shape, len(centers)
    out = cupy.empty((n_rows, k), rows.dtype)
    n_threads = 256 * count_runs(n_rows, 64) * count_runs(k, 64)
    launch("pairs.measure_pairs", n_threads, rows, n_rows, centers, k, width, out)
    return out


def all_distances(rows: Array, centers: Array) -> Array:
    """In float64, like the centres."""
    wide = cupy.empty(rows.shape)
    rescale(rows, np.zeros(rows.shape[1]), np.ones(rows.shape[1]), wide)
    squares = squared_distances(wide, centers)
    return cupy.sqrt(squares, out=squares)


def own_distances(rows: Array, labels: Array, centers: Array, out: Array) -> None:
    size = team_size(rows.shape[1])
    launch("nearest.own_distances", len(rows) * size, rows, *rows.shape, size, labels, centers, out)
