"""The default algorithm, as tasks: read, search, measure."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Generator

from bimodal.assignment.tally import Tally
from bimodal.events import Planned
from bimodal.fitting import budget
from bimodal.fitting.phases.exact_pass import (
    Candidate,
    announce,
    estimated,
    lowest,
    measure,
    needs_pass,
    refine,
)
from bimodal.fitting.phases.first_read import CoresetHandle, read_coreset
from bimodal.fitting.phases.search import polish_until, search_coreset
from bimodal.fitting.run import Outcome, Run
from bimodal.fitting.strategies import Strategy, choose_strategy
from bimodal.kernels.arrays import Doubles
from bimodal.search.plan import Plan, make_plan
from bimodal.search.polish import Measured
from bimodal.search.rescue import add_worst

_FIRST_REPEAT = 100  # numbers the searches that use spare time, clear of those for missed rows


def fit_default(run: Run) -> Outcome:
    """Reads the source twice, or a third time if that is known to pay.

    Against the clock, it searches and measures again if the pass leaves much time.
    """
    settings, held = run.settings, read_coreset(run)
    census, width = held.census, run.source.n_features
    plan = make_plan(census.n_kept, width, settings.k, settings.effort, census.n_usable)
    strategy = choose_strategy(settings.strategy, settings.n_lanes, plan.rounds[0].n_lanes)
    run.emit(Planned(run.seconds, "auto", *strategy[:3]))
    start = settings.start_in(held.space)
    estimate = search_coreset(run, held, plan, strategy, start)
    if start is not None:
        # Lanes search summaries, and can lose a little on a start that was very good.
        until = math.inf if run.deadline is None else run.deadline
        estimate = lowest(estimate, polish_until(run, held, start, plan.tolerance, until))
    search_again = rescuer(run, held, plan, strategy)
    others = [] if start is None else [Candidate(start)]
    run.outcome = estimated(run, held, estimate)
    for attempt in itertools.count(_FIRST_REPEAT):
        if not needs_pass(run, held):
            break
        _measure(run, held, refine(run, estimate, plan, search_again), others)
        if not budget.has_time_to_search_again(run):
            break
        # One lane goes on from the best centres. With few centres, fresh starts may beat it.
        best = run.outcome.measured.centers
        again = search_coreset(
            run, held, plan, strategy, best, attempt, lone_start=not plan.large_k
        )
        estimate, others = lowest(again, estimate), []
        if not run.outcome.exact:
            run.outcome = estimated(run, held, estimate)
    return run.outcome


def _measure(
    run: Run,
    held: CoresetHandle,
    steps: Generator[Candidate, Measured, Measured],
    others: list[Candidate],
) -> None:
    """Make the passes that `steps` asks for while there is time, and keep the best result."""

    def best_with(*found: Measured) -> Measured:
        return lowest(
            *found, *([run.outcome.measured] if run.outcome and run.outcome.exact else [])
        )

    candidates = [next(steps), *others]
    while budget.may_try_pass(run) and (found := measure(run, candidates, held.space)):
        announce(run, best_with(*found))
        try:
            candidates = [steps.send(lowest(*found))]
        except StopIteration as end:
            run.outcome = Outcome(best_with(end.value), True)
            return
    run.short_of_time = True


def rescuer(
    run: Run, held: CoresetHandle, plan: Plan, strategy: Strategy
) -> Callable[[Doubles, Tally, int], Doubles]:
    """What `refine` calls to search again, with the worst-fitted rows added to the coreset."""

    def search_again(start: Doubles, tally: Tally, attempt: int) -> Doubles:
        nonlocal held
        coreset = run.executor.submit("rescue", add_worst, held.handle, tally.worst)
        held = held._replace(handle=coreset)
        return search_coreset(run, held, plan, strategy, start, attempt).centers

    return search_again
