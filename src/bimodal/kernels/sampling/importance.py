"""Importance sampling: scoring rows, and drawing them."""

from __future__ import annotations

import numpy as np

from bimodal.kernels.arrays import Counts, Doubles, Labels, Stream
from bimodal.kernels.jit import kernel
from bimodal.kernels.random import uniform

COPIES = 4  # partial sums of each cluster's weight, so that additions need not wait in turn
_UNIT = 2.0**52  # chances are scaled to whole numbers, whose running sum is faster


@kernel
def score_rows(
    labels: Labels, scores: Doubles, weights: Doubles, size: float, clusters: Doubles
) -> tuple[float, float]:
    """Turn squared distances to k rough centres into scores, in place.

    A row scores w (D / Σ wD + 0.5 / Σ w + 0.5 / (k W)). Returns the factor at which the scores,
    capped at 1, add up to about `size`, and that sum. Rows with a negative label score 0. Empty
    `weights` mean ones. `clusters` is (k, COPIES) zeros.
    """
    n_rows, inertia, mass, n_used = labels.shape[0], 0.0, 0.0, 0
    for row in range(n_rows):
        if labels[row] >= 0:
            weight = weights[row] if weights.size else 1.0
            clusters[np.uint32(labels[row]), np.uint64(row & (COPIES - 1))] += weight
            inertia += weight * scores[row]
    for cluster in range(clusters.shape[0]):
        for copy in range(1, COPIES):
            clusters[cluster, 0] += clusters[cluster, copy]
        mass += clusters[cluster, 0]
        n_used += clusters[cluster, 0] > 0
    for cluster in range(clusters.shape[0]):
        if clusters[cluster, 0] > 0:
            clusters[cluster, 0] = 0.5 / mass + 0.5 / (n_used * clusters[cluster, 0])
    by_distance = 1 / inertia if inertia > 1e-300 else 0.0
    for row in range(n_rows):
        score = 0.0
        if labels[row] >= 0:
            score = scores[row] * by_distance + clusters[np.uint32(labels[row]), 0]
        scores[row] = score * weights[row] if weights.size else score
    factor = size / (2.0 if by_distance else 1.0)
    for attempt in range(30):
        n_capped = free = 0.0
        for row in range(n_rows):
            chance = scores[row] * factor
            n_capped += 1.0 if chance >= 1 else 0.0
            free += chance if chance < 1 else 0.0
        if free == 0 or n_capped + free >= 0.995 * size or attempt == 29:
            break
        factor *= (size - n_capped) / free
    return factor, n_capped + free


@kernel
def draw_rows(
    labels: Labels,
    scores: Doubles,
    factor: float,
    stream: Stream,
    marks: Counts,
    picks: Labels,
    chances: Doubles,
) -> int:
    """Pick each row with the chance min(score * factor, 1), and return how many picks were made.

    A cluster's chances are laid end to end, and one point falls at random in each unit of their
    length. So a cluster gets its share to within one row, and no period in the row order can alias.
    A row of chance 1 is picked exactly once; another twice only if it spans two units. `marks` is
    (2, k) scratch, and the outputs have room for k more than the chances add up to.
    """
    ways, offsets = marks[0], marks[1]  # to each cluster's next point, and of that within its unit
    for first in range(ways.shape[0]):
        ways[first] = offsets[first] = int(uniform(stream) * _UNIT)
    count = 0
    for row in range(labels.shape[0]):
        chance = scores[row] * factor
        if chance >= 1:
            picks[count], chances[count], count = row, 1.0, count + 1
        elif chance > 0:
            cluster = np.uint32(labels[row])
            left = ways[cluster] - int(chance * _UNIT)
            while left < 0:
                picks[count], chances[count], count = row, chance, count + 1
                offset = int(uniform(stream) * _UNIT)
                left += int(_UNIT) - offsets[cluster] + offset
                offsets[cluster] = offset
            ways[cluster] = left
    return count
