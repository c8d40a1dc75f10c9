"""How much work a fit does. It follows from shapes, k and effort, never from the machine."""

from __future__ import annotations

import math
from typing import NamedTuple

from bimodal.coreset.size import is_large_k

_TINY = 20_000  # rows x features x centres at which a leg costs less than starting it
_EFFORT_FOR_LANES = 0.3  # below this, waking a second thread costs more than it brings


class Leg(NamedTuple):
    """One lane's work in one round."""

    level: int  # which of the prepared coreset's samples it searches, from the coarsest
    n_shakes: int
    n_crosses: int = 0  # recombinations with another lane's centres, before the shakes
    tolerance: float = 1e-4  # the relative gain at which Lloyd stops
    n_lanes: int = 1  # how many of the lanes run it: the best so far
    large_k: bool = False  # whether it is the search for many centres
    until: float = math.inf  # the `time.time()` by which that search ends, with fewer shakes


class Plan(NamedTuple):
    k: int
    summaries: tuple[int, ...]  # cells in each summary of the coreset, from the coarsest
    rank: int  # features in the projection that lies between them and the coreset; 0 for none
    n_probed: int  # rows from which it is found
    rounds: tuple[Leg, ...]
    tolerance: float  # the relative gain that pays for a pass over rows in memory
    worth_a_read: float  # the relative gain that pays for reading the source again

    @property
    def large_k(self) -> bool:
        return self.rounds[0].large_k

    @property
    def hasty(self) -> bool:
        """Whether measuring the coreset would take a good share of the fit's time."""
        return self.rounds[0].n_lanes == 1 and self.k > 1


def worth_a_read(effort: float) -> float:
    return 2e-3 / effort


def _plan_large_k(k: int, n_features: int, effort: float) -> Plan:
    # Narrow rows, and fewer centres, make a shake cheaper and leave more to gain from another.
    at_default = min(max(80 * (k * n_features) ** -0.25, 4), 20)
    leg = Leg(0, int(at_default * effort**0.7 + 0.4), tolerance=5e-4 / effort**0.7, large_k=True)
    # A pass costs as much as many steps of the search, in memory too.
    return Plan(k, (), 0, 0, (leg,), worth_a_read(effort), worth_a_read(effort))


def make_plan(n_rows: int, n_features: int, k: int, effort: float, n_read: int = 0) -> Plan:
    """The search for a coreset of this shape, drawn from `n_read` rows."""
    if is_large_k(k):
        return _plan_large_k(k, n_features, effort)
    rank = 8 * ((k + 22) // 8)  # k centres span fewer than k features; the rest is room to move
    coarse = max(int((200 + 40 * k) * effort**0.2), 8 * k)
    sizes = (coarse, 4 * coarse) if effort >= _EFFORT_FOR_LANES else (coarse,)
    # Costs in sweeps of one centre over the coreset; a fixed half millisecond comes on top.
    search = (k + 3) * (10 + 5 * _count_shakes(k, n_features, effort)) if k > 1 else 0
    fixed = 1.2e7 / (n_rows * (n_features + 4))
    n_probed = max(int(1500 * effort**0.3), 8 * rank)
    projecting = rank * (2 + 6 * min(n_probed / n_rows, 1))
    if 3 * rank > n_features or n_rows <= 8 * rank or search < projecting + fixed:
        rank = 0
    summaries = tuple(size for size in sizes if 2 * size <= n_rows and search > 100 + fixed)
    shapes = [(size, rank or n_features) for size in summaries]
    shapes += [(n_rows, width) for width in (rank, n_features) if width]
    # Beside a long read, more shakes cost next to nothing.
    boost = min(max(n_read * n_features / 1e8, 1), 4)
    boost *= min(max(coarse / shapes[0][0], 1), 6) ** 0.5  # few rows make a shake cheap
    n_shakes = boost * _count_shakes(k, shapes[0][1], effort)
    n_values = max(n_rows, n_read) * (n_features + 4)
    n_shakes = min(n_shakes, _most_shakes(shapes[0], n_values, k, effort))
    rounds = _plan_rounds(shapes, n_shakes, k, effort)
    return Plan(
        k, summaries, rank, n_probed, rounds, 5 * rounds[-1].tolerance, worth_a_read(effort)
    )


def _count_shakes(k: int, n_features: int, effort: float) -> float:
    """Fewer on wide rows, where each costs more."""
    return float(9 * (k + 2) * effort**0.85 * min(6 / n_features, 1) ** 0.5) if k > 1 else 0.0


def _most_shakes(shape: tuple[int, int], n_values: int, k: int, effort: float) -> float:
    """At effort 0.1, all shakes together cost less than one run of Lloyd on every row."""
    cost = (shape[0] + 3 * k) * (shape[1] + 4)  # merging compares every pair of centres
    return float(max((10 * effort) ** 0.85, (10 * effort) ** 1.4) * (2.5 * n_values + 2e5) / cost)


def _plan_rounds(
    shapes: list[tuple[int, int]], n_planned: float, k: int, effort: float
) -> tuple[Leg, ...]:
    """Most shakes go to the coarsest level, and each finer one gets those that it can afford."""
    n_lanes = 1 if effort < _EFFORT_FOR_LANES or k == 1 else 4 if effort < 5 else 8
    if shapes[-1][0] * (shapes[-1][1] + 4) * k < _TINY and effort < 5:
        n_lanes = min(n_lanes, 2)
    share = max(int(n_planned / n_lanes), int(k > 1))
    top, tolerance = len(shapes) - 1, 4e-5 / effort**0.6
    if n_lanes == 1:
        rounds = [Leg(0, share, 0, 3e-4)]
    else:
        n_meetings = 1 if effort < 5 else 3
        rounds = [Leg(0, share // 2, 0, 3e-4, n_lanes)]
        rounds += [Leg(0, share // (4 * n_meetings), 3, 2e-4, n_lanes)] * n_meetings
        costs = [rows * (width + 4) for rows, width in shapes]
        for level in range(min(1, top), top + 1):
            n_shakes = int(share * costs[0] / costs[level] / (2 if level == 1 else 5))
            if level <= 1 or n_shakes >= 4:
                rounds.append(Leg(level, n_shakes, 2, min(1e-4, 3 * tolerance), n_lanes))
    if rounds[-1].level == top and rounds[-1].tolerance <= tolerance:
        return tuple(rounds)
    # A projection is the cheaper place for the last descent's first steps.
    projected = shapes[top - 1][1] < shapes[top][1]
    closing = [top - 1, top] if projected and rounds[-1].level < top - 1 else [top]
    return (*rounds, *(Leg(level, 0, 0, tolerance, min(n_lanes, 2)) for level in closing))
