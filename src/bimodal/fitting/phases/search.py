"""The search of a coreset: its lanes and their ending, by count or by the clock."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from bimodal import clock
from bimodal.clock import Deadline
from bimodal.coreset.coreset import Coreset
from bimodal.events import PhaseStarted
from bimodal.execution.executor import Handle
from bimodal.fitting import budget
from bimodal.fitting.lanes import Lanes
from bimodal.fitting.phases.delegation import delegate
from bimodal.fitting.phases.exact_pass import (
    estimated,
    lowest,
    needs_pass,
)
from bimodal.fitting.phases.first_read import CoresetHandle
from bimodal.fitting.run import Run
from bimodal.fitting.strategies import Strategy, adapt_rounds, cut_leg
from bimodal.kernels.arrays import Doubles
from bimodal.rows.space import Space
from bimodal.search.leg import Incumbent, run_leg
from bimodal.search.plan import Leg, Plan
from bimodal.search.polish import Measured, polish, presume
from bimodal.search.preparation import PreparedCoreset, prepare_coreset

# A leg is cut at about half a second, counted in shakes x rows x centres x features, so that
# progress, checkpoints and Ctrl-C never wait long.
_MOST_WORK, _LEAST_SHAKES = 3e9, 100
_SMALL_WORK = 3e5
_SHORT_WORK = 1e9  # one worker ends such a search before a cluster has sent all of its rounds
_FIRST_LEG, _LONG_LEG = 5, 28  # shakes by cells


def search_coreset(
    run: Run,
    held: CoresetHandle,
    plan: Plan,
    strategy: Strategy,
    start: Doubles | None,
    attempt: int = 0,
    prepared: Handle = None,
    lone_start: bool = False,
) -> Measured:
    """The lanes' best centres, measured on the coreset. A `lone_start` is only one lane's."""
    rounds, small = adapt_rounds(plan.rounds, strategy), False
    if run.deadline is None:
        sizes = (*plan.summaries, held.census.n_kept)
        per_row = plan.k * (run.source.n_features + 8)
        if run.executor.client is not None and _rows_shaken(rounds, sizes) * per_row < _SHORT_WORK:
            return delegate(
                search_coreset, run, held, plan, strategy, start, attempt, prepared, lone_start
            )
        small = (rounds[0].n_shakes + 4) * sizes[-1] * per_row < _SMALL_WORK
        rounds = _shorten_legs(rounds, plan, sizes, per_row)
    prepared = prepared or run.executor.submit(
        "prepare", prepare_coreset, held.handle, held.space, plan, run.settings.seed, small=True
    )
    first = None if start is None else Incumbent(start, math.inf)
    shared = (prepared, plan.k, strategy.name == "inner", run.scale)
    lanes = Lanes(run, strategy, _leg, shared, first, attempt)
    lanes.lone_start, lanes.small = lone_start, small

    def finish(centers: Doubles) -> Measured:
        skips = needs_pass(run, held) and (plan.large_k or (plan.hasty and run.source.in_memory))
        if skips and (estimate := presume(lanes.best, held.census, held.space)):
            return estimate
        until = math.inf
        if plan.large_k and run.deadline is not None:  # iterations get only what the legs leave
            until = -math.inf if run.outcome is None else run.deadline
        return polish_until(run, held, centers, plan.tolerance, until)

    return search(run, held, lanes, rounds, finish)


def polish_until(
    run: Run, held: CoresetHandle, centers: Doubles, tolerance: float, until: float
) -> Measured:
    call = (held.handle, held.space, centers, tolerance, Deadline(until))
    measured: Measured = run.executor.map("polish", _polish, [call], small=True)[0]
    return measured


def _polish(
    coreset: Coreset, space: Space, centers: Doubles, tolerance: float, until: Deadline
) -> Measured:
    return polish(coreset, space, centers, tolerance, until.wall_time())


def _rows_of(leg: Leg, sizes: Sequence[int]) -> int:
    """Levels past the summaries, projected or not, have all of the coreset's rows."""
    return sizes[min(leg.level, len(sizes) - 1)]


