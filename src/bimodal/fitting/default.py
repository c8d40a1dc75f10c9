"""The default algorithm, as tasks: read, search, measure."""

from __future__ import annotations

import itertools

from bimodal.events import Planned
from bimodal.fitting.phases.exact_pass import announce, has_time_to_search_again, needs_pass
from bimodal.fitting.phases.first_read import estimated
from bimodal.fitting.phases.refinement import Refinement, refine
from bimodal.fitting.phases.search import polish_centers, search_coreset, strategy_for
from bimodal.fitting.phases.trial import read_first
from bimodal.fitting.run import Outcome, Run
from bimodal.search.lloyd import lowest
from bimodal.search.plan import plan_search

_FIRST_REPEAT = 100  # numbers the searches that use spare time, clear of those for missed rows


def fit_default(run: Run) -> None:
    """Reads the source once if a trial succeeds, else twice, and again if that is known to pay.

    Against the clock, it searches and measures again if the pass leaves much time.
    """
    settings, held = run.settings, read_first(run)
    census, width = held.census, run.source.n_features
    search = plan_search(census.n_kept, width, settings.k, run.budget.effort, held.n_rows)
    run.emit(Planned(run.seconds, "auto", *strategy_for(run, search)[:3]))
    start = settings.start_in(held.space)
    estimate = search_coreset(run, held, search, start)
    if start is not None:
        # Lanes search summaries, and can lose a little on a start that was very good.
        polished = polish_centers(run, held, start, search.tolerance, run.budget.end)
        estimate = lowest(estimate, polished)
    run.keep_estimate(estimated(run, held, estimate))
    if not needs_pass(run, held):
        return
    for attempt in itertools.count(_FIRST_REPEAT):
        refinement = Refinement(run, held, search, estimate, rival=start)
        if refine(run, [refinement], lambda results: announce(run, results[0])):
            run.keep_result(Outcome(refinement.best, True))
        if not has_time_to_search_again(run):
            return
        best = run.exact_result or estimate
        again = search_coreset(
            run, held, search, best.centers, attempt, lone_start=search.restarts_pay
        )
        estimate, start = lowest(again, estimate), None
        run.keep_estimate(estimated(run, held, estimate))
