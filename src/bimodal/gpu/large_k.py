"""The kernels of the large-k search. search/large_k/moves.py says what each one does."""

from __future__ import annotations

from typing import TYPE_CHECKING

import cupy
import numpy as np
from numpy.typing import NDArray

from bimodal.device import to_gpu
from bimodal.gpu.launch import Array, count_runs, launch, team_size
from bimodal.gpu.nearest import GpuAssigner
from bimodal.gpu.pairs import own_distances, squared_distances
from bimodal.gpu.sums import add_groups, sort_rows
from bimodal.kernels.arrays import Counts, Doubles, Floats, Labels
from bimodal.kernels.search.large_k import EVEN_SHARE, MOST_GIVE, Grouping

if TYPE_CHECKING:
    from bimodal.search.large_k.moves import Partition

_MOST_PAIRS = 2**26  # distances between centres that are held at once


def reassign_cost(centers: Array, k: int) -> float:
    # The floor keeps the search on neighbours, since float16 cannot tell tight clusters apart.
    return max(64.0, k / 32)


def label(rows: Array, centers: Array) -> Array:
    return GpuAssigner(centers).label(rows)[0]


def distances_to_means(partition: Partition) -> Array:
    return own_distances(partition.rows, partition.grouping.labels, partition.means.astype("f8"))


def directions(means: Array) -> tuple[Array, Doubles]:
    lengths = cupy.sqrt((means * means).sum(axis=1)).clip(1e-15)
    return means / lengths[:, None], lengths.get().astype(np.float64)


def regroup(old: Partition, labels: Array) -> tuple[Partition, NDArray[np.bool_]]:
    rows, (k, width) = old.rows, old.means.shape
    groups, origins, table = sort_rows(labels, k), cupy.empty((k, width)), cupy.zeros((4, k + 1))
    launch("large_k.first_members", k * width, rows, width, *groups[1:], k, origins)
    sums = add_groups(rows, old.weights.astype("f8"), groups, origins, cupy.zeros((k, width + 4)))
    means = cupy.empty((k, width), rows.dtype)
    launch("large_k.finish_cells", 32 * k, means, k, width, origins, sums, groups.starts, table)
    launch("large_k.mark_changes", len(rows), old.grouping.labels, labels, len(rows), k, table)
    masses, inertias, starts, changed = table.get()
    grouping = Grouping(labels, groups.order, starts.astype(np.int64))
    new = old._replace(grouping=grouping, means=means, masses=masses[:k], inertias=inertias[:k])
    return new, changed[:k] > 0


def choose(
    old: Partition, clusters: Counts, centers: Array, candidates: Labels, give: Doubles
) -> Array:
    due = np.zeros(len(give), bool)
    due[clusters] = True
    labels, order, _ = old.grouping
    by_cluster = to_gpu(due), to_gpu(candidates)
    return _choose(old.rows, old.weights, order, labels, centers, *by_cluster, give, None)


def reassign(old: Partition, centers: Array, give: Doubles, stride: int) -> tuple[Array, float]:
    columns = old.rows, old.weights, old.grouping.labels
    rows, weights, own = (cupy.ascontiguousarray(column[::stride]) for column in columns)
    shares = (give * (old.masses.sum() / len(old.rows))).clip(0, MOST_GIVE)
    others = GpuAssigner(centers).others(
        rows, own, np.where(old.masses > 0, 1 / (1 + shares), np.nan)
    )
    labels, gains = old.grouping.labels.copy(), cupy.empty(len(rows))
    labels[::stride] = _choose(rows, weights, None, own, centers, None, others, give, gains)
    return labels, float(gains.sum())


def _choose(
    rows: Array,
    weights: Array,
    order: Array | None,
    labels: Array,
    centers: Array,
    due: Array | None,
    candidates: Array,
    give: Doubles,
    gains: Array | None,
) -> Array:
    size, chosen = team_size(count_runs(rows.shape[1], 2)), cupy.empty(len(rows), "i4")
    given = (rows, *rows.shape, size, weights, order, labels, centers, due, candidates)
    terms = (candidates.shape[1], to_gpu(give), MOST_GIVE)
    launch("large_k.choose_cells", len(rows) * size, *given, *terms, chosen, gains)
    return chosen


def draw(old: Partition, clusters: Counts, firsts: Counts, marks: Doubles) -> Array:
    rows, (labels, order, starts) = old.rows, old.grouping
    rates = np.zeros((len(old.masses), 2))
    rates[clusters] = np.c_[
        EVEN_SHARE / old.masses[clusters], (1 - EVEN_SHARE) / old.inertias[clusters]
    ]
    size, shares = team_size(rows.shape[1]), cupy.empty(len(rows))
    given = (rows, *rows.shape, size, old.weights, labels, old.means, to_gpu(rates))
    launch("large_k.share_rows", len(rows) * size, *given, shares)
    spans = np.stack([starts[clusters], starts[clusters + 1], firsts[:-1], firsts[1:]], axis=1)
    seeds = cupy.empty(len(marks), "i8")
    given = (shares, order, to_gpu(spans), len(clusters), to_gpu(marks))
    launch("large_k.find_marks", 32 * len(clusters), *given, seeds)
    return rows[seeds]


def neighbors(centers: Array, m: int) -> tuple[Labels, Floats]:
    k = len(centers)
    nearest, least = cupy.empty((k, m), "i4"), cupy.empty((k, m), centers.dtype)
    for start in range(0, k, step := count_runs(_MOST_PAIRS, k)):
        lines = squared_distances(centers[start : start + step], centers)
        outputs = nearest[start:], least[start:]
        launch("pairs.list_least", 32 * len(lines), lines, len(lines), k, m, *outputs)
    return nearest.get(), least.get()
