"""The default algorithm, as tasks: read, search, measure."""

from __future__ import annotations

import math
from collections.abc import Callable

from bimodal.events import Planned
from bimodal.kernels.arrays import Doubles
from bimodal.parallel import timing
from bimodal.parallel.measuring import (
    Candidate,
    announce,
    estimated,
    lowest,
    measure,
    needs_pass,
    polish_centers,
    refine,
)
from bimodal.parallel.reading import Pooled, read_pool
from bimodal.parallel.run import Outcome, Run
from bimodal.parallel.searching import search_pool
from bimodal.parallel.strategies import Strategy, choose_strategy
from bimodal.search.plan import Plan, make_plan
from bimodal.search.rescue import add_worst
from bimodal.search.tally import Tally


def fit_default(run: Run) -> Outcome:
    """Reads the source twice, or a third time if that is known to pay."""
    settings, pooled = run.settings, read_pool(run)
    census, width = pooled.census, run.source.n_features
    plan = make_plan(census.n_kept, width, settings.k, settings.effort, census.n_usable)
    strategy = choose_strategy(settings.strategy, settings.n_lanes, plan.rounds[0].n_lanes)
    run.emit(Planned(run.seconds, "auto", *strategy[:3]))
    start = settings.start_in(pooled.space)
    estimate = search_pool(run, pooled, plan, strategy, start)
    if start is not None:
        # Lanes search summaries of the pool, and can lose a little on a start that was very good.
        until = run.deadline or math.inf
        polished = polish_centers(run, pooled, start, plan.tolerance, until)
        estimate = lowest(estimate, polished)
    run.outcome = estimated(run, pooled, estimate)
    if not needs_pass(run, pooled):
        return run.outcome

    steps = refine(run, estimate, plan, rescuer(run, pooled, plan, strategy))
    candidates = [next(steps), *([] if start is None else [Candidate(start)])]
    while timing.has_time_for(run, run.read_seconds):
        if (found := measure(run, candidates, pooled.space)) is None:
            break
        announce(run, lowest(*found, *([run.outcome.measured] if run.outcome.exact else [])))
        try:
            candidates = [steps.send(lowest(*found))]
        except StopIteration as end:
            return Outcome(end.value, True)
    run.short_of_time = True
    return run.outcome


def rescuer(
    run: Run, pooled: Pooled, plan: Plan, strategy: Strategy
) -> Callable[[Doubles, Tally, int], Doubles]:
    """What `refine` calls to search again, with the worst-fitted rows added to the pool."""

    def search_again(start: Doubles, tally: Tally, attempt: int) -> Doubles:
        nonlocal pooled
        pool = run.executor.submit("rescue", add_worst, pooled.handle, tally.worst)
        pooled = pooled._replace(handle=pool)
        return search_pool(run, pooled, plan, strategy, start, attempt).centers

    return search_again
