"""The order in which a model lists its clusters."""

from __future__ import annotations

import numpy as np

from bimodal.assignment.nearest import Finder
from bimodal.assignment.tally import Tally
from bimodal.kernels.arrays import Counts, Doubles

_MOST_ROUNDS = 32  # centres that find no partner by then resemble none of those left


def order_by_weight(centers: Doubles, tally: Tally) -> Counts:
    """By falling weight, and ties by their coordinates."""
    if len({*tally.weights.tolist()}) == len(centers):
        return (-tally.weights).argsort()
    sizes = (-tally.weights, -tally.counts * (tally.weights == 0))
    # Sorting by every feature is slow for wide rows, so skip those that cannot break a tie.
    features = np.flatnonzero(centers.min(axis=0) < centers.max(axis=0))
    n_used = 1
    while True:
        keys = np.vstack([*sizes, centers[:, features[:n_used]].T])
        order = np.lexsort(keys[::-1])
        if n_used >= len(features) or (keys[:, order[1:]] != keys[:, order[:-1]]).any(axis=0).all():
            return order
        n_used *= 8


def order_like(centers: Doubles, earlier: Doubles) -> Counts:
    """The order that gives each centre the number of an earlier one, the nearest pairs first.

    Unlike the least total distance, this never renumbers clusters that stayed where they were
    for the sake of one that moved far.
    """
    order = np.empty(len(centers), np.int64)
    new = old = np.arange(len(centers))
    for _ in range(_MOST_ROUNDS):
        to_new = Finder(centers[new]).label(earlier[old]).labels
        to_old = Finder(earlier[old]).label(centers[new]).labels
        mutual = to_old[to_new] == np.arange(len(old))
        order[old[mutual]] = new[to_new[mutual]]
        new, old = np.delete(new, to_new[mutual]), old[~mutual]
        if not len(old):
            break
    order[old] = new
    return order
