"""A leg: a bounded stretch of one lane's search, and a pure function of its arguments."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bimodal.kernels.arrays import Descent, Doubles
from bimodal.kernels.random import make_stream
from bimodal.kernels.shaking import Shaking
from bimodal.search.ground import Ground
from bimodal.search.local import search_sample
from bimodal.search.plan import Leg

_MOMENTUM = 0.9


class Incumbent(NamedTuple):
    centers: Doubles  # in the space's units
    inertia: float  # the pool's or a little above, in users' units; comparable within a round
    n_steps: int = 0
    accepted: tuple[int, ...] = ()  # shakes, for p = 1, 2, ...


def run_leg(
    ground: Ground,
    k: int,
    leg: Leg,
    start: Doubles | None,
    partner: Doubles | None,
    seed: tuple[int, ...],
) -> Incumbent:
    """Descend from `start` or from k-means++, recombine with `partner`, then shake."""
    stream, sample = make_stream(*seed, "leg"), ground.levels[leg.level].sample
    descent = Descent(300, leg.tolerance, _MOMENTUM, ground.space.spherical)
    centers = None if start is None else ground.enter(start)
    if partner is not None and leg.n_crosses:
        other = ground.enter(partner)
        best = search_sample(sample, centers, k, Shaking(0), descent, stream)
        for _ in range(leg.n_crosses):
            union = np.concatenate([best.centers, other])
            child = search_sample(sample, union, k, Shaking(0), descent, stream)
            best = child if child.inertia < best.inertia else best
        centers = best.centers
    found = search_sample(sample, centers, k, Shaking(leg.n_shakes), descent, stream)
    inertia = ground.report(found.inertia, leg.level)
    accepted = tuple(found.accepted[1:].tolist())
    return Incumbent(ground.leave(found.centers), inertia, leg.n_shakes, accepted)
