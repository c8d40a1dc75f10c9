"""Importance sampling without replacement, as kernels/sampling/importance.py describes it."""

from __future__ import annotations

import cupy
import numpy as np

from bimodal.device import to_gpu
from bimodal.gpu.launch import Array, count_runs, launch
from bimodal.gpu.sums import add_groups, sort_rows
from bimodal.kernels.arrays import Stream
from bimodal.kernels.random import make_stream

_STRIP = 48  # rows that duel in one thread
_SUMMING_THREADS = 2**17
_MOST_ROUNDS, _NEAR_ENOUGH = 30, 0.995  # each round of raising the chances waits for the GPU


def next_seed(stream: Stream) -> np.uint64:
    """A seed for one launch. Moves the stream on."""
    stream[:] = make_stream(int(stream[0]))
    return np.uint64(make_stream(int(stream[0]), "launch")[0])


def draw(
    labels: Array, scores: Array, weights: Array | None, k: int, size: int, stream: Stream
) -> tuple[Array, Array]:
    n_rows, groups = len(labels), sort_rows(labels, k)
    sums = add_groups(scores[:, None], weights, groups, cupy.zeros((k, 1)), cupy.zeros((k, 5)))
    inertias, masses, counts = sums.get()[:, :3].T
    used, by_cluster = masses > 0, np.zeros(k)
    if not used.any():
        return cupy.empty(0, "i8"), cupy.empty(0)
    by_cluster[used] = 0.5 / masses.sum() + 0.5 / (used.sum() * masses[used])
    by_distance = float(1 / inertias.sum()) if inertias.sum() > 1e-300 else 0.0
    given = (labels, n_rows, weights, by_distance, to_gpu(by_cluster))
    launch("sampling.score_rows", n_rows, *given, scores)
    factor = _spread_excess(scores, size / (2.0 if by_distance else 1.0), size)
    picks = _duel(groups.order[: int(counts.sum())], scores, factor, stream)
    return picks, (scores[picks] * factor).clip(None, 1.0)


def _spread_excess(scores: Array, factor: float, size: int) -> float:
    """The factor at which the scores, capped at 1, add up to `size`."""
    n_threads = min(_SUMMING_THREADS, count_runs(len(scores), 1024) * 256)
    sums = cupy.empty((n_threads // 32, 2))
    for _ in range(_MOST_ROUNDS):
        launch("sampling.sum_chances", n_threads, scores, len(scores), factor, sums)
        n_capped, free = map(float, map(np.sum, sums.get().T))
        if free == 0 or n_capped + free >= _NEAR_ENOUGH * size:
            break
        factor *= (size - n_capped) / free
    return factor


def _duel(rows: Array, chances: Array, factor: float, stream: Stream) -> Array:
    """Neighbours in `rows` duel first, so a cluster whose rows stand together gets its share."""
    picked, by_row = cupy.zeros(len(chances), bool), 1
    while by_row or len(rows) > 1:
        n_strips = count_runs(len(rows), _STRIP)
        holders, held = cupy.empty(n_strips, "i4"), cupy.empty(n_strips)
        given = (rows, len(rows), _STRIP, chances, factor, by_row, next_seed(stream))
        launch("sampling.duel_rows", n_strips, *given, picked, holders, held)
        rows, chances, factor, by_row = holders, held, 1.0, 0
    return cupy.flatnonzero(picked)
