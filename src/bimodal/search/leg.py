"""A leg: a bounded stretch of one lane's search, and a pure function of its arguments."""

from __future__ import annotations

import math
from typing import NamedTuple

from bimodal.kernels.arrays import Descent, Doubles
from bimodal.kernels.random import make_stream
from bimodal.kernels.search.shakes import Shaking
from bimodal.search.large_k.search import search_large_k
from bimodal.search.plan import Leg
from bimodal.search.preparation import PreparedCoreset
from bimodal.search.small_k.search import search_sample

_MOMENTUM = 0.9


class Incumbent(NamedTuple):
    centers: Doubles  # in the space's units
    inertia: float  # the coreset's or a little above, in users' units; comparable within a round
    n_steps: int = 0
    accepted: tuple[int, ...] = ()  # shakes, for p = 1, 2, ...
    shares: tuple[float, ...] = ()  # each centre's share of the weight


def run_leg(
    prepared: PreparedCoreset,
    k: int,
    leg: Leg,
    start: Doubles | None,
    partner: Doubles | None,
    seed: tuple[int, ...],
    inner: bool = False,
) -> Incumbent:
    """Descend from `start` or from k-means++, recombine with `partner`, then shake."""
    stream, level = make_stream(*seed, "leg"), prepared.levels[leg.level]
    spherical, sparsity = prepared.space.spherical, k / len(level.sample.rows)
    # Hartigan's moves gain in proportion to a row's share of its cluster.
    leeway = 0.1 * sparsity if sparsity > 0.005 and not spherical else 0.0
    descent = Descent(300, leg.tolerance, _MOMENTUM, spherical, leeway)
    centers = None if start is None else prepared.enter(start, level)
    other = None if partner is None or not leg.n_crosses else prepared.enter(partner, level)
    shaking = Shaking(leg.n_shakes, 0 if other is None else leg.n_crosses)
    given = (level.sample, centers, k, shaking, descent, stream, other)
    found = search_large_k(*given, leg.until) if leg.large_k else search_sample(*given, inner)
    return Incumbent(
        prepared.leave(found.centers, level),
        prepared.report(found.inertia, level),
        leg.n_shakes if leg.until == math.inf else found.n_shakes,
        tuple(found.accepted[1:].tolist()),
        tuple((found.weights / found.weights.sum()).tolist()),
    )
