"""Pivotal sampling: given chances, spread evenly over each cluster, and no row drawn twice."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from bimodal.kernels.arrays import Counts, Doubles, Labels, Stream
from bimodal.kernels.jit import kernel
from bimodal.kernels.random import uniform


@kernel
def mark_rows(
    labels: Labels,
    chances: Doubles,
    stream: Stream,
    holders: Counts,
    stakes: Doubles,
    picked: NDArray[np.bool_],
) -> None:
    """Set `picked` for each row with its chance, which is at most 1.

    Each cluster has one undecided row, its holder, which pools its chance with the next row's. A
    fair duel gives one of them as much of the pool as a chance can be, and the other the rest.
    `holders` and `stakes` are k zeros, and `picked` is all False.
    """
    for row in range(labels.shape[0]):
        chance = chances[row]
        if chance >= 1:
            picked[row] = True
        elif chance > 0:
            cluster = np.uint32(labels[row])
            pool, luck = stakes[cluster] + chance, uniform(stream)
            if pool < 1:
                stakes[cluster] = pool
                if luck * pool < chance:
                    holders[cluster] = row
            else:
                stakes[cluster] = pool - 1
                if luck * (2 - pool) < 1 - chance:
                    picked[holders[cluster]] = True
                    holders[cluster] = row
                else:
                    picked[row] = True
    for last in range(holders.shape[0]):
        if uniform(stream) < stakes[last]:
            picked[holders[last]] = True
