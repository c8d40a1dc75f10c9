"""The default algorithm, as tasks: read, search, measure."""

from __future__ import annotations

import warnings
from typing import NamedTuple

import numpy as np

from bimodal.kernels.arrays import Doubles
from bimodal.parallel.executor import Executor, Handle
from bimodal.parallel.passes import fold
from bimodal.search.ground import prepare_ground
from bimodal.search.leg import Incumbent, run_leg
from bimodal.search.nearest import Finder
from bimodal.search.plan import Plan, choose_pool_size, make_plan
from bimodal.search.polish import Measured, polish
from bimodal.search.pool import Census, Pool, Sampling, merge_pools, pool_space, sample_batch
from bimodal.search.rescue import add_worst, rescue_centers
from bimodal.search.space import Metric, Space
from bimodal.search.tally import apply_settled, merge_tallies, next_update, tally_pieces
from bimodal.sources.source import Source

_MAX_READS, _MAX_PASSES_IN_MEMORY = 3, 20


class Settings(NamedTuple):
    k: int
    effort: float
    max_passes: float | None
    metric: Metric
    seed: int
    init: Doubles | None  # in the input's units


def run_fit(executor: Executor, source: Source, settings: Settings) -> tuple[Measured, bool]:
    """The centres with their tally, and whether it is exact."""
    k, effort, max_passes, metric, seed, init = settings
    order = _choose_batches(source, max_passes, seed)
    if not order:
        _check_census(Census(), k)
    lengths = [source.batches[index].n_rows for index in order]
    n_rows = None if None in lengths else sum(length or 0 for length in lengths)
    size = choose_pool_size(k, source.n_features, source.itemsize, effort)
    sampling = Sampling(size, n_rows, len(order), metric, seed)
    small = source.in_memory and n_rows is not None and n_rows <= size
    pool = fold(
        executor, source, "sample", sample_batch, merge_pools, (sampling,), order, small=small
    ).handle
    census, space = executor.map("census", _describe, [(pool, metric)], small=True)[0]
    _check_census(census, k)
    plan = make_plan(census.n_kept, source.n_features, k, effort)
    start = None if init is None else space.enter(init)
    measured = _search(executor, pool, plan, settings, start, 0)
    if len(order) < len(source.batches):
        return measured, False
    if census.complete:
        return measured, True
    n_passes = _MAX_PASSES_IN_MEMORY if source.in_memory else _MAX_READS
    n_passes = n_passes if max_passes is None else min(n_passes, int(max_passes))
    worth = plan.tolerance if source.in_memory else plan.worth_a_read
    centers, far = measured.centers, 20 * measured.tally.inertia / census.n_usable
    for n_done in range(2, n_passes + 1):
        args = (Finder(centers), space, far)
        read = fold(executor, source, "measure", tally_pieces, merge_tallies, args)
        tally = executor.gather([read.handle])[0]
        measured, update = (
            Measured(centers, tally, space),
            next_update(centers, tally, space.spherical),
        )
        if n_done < n_passes and (start := rescue_centers(measured, plan.worth_a_read)) is not None:
            pool = executor.submit("rescue", add_worst, pool, tally.worst)
            centers = _search(executor, pool, plan, settings, start, n_done).centers
        elif update.settled:
            return Measured(update.centers, apply_settled(tally, update), space), True
        elif update.gains.sum() > worth * tally.inertia:
            centers = update.centers
        else:
            break
    return measured, n_passes > 1


def _search(
    executor: Executor,
    pool: Handle,
    plan: Plan,
    settings: Settings,
    start: Doubles | None,
    attempt: int,
) -> Measured:
    ground = executor.submit(
        "ground", prepare_ground, pool, settings.metric, plan, settings.seed, small=True
    )
    lanes: list[Incumbent] = []
    for number, leg in enumerate(plan.rounds):
        calls = []
        for lane in range(leg.n_lanes):
            own = lanes[lane].centers if lanes else start
            partner = (
                lanes[lane + 1 if lane == 0 else (number + lane) % lane].centers
                if len(lanes) > 1
                else None
            )
            calls.append(
                (ground, plan.k, leg, own, partner, (settings.seed, attempt, lane, number))
            )
        lanes = sorted(executor.map("leg", run_leg, calls), key=lambda found: found.inertia)
    call = (pool, settings.metric, lanes[0].centers, plan.tolerance)
    measured: Measured = executor.map("polish", polish, [call], small=True)[0]
    return measured


def _choose_batches(source: Source, max_passes: float | None, seed: int) -> list[int]:
    n_batches = len(source.batches)
    if max_passes is None or max_passes >= 1 or n_batches == 0:
        return list(range(n_batches))
    count = max(1, int(max_passes * n_batches))
    return sorted(np.random.default_rng(seed).permutation(n_batches)[:count].tolist())


def _describe(pool: Pool, metric: Metric) -> tuple[Census, Space]:
    return pool.census, pool_space(pool, metric) if pool.parts else Space()


def _check_census(census: Census, k: int) -> None:
    if census.n_usable < k:
        skipped = f" ({census.n_skipped:,} more are missing)" if census.n_skipped else ""
        raise ValueError(
            f"k={k} needs at least {k} rows, but there are {census.n_usable} usable rows{skipped}. "
            "Lower k or give more rows."
        )
    if census.weight == 0:
        raise ValueError("sample_weight is zero for all usable rows. Some weight must be positive.")
    if census.n_partial:
        warnings.warn(
            f"{census.n_partial:,} rows are partly missing and were skipped whole. "
            "Fill in or drop the features that are missing to keep them.",
            stacklevel=4,
        )
