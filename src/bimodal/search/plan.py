"""How much work a fit does. Everything follows from shapes, k and effort, never from the machine."""

from __future__ import annotations

from typing import NamedTuple

_POOL_BYTES = 2**26
_CELLS_POOL_BYTES = 2**28
_LEAST_ROWS_PER_CENTER = 24


class Leg(NamedTuple):
    """One lane's work in one round."""

    level: int  # which of the ground's samples it searches, from the coarsest
    n_shakes: int
    n_crosses: int = 0  # recombinations with another lane's centres, before the shakes
    tolerance: float = 1e-4  # the relative gain at which Lloyd stops
    n_lanes: int = 1  # how many of the lanes run it: the best so far
    by_cells: bool = False  # whether it is the search for many centres


class Plan(NamedTuple):
    k: int
    summaries: tuple[int, ...]  # cells in each summary of the pool, from the coarsest
    rank: int  # features in the projection that lies between them and the pool; 0 for none
    n_probed: int  # rows from which it is found
    rounds: tuple[Leg, ...]
    tolerance: float  # the relative gain that pays for a pass over rows in memory
    worth_a_read: float  # the relative gain that pays for reading the source again

    @property
    def by_cells(self) -> bool:
        return self.rounds[0].by_cells


def suits_cells(k: int) -> bool:
    """Whether to move many centres at once, each row seeing only its centre's neighbours."""
    return k > 80


def pool_capacity(n_features: int, itemsize: int) -> int:
    """The most rows that fit in the pool's memory."""
    return _POOL_BYTES // (n_features * itemsize + 16)


def choose_pool_size(k: int, n_features: int, itemsize: int, effort: float) -> int:
    if suits_cells(k):
        most = _CELLS_POOL_BYTES / (n_features * itemsize)
        wanted = min(max(256 * k, 100_000) * effort**0.25, most)
        return int(max(wanted, _LEAST_ROWS_PER_CENTER * k))
    wanted = (40_000 + 2000 * k) * effort**0.5
    return int(
        max(
            min(wanted, pool_capacity(n_features, itemsize)),
            _LEAST_ROWS_PER_CENTER * k,
            2048,
        )
    )


P = dict(
    pm=4,
    af=0.5,
    r0=1,
    f0=2,
    lee=0.1,
    sp=0.005,
    mom=0.9,
    c0=300,
    c1=25,
    fine=5,
    sh=8,
    t0=2e-4,
    t1=1e-4,
    tf=4e-5,
    x0=3,
    x1=2,
    f1=12,
    lanes=4,
    fin=2,
    dw=0.5,
    rank=1.0,
    probe=1500,
)


def _plan_cells(k: int, n_features: int, effort: float) -> Plan:
    # Narrow rows, and fewer centres, make a shake cheaper and leave more to gain from another.
    at_default = min(max(80 * (k * n_features) ** -0.25, 4), 20)
    leg = Leg(0, int(at_default * effort**0.7 + 0.4), tolerance=5e-4 / effort**0.7, by_cells=True)
    # A pass costs as much as many steps of the search, in memory too.
    return Plan(k, (), 0, 0, (leg,), 2e-3 / effort, 2e-3 / effort)


def make_plan(n_rows: int, n_features: int, k: int, effort: float) -> Plan:
    """The search for a pool of this shape."""
    if suits_cells(k):
        return _plan_cells(k, n_features, effort)
    rank = 8 * int((P["rank"] * k + 22) / 8)
    rank = rank if 3 * rank <= n_features and n_rows > 8 * rank else 0
    width = rank or n_features
    coarse = max(int((P["c0"] + P["c1"] * k) * effort**0.2), 8 * k)
    sizes = (coarse, int(P["fine"] * coarse)) if effort >= 0.3 else (coarse,)
    summaries = tuple(size for size in sizes if 2 * size <= n_rows)
    top = len(summaries) + bool(rank)
    n_shakes = (
        int(P["sh"] * min(k + 2, 50) * effort**0.85 * min(1.0, (6 / width) ** P["dw"]))
        if k > 1
        else 0
    )
    n_lanes = 1 if effort < 0.3 or k == 1 else P["lanes"] if effort < 5 else 8
    share = n_shakes // n_lanes
    tolerance = P["tf"] / effort
    rounds = [Leg(0, share // P["f0"] if n_lanes > 1 else share, 0, P["t0"], n_lanes)]
    if n_lanes > 1:
        rounds += [Leg(0, share // 4 // P["r0"], P["x0"], P["t0"], n_lanes)] * P["r0"]
        rounds.append(Leg(min(1, top), share // P["f1"], P["x1"], P["t1"], n_lanes))
    if rank and (n_lanes == 1 or len(summaries) > 1):
        rounds.append(Leg(top - 1, 0, 0, tolerance, min(n_lanes, 2)))
    rounds.append(Leg(top, 0, 0, tolerance, min(n_lanes, P["fin"])))
    n_probed = max(int(P["probe"] * effort**0.3), 8 * rank)
    return Plan(k, summaries, rank, n_probed, tuple(rounds), 5 * tolerance, 2e-3 / effort)
