"""A coreset that keeps its batches apart, and whether they resemble each other."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from bimodal.assignment.micro_clusters import rough_centers
from bimodal.assignment.nearest import Finder
from bimodal.assignment.tally import tally_blocks
from bimodal.coreset.coreset import (
    Coreset,
    Sampling,
    add_up,
    reconcile,
    sample_batch,
    sampling_noise,
)
from bimodal.coreset.importance import rough_view
from bimodal.coreset.weighted_rows import join
from bimodal.kernels.random import make_stream
from bimodal.rows.block import Block
from bimodal.rows.space import Space

_N_ROUGH = 16  # clusters in which the batches are compared
# Centres placed for shares that are off by a fraction e leave the inertia about 0.1 e² too high.
_SHARE_COST = 0.1


class Batches(NamedTuple):
    """Sums by batch and rough cluster."""

    weights: np.ndarray  # (batches, clusters)
    offsets: np.ndarray  # (batches, clusters, features)
    inertia: float


def sample_apart(blocks: Iterable[Block], index: int, sampling: Sampling) -> Coreset:
    """One batch's coreset, as a single block."""
    coreset = sample_batch(blocks, index, sampling)
    return coreset._replace(blocks=[join(coreset.blocks)] if coreset.blocks else [])


def merge_apart(coresets: Sequence[Coreset], node: int, sampling: Sampling) -> Coreset:
    blocks = [block for coreset in reconcile(coresets) for block in coreset.blocks]
    return add_up(coresets)._replace(blocks=blocks)


def estimate_excess(coreset: Coreset, space: Space, seed: int) -> float:
    """How far above the best a fit of these batches may end on others like them, as a share.

    It counts only what differences between batches cost, not the noise of a sample of rows.
    """
    if (n_batches := len(coreset.blocks)) < 2:
        return np.inf
    weights, offsets, inertia = _sum_by_batch(coreset, space, seed)
    of_clusters, of_batches = weights.sum(axis=0), weights.sum(axis=1, keepdims=True)
    expected = of_batches * (of_clusters / of_clusters.sum())
    in_shares = ((weights - expected) ** 2 / expected.clip(1e-300)).sum() / of_clusters.sum()
    between = _squares(offsets, weights) - _squares(offsets.sum(axis=0), of_clusters)
    in_means = between / inertia if inertia else 0.0
    by_chance = _N_ROUGH * (sampling_noise(coreset) + 1 / coreset.census.n_usable)
    return float((_SHARE_COST * in_shares + in_means) / (n_batches - 1) - by_chance)


def _sum_by_batch(coreset: Coreset, space: Space, seed: int) -> Batches:
    if coreset.census.is_sparse:  # sums by batch and cluster would be as wide as the rows
        blocks = [each._replace(rows=rough_view(space.enter(each.rows))) for each in coreset.blocks]
        coreset, space = coreset._replace(blocks=blocks), Space()
    rows = rough_view(space.enter(join(coreset.blocks).rows))
    finder = Finder(rough_centers(rows, None, _N_ROUGH, make_stream(seed, "resemblance")))
    tallies = [
        tally_blocks([Block(block.rows, block.masses)], 0, finder, space)
        for block in coreset.blocks
    ]
    return Batches(
        np.array([tally.weights for tally in tallies]),
        np.array([tally.offsets for tally in tallies]),
        sum(tally.inertia for tally in tallies),
    )


def _squares(offsets: np.ndarray, weights: np.ndarray) -> float:
    """The inertia that moving each group's centre to its mean would save."""
    means = offsets / np.where(weights > 0, weights, 1.0)[..., None]
    return float((means * offsets).sum())
