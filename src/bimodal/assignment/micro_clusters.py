"""Summaries of many rows as fewer weighted cells.

A partition of the cells is a partition of their rows, and its inertia is theirs plus a constant. So
a search on a summary compares solutions without the noise of a random sample of the same size.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from bimodal.assignment.nearest import Finder
from bimodal.device import beside, to_host
from bimodal.kernels.arrays import Counts, Doubles, Floats, Labels, Sample, Stream
from bimodal.kernels.random import make_stream
from bimodal.kernels.rows.framing import frame_rows
from bimodal.kernels.sampling.micro_clusters import group_rows, split_groups, weigh_groups
from bimodal.rows.layout import (
    empty_sample,
    make_partition,
    make_sample,
    middle,
    row_ranges,
)
from bimodal.threads import thread_map


class Level(NamedTuple):
    """The coreset at one resolution."""

    sample: Sample
    residual: float  # the inertia that no search of it sees
    basis: Floats | None = None  # (d, rank): the orthonormal axes of its features, if projected


def summarize(level: Level, size: int, stream: Stream) -> Level:
    """About `size` cells: rows are grouped around rough centres, and each group is split."""
    rows = level.sample.rows
    (n_rows, width), weights = rows.shape, level.sample.weights[: len(rows)]
    finder = Finder(rough_centers(rows, weights, math.isqrt(size), stream, rows.dtype))
    n_groups = len(finder.centers)
    spans = row_ranges(n_rows, 5 + n_groups * (width + 4) / 30)
    labels = np.empty(n_rows, np.int32)

    def group(span: slice) -> Doubles:
        labels[span], distances, _ = finder.label(rows[span])
        weigh_groups(labels[span], distances, weights[span], totals := np.zeros((n_groups, 2)))
        return totals

    totals = np.sum(thread_map(group, spans), axis=0)
    order, starts = np.empty(n_rows, np.int32), np.zeros(n_groups + 2, np.int64)
    group_rows(labels, starts, order)
    firsts = np.zeros(n_groups + 1, np.int64)
    _share_out(totals, starts[1:-1] - starts[:-2], size).cumsum(out=firsts[1:])
    cells, masses = np.zeros((firsts[-1], width), rows.dtype), np.zeros(firsts[-1])

    def divide(task: int) -> float:
        low, high = n_groups * task // len(spans), n_groups * (task + 1) // len(spans) + 1
        own = make_stream(int(stream[0]), task)
        return _split(rows, weights, order, starts[low:high], firsts[low:high], own, cells, masses)

    residual = sum(thread_map(divide, range(len(spans))))
    used = masses > 0
    return Level(make_sample(cells[used], masses[used]), level.residual + residual, level.basis)


def rough_centers(
    rows: Floats, weights: Floats | None, k: int, stream: Stream, dtype: DTypeLike = np.float32
) -> Doubles:
    """Up to k centres from a few rows: k-means++ and one move to the means."""
    n_probed = max(min(max(12 * k, 256), len(rows) // 12), 4 * k)
    picks = (spread_evenly(n_probed) * len(rows)).astype(np.intp)
    probe = to_host(rows.take(beside(picks, rows), axis=0)).astype(np.float64, copy=False)
    origin, narrow = middle(probe), np.empty(probe.shape, dtype)
    scale, _ = frame_rows(probe, origin, False, narrow)
    given = np.ones(len(picks), dtype) if weights is None else weights[picks].astype(dtype)
    cells, masses = np.zeros((k, rows.shape[1]), dtype), np.zeros(k)
    order, starts = np.arange(len(picks), dtype=np.int32), np.array([0, len(picks)])
    _split(narrow, given, order, starts, np.array([0, k]), stream, cells, masses)
    centers: Doubles = origin + cells[masses > 0] / np.float64(scale)
    return centers


@functools.lru_cache(maxsize=16)
def spread_evenly(count: int) -> Doubles:
    """Steps of the golden ratio cover [0, 1) evenly and fall in with no period of the rows."""
    return np.arange(count, dtype=np.float64) * 0.6180339887498949 % 1


def _split(
    rows: Floats,
    weights: Floats,
    order: Labels,
    starts: Counts,
    firsts: Counts,
    stream: Stream,
    cells: Floats,
    masses: Doubles,
) -> float:
    width, dtype = rows.shape[1], rows.dtype
    longest = int((starts[1:] - starts[:-1]).max(initial=0))
    room = empty_sample(np.empty((longest, width), dtype))
    partition = make_partition(
        longest, int((firsts[1:] - firsts[:-1]).max(initial=0)), width, dtype
    )
    spare = np.zeros((2, width), dtype)
    return split_groups(
        rows, weights, order, starts, firsts, room, partition, spare, stream, cells, masses
    )


def _share_out(totals: Doubles, sizes: Counts, n_cells: int) -> Counts:
    """Cells for each group, from its weight and inertia."""
    # Inertia alone would let a few far rows take every cell and leave the bulk whole.
    weights, spread = np.sqrt(totals).T
    bulk = weights * np.sqrt(spread)
    need = bulk * (0.7 / (bulk.sum() or 1)) + spread * (0.3 / (spread.sum() or 1))
    need *= n_cells
    if (full := need >= sizes).any():  # what a small group cannot use goes to the others
        left = max(n_cells - sizes[full].sum(), 0)
        need = np.where(full, sizes, need * (left / (need[~full].sum() or 1)))
    shares: Counts = np.minimum(need + 1, sizes).astype(np.int64)
    return shares
