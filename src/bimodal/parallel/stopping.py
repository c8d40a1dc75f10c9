"""Making the best of a fit that a callback or Ctrl-C has stopped."""

from __future__ import annotations

from bimodal.kernels.arrays import Doubles
from bimodal.parallel.reading import check_census, extrapolate
from bimodal.parallel.run import Outcome, Run, Settings
from bimodal.search.ground import prepare_ground
from bimodal.search.leg import run_leg
from bimodal.search.plan import Leg, make_plan
from bimodal.search.polish import Measured, polish
from bimodal.search.pool import Pool, pool_space


def best_so_far(run: Run, patience: float | None = None) -> Outcome | None:
    """The last exact result, or else an estimate, if one can be had in `patience` seconds.

    It reads nothing.
    """
    if run.outcome is not None and (run.outcome.exact or run.centers is None):
        return run.outcome
    if run.pool is None or (pool := run.pool()) is None:
        return run.outcome
    task = run.executor.submit("finish", _finish_early, pool, run.settings, run.centers)
    if not run.executor.wait_any([task], patience):
        return run.outcome
    return Outcome(extrapolate(run, run.executor.gather([task])[0]), False)


def _finish_early(pool: Pool, settings: Settings, centers: Doubles | None) -> Measured:
    k, metric, seed = settings.k, settings.metric, settings.seed
    check_census(pool.census, k, "the callback")
    if centers is None:
        centers = settings.start_in(pool_space(pool, metric))
    if centers is None:
        plan = make_plan(pool.census.n_kept, pool.parts[0].rows.shape[1], k, 0.01)
        ground = prepare_ground(pool, metric, plan, seed)
        centers = run_leg(ground, k, Leg(0, 0), None, None, (seed,)).centers
    return polish(pool, metric, centers, 0.1)
