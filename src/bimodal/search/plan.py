"""How much work a fit does. Everything follows from shapes, k and effort, never from the machine."""

from __future__ import annotations

from typing import NamedTuple

_POOL_BYTES = 2**26
_LEAST_ROWS_PER_CENTER = 24


class Leg(NamedTuple):
    """One lane's work in one round."""

    level: int  # which of the ground's samples it searches, from the coarsest
    n_shakes: int
    n_crosses: int = 0  # recombinations with another lane's centres, before the shakes
    tolerance: float = 1e-4  # the relative gain at which Lloyd stops
    n_lanes: int = 1  # how many of the lanes run it: the best so far


class Plan(NamedTuple):
    k: int
    summaries: tuple[int, ...]  # cells in each summary of the pool, from the coarsest
    rounds: tuple[Leg, ...]
    tolerance: float  # the relative gain that pays for a pass over rows in memory
    worth_a_read: float  # the relative gain that pays for reading the source again


def choose_pool_size(k: int, n_features: int, itemsize: int, effort: float) -> int:
    wanted = (60_000 + 3000 * k) * effort**0.5
    return int(
        max(
            min(wanted, _POOL_BYTES / (n_features * itemsize + 16)),
            _LEAST_ROWS_PER_CENTER * k,
            2048,
        )
    )


def make_plan(n_rows: int, n_features: int, k: int, effort: float) -> Plan:
    """The search for a pool of this shape."""
    coarse = int((300 + 30 * k) * effort**0.2)
    coarse = max(coarse, 8 * k)
    summaries = tuple(size for size in (coarse, 5 * coarse) if 2 * size <= n_rows)
    top = len(summaries)
    n_shakes = int(12 * min(k, 50) * effort * min(1.0, (16 / n_features) ** 0.5)) if k > 1 else 0
    n_lanes = 1 if n_shakes < 8 else 2 if n_shakes < 48 else 4 if effort < 5 else 8
    share = n_shakes // n_lanes
    tolerance = 2e-5 / effort
    rounds = [Leg(0, share // 2, 0, 1e-4, n_lanes)]
    if n_lanes > 1:
        rounds.append(Leg(0, share // 4, 3, 1e-4, n_lanes))
        rounds.append(Leg(min(1, top), share // 12, 2, 1e-4, n_lanes))
    rounds.append(Leg(top, 0, 0, tolerance, min(n_lanes, 2)))
    return Plan(k, summaries, tuple(rounds), 5 * tolerance, 2e-3 / effort)