def _rows_shaken(rounds: Sequence[Leg], sizes: Sequence[int]) -> int:
    return sum(
        (leg.n_shakes + leg.n_crosses + 4) * leg.n_lanes * _rows_of(leg, sizes) for leg in rounds
    )


def _shorten_legs(rounds: list[Leg], plan: Plan, sizes: Sequence[int], per_row: int) -> list[Leg]:
    """`sizes` are the levels' rows, and `per_row` is a shake's work on each before projection."""
    if plan.large_k and (n_shakes := rounds[0].n_shakes) > _LONG_LEG:
        # A short leg first, so that a fit which is stopped has good centres to show.
        halves = [rounds[0]._replace(n_shakes=n) for n in (_FIRST_LEG, n_shakes - _FIRST_LEG)]
        rounds = [*halves, *rounds[1:]]
    projected = plan.k * (plan.rank + 8) if plan.rank else per_row
    parts = []
    for leg in rounds:
        most = _MOST_WORK / _rows_of(leg, sizes)
        # Compiled shakes cannot be interrupted, as those by cells can.
        least = _LEAST_SHAKES if leg.large_k else min(max(most / projected, 10), _LEAST_SHAKES)
        parts += cut_leg(leg, int(max(least, most / per_row)))
    return parts


def search(
    run: Run,
    held: CoresetHandle,
    lanes: Lanes,
    rounds: Sequence[Leg],
    finish: Callable[[Doubles], Measured],
) -> Measured:
    """Run the rounds, and `finish` the best lane's centres by measuring them on the coreset.

    Against the clock, the rounds that shake repeat until just enough time is left for the others,
    for `finish` and, if one fits, for an exact pass.
    """
    if run.deadline is None:
        run.emit(PhaseStarted(run.seconds, "search", sum(leg.n_lanes for leg in rounds)))
        lanes.run_rounds(rounds)
        return finish(lanes.best.centers)

    run.emit(PhaseStarted(run.seconds, "search", None, run.settings.time_limit))
    n_stages = max((place + 1 for place, leg in enumerate(rounds) if leg.n_shakes), default=1)
    stages, closing = rounds[:n_stages], rounds[n_stages:]
    # A trial run of the ending gives a model to fall back on, and shows how long it takes.
    began = started = clock.now()
    least = 0.0
    if stages[0].large_k:
        halfway = (began + run.deadline) / 2
        lanes.run_rounds([stages[0]._replace(n_shakes=0, n_lanes=1)], until=halfway)
        least = run.worked_since(began)  # for a leg that is worth starting
    else:
        lanes.run_until(stages, began)
    best, reserve = None, None
    while True:
        began = clock.now()
        found = finish(lanes.close(closing).centers)
        best, ending = lowest(found, best or found), run.worked_since(began)
        if reserve is None:
            run.outcome = run.outcome or estimated(run, held, best)
            due = needs_pass(run, held)
            reserve = budget.reserve_for_passes(run, held.handle, best) if due else 0.0
        else:  # an ending from good centres is quicker, which may have left time for more
            stages = stages[-1:]
        deadline = min(budget.end_of_search(run, started, reserve + ending), run.deadline - ending)
        too_late = deadline - clock.now() < max(ending / 2, least)
        if too_late or run.settings.k == 1 or not best.tally.inertia:
            return best
        lanes.run_until(stages, deadline)


def _leg(
    prepared: PreparedCoreset,
    k: int,
    inner: bool,
    scale: float,
    leg: Leg,
    own: Any,
    partner: Any,
    seed: tuple[int, ...],
) -> Incumbent:
    start, other = own and own.centers, partner and partner.centers
    found = run_leg(prepared, k, leg, start, other, seed, inner)
    return found._replace(inertia=found.inertia * scale)
