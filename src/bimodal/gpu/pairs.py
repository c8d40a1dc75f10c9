"""Distances between rows and centres."""

from __future__ import annotations

import cupy

from bimodal.gpu.launch import Array, count_runs, launch, team_size


def squared_distances(rows: Array, centers: Array) -> Array:
    """Both are float32, or both float64."""
    (n_rows, width), k = rows.shape, len(centers)
    out = cupy.empty((n_rows, k), rows.dtype)
    n_threads = 256 * count_runs(n_rows, 64) * count_runs(k, 64)
    launch("pairs.measure_pairs", n_threads, rows, n_rows, centers, k, width, out)
    return out


def own_distances(rows: Array, labels: Array, centers: Array) -> Array:
    size, out = team_size(rows.shape[1]), cupy.empty(len(rows))
    launch("nearest.own_distances", len(rows) * size, rows, *rows.shape, size, labels, centers, out)
    return out
