"""The `inner` strategy's search: one chain, with each Lloyd iteration divided among threads."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np

from bimodal.kernels.arrays import Floats, LloydState, PackedRows
from bimodal.kernels.jit import as_kernel, interpreted
from bimodal.kernels.search.lloyd import descend, reassign
from bimodal.kernels.search.shakes import improve
from bimodal.kernels.simd.vector import SLOTS
from bimodal.rows.cost import distance_cost
from bimodal.rows.packing import slice_packed
from bimodal.threads import thread_map

# Rows x centres x features. A smaller block is done before another thread could be woken for it.
_LEAST_WORK, _MOST_BLOCKS = 4e6, 16


def improve_on_threads(packed: PackedRows, k: int) -> Callable[..., float]:
    """`improve` for these rows. Python runs its loops, since a kernel cannot wake threads."""
    (n_rows, width), n_panels = packed.rows.shape, len(packed.panels)
    most = int(min(k * distance_cost(n_rows, width) / _LEAST_WORK, _MOST_BLOCKS, n_panels))
    if most < 2:
        return improve
    count = 1 << most.bit_length() - 1  # divides evenly among most numbers of threads
    edges = [SLOTS * (n_panels * block // count) for block in range(count + 1)]
    divided = partial(_reassign, [slice(*ends) for ends in itertools.pairwise(edges)])
    return interpreted(improve, reassign=divided, descend=interpreted(descend, reassign=divided))


def _reassign(
    spans: list[slice], packed: PackedRows, centers: Floats, partition: LloydState
) -> float:
    """Sums are added in the blocks' order, so the number of threads changes nothing."""
    labels, distances, sums, means, halves = partition
    changes = np.zeros((len(spans), *sums.shape))

    def assign(block: int) -> float:
        span = spans[block]
        own = LloydState(labels[span], distances[span], changes[block], means, halves.copy())
        return as_kernel(reassign)(slice_packed(packed, span), centers, own)

    inertia = sum(thread_map(assign, range(len(spans))))
    sums += changes.sum(axis=0)
    return inertia
