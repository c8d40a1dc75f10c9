"""Making the best of a fit that a callback or Ctrl-C has stopped."""

from __future__ import annotations

import numpy as np

from bimodal.assignment.tally import Tally
from bimodal.coreset.coreset import Coreset, coreset_space
from bimodal.coreset.importance import WeightedRows
from bimodal.fitting.phases.first_read import check_census, extrapolate
from bimodal.fitting.run import Outcome, Run, Settings
from bimodal.kernels.arrays import Doubles
from bimodal.search.leg import run_leg
from bimodal.search.plan import Leg, make_plan
from bimodal.search.polish import Measured, on_sphere, polish, whole_counts
from bimodal.search.preparation import prepare_coreset

_SURE_GAIN = 0.01  # an estimate must be this much lower than a pass's result to take its place
_TIMED_PATIENCE = 2.0  # seconds
_QUICK_WORK, _LEAST_ROWS_PER_CENTER = 5e8, 8  # work is rows x centres x features


def model_at_hand(run: Run) -> Outcome | None:
    """The best result that needs no worker: the last one measured, or the incumbent shown."""
    outcome, shown = run.outcome, shown_outcome(run)
    if outcome is None or shown is None:
        return outcome or shown
    margin = _SURE_GAIN if outcome.exact and run.n_passes else 0.0
    gains = shown.measured.tally.inertia < (1 - margin) * outcome.measured.tally.inertia
    return shown if gains and run.centers is not None else outcome


def shown_outcome(run: Run) -> Outcome | None:
    """The last incumbent, with the figures that were announced for it."""
    if run.shown is None or run.first_read is None:
        return None
    (centers, event), (census, space) = run.shown, run.first_read
    shares, inertia = np.array(event.shares), event.inertia * space.unit * space.unit
    tally = Tally(
        offsets=np.zeros(centers.shape),
        weights=shares * census.weight * run.scale,
        counts=whole_counts(shares, round(census.n_usable * run.scale)),
        inertias=shares * inertia,
        margins=np.zeros(len(centers)),
        n_skipped=round(census.n_skipped * run.scale),
        worst=None,
    )
    return Outcome(
        Measured(on_sphere(centers) if space.spherical else centers, tally, space), False
    )


def best_so_far(run: Run, patience: float | None = None) -> Outcome | None:
    """The last pass's result, or else the coreset's, if that can be had in `patience` seconds.

    It reads nothing.
    """
    exact = (
        run.outcome is not None and run.outcome.exact
    )  # without a pass, the coreset has every row
    if run.outcome is not None and (run.centers is None or (exact and run.n_passes)):
        return model_at_hand(run)
    if run.coreset is None or (coreset := run.coreset()) is None:
        return run.outcome
    task = run.executor.submit(
        "finish", _finish_early, coreset, run.settings, run.centers, patience is not None
    )
    # Against the clock legs are abandoned, and one of them may still hold the task's thread.
    wait = _TIMED_PATIENCE if run.deadline is not None and run.outcome else None
    if not run.executor.wait_any([task], patience or wait):
        return model_at_hand(run)
    return Outcome(extrapolate(run, run.executor.gather([task])[0]), exact and not patience)


def _finish_early(
    coreset: Coreset, settings: Settings, centers: Doubles | None, hurry: bool
) -> Measured:
    k, seed = settings.k, settings.seed
    check_census(coreset.census, k, "the callback")
    space = coreset_space(coreset, settings.metric)
    if hurry:
        coreset = _fewer_rows(coreset, k)
    if centers is None:
        centers = settings.start_in(space)
    if centers is None:
        plan = make_plan(coreset.census.n_kept, coreset.parts[0].rows.shape[1], k, 0.01)
        prepared = prepare_coreset(coreset, space, plan, seed)
        centers = run_leg(prepared, k, Leg(0, 0, large_k=plan.large_k), None, None, (seed,)).centers
    return polish(coreset, space, centers, 0.1)


def _fewer_rows(coreset: Coreset, k: int) -> Coreset:
    """Every few rows of a coreset that would take too long to measure."""
    wanted = max(
        _QUICK_WORK / (k * (coreset.parts[0].rows.shape[1] + 8)), _LEAST_ROWS_PER_CENTER * k
    )
    if (step := int(coreset.census.n_kept / wanted)) < 2:
        return coreset
    parts = []
    for rows, weights, repeats in coreset.parts:
        few = rows[::step].copy()
        each = np.ones_like(few[:, 0], np.float64) if repeats is None else repeats[::step]
        own = None if weights is None else weights[::step].copy()
        parts.append(WeightedRows(few, own, each * (len(rows) / len(few))))
    census = coreset.census._replace(n_kept=sum(len(part.rows) for part in parts), n_draws=1)
    return coreset._replace(parts=parts, census=census)
