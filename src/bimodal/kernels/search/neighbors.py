"""Bookkeeping on short lists of clusters, which in NumPy would take longer than a GPU's moves."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from bimodal.kernels.arrays import Counts, Labels
from bimodal.kernels.jit import kernel

Flags = NDArray[np.bool_]


@kernel
def list_others(found: Labels, numbers: Labels, nearest: Labels) -> None:
    """From neighbours found among the clusters `numbers` to each cluster's nearest others."""
    for place in range(found.shape[0]):
        for rank in range(1, found.shape[1]):
            # The first is the cluster itself, or a twin that then takes its place.
            other = found[place, 0] if found[place, rank] == place else found[place, rank]
            nearest[numbers[place], rank - 1] = numbers[other] if other >= 0 else -1


@kernel
def find_due(candidates: Labels, live: Flags, stale: Flags, due: Flags) -> None:
    """Strike out free candidates, and flag the clusters that are stale or have a stale one."""
    for cluster in range(candidates.shape[0]):
        for rank in range(candidates.shape[1]):
            other = candidates[cluster, rank]
            if other < 0 or not live[other]:
                candidates[cluster, rank] = -1
            elif live[cluster] and (stale[cluster] or stale[other]):
                due[cluster] = True


@kernel
def match_pairs(pairs: Counts, taken: Flags, chosen: Flags) -> None:
    """Choose the pairs in order, skipping any with a cluster already taken."""
    for place in range(pairs.shape[0]):
        one, other = pairs[place, 0], pairs[place, 1]
        if not (taken[one] or taken[other]):
            chosen[place] = taken[one] = taken[other] = True
