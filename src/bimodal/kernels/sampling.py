"""Importance sampling: scoring rows, and drawing them."""

from __future__ import annotations

import numpy as np

from bimodal.kernels.arrays import Doubles, Labels, Stream
from bimodal.kernels.jit import kernel
from bimodal.kernels.random import uniform


@kernel
def score_rows(
    labels: Labels, scores: Doubles, weights: Doubles, size: float, clusters: Doubles
) -> None:
    """Turn squared distances to rough centres, in `scores`, into chances that add up to `size`.

    A row scores w (D / Σ wD + 0.5 / Σ w + 0.5 / (k W)), capped at 1 with the excess spread over the
    rest. Rows with a negative label score 0. Empty `weights` mean ones. `clusters` is k zeros.
    """
    n_rows, inertia, mass, n_used = labels.shape[0], 0.0, 0.0, 0
    for row in range(n_rows):
        if labels[row] >= 0:
            weight = weights[row] if weights.size else 1.0
            clusters[np.uint64(labels[row])] += weight
            inertia += weight * scores[row]
    for cluster in range(clusters.shape[0]):
        mass += clusters[cluster]
        n_used += clusters[cluster] > 0
    for cluster in range(clusters.shape[0]):
        if clusters[cluster] > 0:
            clusters[cluster] = 0.5 / mass + 0.5 / (n_used * clusters[cluster])
    by_distance = 1 / inertia if inertia > 1e-300 else 0.0
    for row in range(n_rows):
        score = 0.0
        if labels[row] >= 0:
            score = scores[row] * by_distance + clusters[np.uint64(labels[row])]
        scores[row] = score * weights[row] if weights.size else score
    factor = size / (2.0 if by_distance else 1.0)
    for _ in range(30):
        n_capped = free = 0.0
        for row in range(n_rows):
            chance = scores[row] * factor
            n_capped += 1.0 if chance >= 1 else 0.0
            free += 0.0 if chance >= 1 else chance
        if free == 0 or n_capped + free >= 0.995 * size:
            break
        factor *= (size - n_capped) / free
    for row in range(n_rows):
        chance = scores[row] * factor
        scores[row] = 1.0 if chance > 1 else chance


@kernel
def draw_rows(
    labels: Labels, chances: Doubles, stream: Stream, marks: Doubles, picks: Labels
) -> int:
    """Pick each row with its chance, and return how many picks were made.

    A cluster's chances are laid end to end, and one point falls at random in each unit of their
    length. So a cluster gets its share to within one row, and no period in the row order can alias.
    A row of chance 1 is picked exactly once; another twice only if it spans two units. `marks` is
    (k, 2) scratch, and `picks` has room for k more than the chances add up to.
    """
    for first in range(marks.shape[0]):
        marks[first, 0] = marks[first, 1] = uniform(stream)  # the way to the next point; its offset
    count = 0
    for row in range(labels.shape[0]):
        chance = chances[row]
        if chance >= 1:
            picks[count], count = row, count + 1
        elif chance > 0:
            cluster = np.uint64(labels[row])
            left = marks[cluster, 0] - chance
            while left < 0:
                picks[count], count = row, count + 1
                offset = uniform(stream)
                left += 1 - marks[cluster, 1] + offset
                marks[cluster, 1] = offset
            marks[cluster, 0] = left
    return count
