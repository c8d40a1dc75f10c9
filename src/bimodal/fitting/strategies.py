"""The parallel strategies: how many lanes there are, and where each one's next leg starts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from bimodal.config import ONE_LANE
from bimodal.search.leg import Leg, cut_leg

_LEAST_LANES = 4  # for a strategy that was asked for by name
_EXCHANGES = 4  # times that collective lanes meet in what would be one round


class Lane(NamedTuple):
    number: int
    level: int  # of its last leg. Inertias can be compared only within a level.
    found: Any  # that leg's result


class Strategy(NamedTuple):
    name: str
    n_lanes: int
    reason: str
    elastic: bool = False  # against the clock, add lanes until every thread has one


def choose_strategy(name: str, n_lanes: int | None, planned: int) -> Strategy:
    """`planned` is the number of lanes that the algorithm would like for this much work.

    >>> choose_strategy("auto", None, 4)[:2], choose_strategy("auto", 1, 4)[:2]
    (('hybrid', 4), ('sequential', 1))
    """
    if name in ONE_LANE:
        return Strategy(name, 1, "as asked")
    if name != "auto":
        return Strategy(name, n_lanes or max(planned, _LEAST_LANES), "as asked", not n_lanes)
    if (n_lanes or planned) > 1:
        reason = "lanes that search apart and then share reach the lowest inertia for the work"
        return Strategy("hybrid", n_lanes or planned, reason, not n_lanes)
    reason = "n_lanes is 1" if n_lanes else "there is too little work to share among lanes"
    return Strategy("sequential", 1, reason)


def by_regions(name: str) -> Strategy:
    """For a coreset that lies in parts."""
    if name == "sequential":
        return Strategy(name, 1, "as asked: one region of centres after another")
    return Strategy("inner", 1, "so many centres are searched by regions, which workers share")


def adapt_rounds(rounds: Sequence[Leg], strategy: Strategy) -> list[Leg]:
    """The same number of shakes, shared among the strategy's lanes."""
    planned = rounds[0].n_lanes
    recombines = strategy.name == "hybrid" and strategy.n_lanes > 1
    adapted = []
    for leg in rounds:
        n_lanes = strategy.n_lanes if leg.n_lanes == planned else min(leg.n_lanes, strategy.n_lanes)
        if n_lanes != leg.n_lanes:
            n_shakes = -(-leg.n_shakes * leg.n_lanes // n_lanes)
            leg = leg._replace(n_shakes=n_shakes, n_lanes=n_lanes)
        if not recombines:
            leg = leg._replace(n_crosses=0)
        if strategy.name == "collective":
            adapted += cut_leg(leg, -(-leg.n_shakes // _EXCHANGES))
        elif recombines and planned == 1:  # the plan has no round in which lanes meet
            first, *rest = cut_leg(leg, -(-leg.n_shakes // 2))
            adapted += [first, *(half._replace(n_crosses=1) for half in rest)]
        else:
            adapted.append(leg)
    return adapted


def pair_lanes(
    strategy: str, leg: Leg, rank: int, n_ranked: int, number: int, late: bool
) -> tuple[int, int | None]:
    """The ranks of the lane to start from and of the lane to recombine with. Rank 0 is the best.

    Hybrid lanes share by recombining where the leg says so, and else, once it is `late`, by
    starting from the best.
    """
    if leg.n_crosses and strategy == "hybrid" and n_ranked > 1:
        return rank, 1 if rank == 0 else (number + rank) % rank
    if leg.n_shakes and (strategy == "collective" or (strategy == "hybrid" and late)):
        return 0, None
    return rank, None
