"""SOSK's kernels: nearest centres by the norm bound, and each cluster's extreme rows."""

from __future__ import annotations

import math

import numpy as np

from bimodal.kernels.arrays import Counts, Doubles, Floats, Labels
from bimodal.kernels.assignment.nearest import settle, squared_distance
from bimodal.kernels.jit import kernel


@kernel
def label_by_norm(
    rows: Floats,
    centers: Doubles,
    norms: Doubles,
    origin: Doubles,
    labels: Labels,
    distances: Doubles,
) -> int:
    """Label rows as `settle` does, skipping centres for which (‖x‖ - ‖c‖)² is already too large.

    `centers` are sorted by their `norms`, so the scan runs up and down from the row's own norm and
    ends at the first centre that the bound rules out. `origin` is one row of zeros. Returns the
    number of distances computed.
    """
    k, width = centers.shape
    n_computed = 0
    for row in range(rows.shape[0]):
        norm = math.sqrt(squared_distance(rows, row, origin, 0))
        label, best, unsure = 0, np.inf, not norm < np.inf
        start, span = 0, k
        while span > 1:
            half = span >> 1
            start += half if norms[np.uint64(start + half)] <= norm else 0
            span -= half
        slack, reach = (width + 4) * 2.0**-51 * norm, np.inf
        up, down = start + 1, start
        while not unsure and (up < k or down >= 0):
            for side in range(2):
                center = up if side else down
                if not 0 <= center < k:
                    continue
                if abs(norms[np.uint64(center)] - norm) > reach:
                    up, down = (k, down) if side else (up, -1)
                    continue
                up, down = (up + 1, down) if side else (up, down - 1)
                distance = squared_distance(rows, row, centers, center)
                n_computed += 1
                if distance <= best:
                    unsure |= distance == best
                    label, best = center, distance
                    reach = math.sqrt(best) * (1 + 1e-9) + slack
        if unsure:
            label, best, _ = settle(rows, row, centers)
        labels[row], distances[row] = label, best
    return n_computed


@kernel
def find_ends(
    weights: Doubles, labels: Labels, distances: Doubles, ends: Doubles, picks: Counts
) -> None:
    """Find each cluster's nearest and farthest row among those that have weight.

    `ends` is (k, 2): the least squared distance so far, and the greatest. `picks` is (k, 3): the
    rows that beat them are written to its first two columns, and its last counts all rows.
    """
    for row in range(labels.shape[0]):
        if labels[row] < 0 or (weights.size and weights[row] == 0):
            continue
        center, distance = np.uint64(labels[row]), distances[row]
        if distance < ends[center, 0]:
            ends[center, 0], picks[center, 0] = distance, row
        if distance >= ends[center, 1]:  # the last of equals, so that the two ends differ
            ends[center, 1], picks[center, 1] = distance, row
        picks[center, 2] += 1
