"""The search of one region, and what more centres would gain there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bimodal.clock import NEVER
from bimodal.coreset.coreset import Census, Coreset
from bimodal.coreset.weighted_rows import WeightedRows
from bimodal.kernels.arrays import Doubles
from bimodal.rows.buffers import read_only
from bimodal.rows.space import Space
from bimodal.search.large_k.local_search import LocalSearch
from bimodal.search.large_k.search import LargeKSearch
from bimodal.search.leg import Leg
from bimodal.search.preparation import PreparedCoreset
from bimodal.search.regions.parcels import Parcel

_SPLIT_STEPS = 2


class Searched(NamedTuple):
    """One region's centres or those of all, in the space's units."""

    centers: Doubles
    masses: Doubles
    gains: Doubles  # what splitting each cluster would save
    inertia: float  # of the coreset's rows, in the units that users see
    n_shakes: int = 0
    n_accepted: int = 0


def search_region(
    parcels: Sequence[Parcel | None],
    space: Space,
    start: Doubles,
    k: int,
    leg: Leg,
    seed: tuple[int, ...],
) -> Searched:
    """k centres for the parcels' rows, from a start that may have more or fewer."""
    blocks = [WeightedRows(each.rows, each.masses) for each in parcels if each is not None]
    if not blocks:
        return Searched(np.resize(start, (k, start.shape[1])), np.zeros(k), np.zeros(k), 0.0)
    search = LargeKSearch.plan(sum(len(rows) for rows, _, _ in blocks), start.shape[1], k, 1.0, 0)
    prepared = search.prepare(Coreset(blocks, Census(), None), space, 0)
    found = search.run_leg(prepared, leg, start, None, seed)
    masses = np.array(found.shares) * sum(
        float(parcel.masses.sum()) for parcel in parcels if parcel
    )
    gains = _splitting_gains(prepared, found.centers, seed)
    return Searched(found.centers, masses, gains, found.inertia, found.n_steps, sum(found.accepted))


def _splitting_gains(prepared: PreparedCoreset, centers: Doubles, seed: tuple[int, ...]) -> Doubles:
    (level,), k, random = prepared.levels, len(centers), np.random.default_rng(seed)
    rows, weights = read_only(level.packed.rows), read_only(level.packed.weights)
    search = LocalSearch(rows, weights, prepared.space.spherical, random, NEVER)
    before = search.assign(prepared.enter(centers, level), 2 * k)
    parents = np.flatnonzero((before.sizes > 1) & (before.partition.inertias > 0))
    gains = np.zeros(2 * k)
    if len(parents):
        after = before.split(np.bincount(parents, minlength=2 * k), _SPLIT_STEPS, random)
        children = np.flatnonzero(~before.live)[: len(parents)]
        gains[parents] = (before.inertias - after.inertias)[parents] - after.inertias[children]
    return gains[:k] * (prepared.mass / prepared.scale / prepared.scale)


def join_searched(regions: Sequence[Searched]) -> Searched:
    centers, masses, gains, inertias, n_shakes, n_accepted = zip(*regions, strict=True)
    arrays = np.concatenate(centers), np.concatenate(masses), np.concatenate(gains)
    return Searched(*arrays, sum(inertias), sum(n_shakes), sum(n_accepted))
