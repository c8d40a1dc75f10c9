"""The trial: a few batches that may stand for the rest, so that one whole read is enough.

Centres found on them are measured in a pass that also keeps a coreset of all rows. That coreset
then shows whether the few batches misled the search.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Sequence

import numpy as np

from bimodal.coreset.coreset import Coreset
from bimodal.coreset.resemblance import estimate_excess, merge_apart, sample_apart
from bimodal.fitting.phases.exact_pass import Candidate, plan_pass
from bimodal.fitting.phases.first_read import (
    CoresetHandle,
    check_census,
    checked_size,
    describe,
    plan_read,
    read_coreset,
    refill_if_starved,
    usual_size,
)
from bimodal.fitting.phases.given import take_coreset
from bimodal.fitting.phases.sizes import expects_refusal
from bimodal.fitting.phases.skipping import check_gaps
from bimodal.fitting.reading.reads import Job, Read
from bimodal.fitting.reading.scan import Scan, merge_scans, scan_batch
from bimodal.fitting.run import Run
from bimodal.kernels.arrays import Doubles
from bimodal.rows.space import Space
from bimodal.rows.sparse import LARGE_BYTES
from bimodal.search.choice import choose_search
from bimodal.search.filling import prepare_search
from bimodal.search.leg import Leg
from bimodal.search.lloyd import Measured, lowest
from bimodal.search.polish import polish
from bimodal.search.protocol import worth_a_read
from bimodal.sources.source import Source

# Of the batches: usually a twentieth, within these bounds, and more if they are short.
_USUAL_SHARE, _FEWEST, _MOST = 1 / 20, 3, 32
_MOST_SHARE = 1 / 8
# n rows leave the inertia about 2 k / n too high on others, and look that much too low themselves.
_NOISE_PER_CENTER = 4
# A trial that fails costs a search, and one that is passed up costs a read, so doubt favours it.
_MOST_EXCESS, _ALWAYS_TOO_MUCH = 3, 0.03  # times the gain worth a read, and as a share
_CHECK_EFFORT = 0.03  # of the fit's, for the search that looks for what the trial missed
_SECOND_START = 99  # numbers the search that follows a trial on too few features


class _OtherFeatures(Exception):
    """The whole read found a feature that the trial had left out. It holds that read's coreset."""


def fit_from_first_read(
    run: Run,
    fit: Callable[[CoresetHandle, int], None],
    suffices: Callable[[CoresetHandle], bool] | None = None,
) -> None:
    """Call ``fit(coreset, attempt)`` with a trial's coreset if promising, else a whole read's.

    If a trial is likely to be wasted, `suffices` first gets a whole read's, and may end the work.
    """
    if run.source.coreset is not None:
        return fit(take_coreset(run), 0)
    size = checked_size(run)
    resumes = run.checkpoint is not None and run.checkpoint.began_without_trial
    order = [] if resumes and suffices is None else _choose_trial(run, size)
    whole = None
    if order and suffices is not None and suffices(whole := read_coreset(run, size)):
        return None
    held = _read_trial(run, size, order) if order else None
    if held is None and whole is not None:
        held, handle = whole, whole.handle
        run.hold_coreset(lambda: (handle, 1.0))
    try:
        fit(held or read_coreset(run, size), 0)
    except _OtherFeatures as found:
        fit(found.args[0], _SECOND_START)


def _choose_trial(run: Run, size: int) -> list[int]:
    """The batches of a trial, or none if it cannot pay."""
    settings, source, budget = run.settings, run.source, run.budget
    # Standardised distances depend on all rows, and passes over memory are too cheap to save.
    if source.in_memory or settings.metric.standardize or not source.batches:
        return []
    # Checking a trial holds a dozen copies of the centres, which can far outweigh sparse rows.
    if source.sparse and 8 * settings.k * source.n_features > LARGE_BYTES:
        return []
    order = choose_batches(source, size, settings.seed)
    share = len(order) / len(source.batches)
    if len(order) < 2 or not budget.allows_trial(share) or not _reads_alone(source, order):
        return []
    promising = source.n_rows is None or _is_promising(run, size, share * source.n_rows, share)
    return order if promising else []


def _is_promising(run: Run, size: int, n_rows: float, share: float) -> bool:
    """Whether so many rows, this share of all, are enough for a trial."""
    (sampling,) = plan_read(run, size).args
    enough = min(size, _NOISE_PER_CENTER * run.settings.k / worth_a_read(run.budget.effort))
    return bool(n_rows >= enough and n_rows / share > sampling.slack * size)


def _read_trial(run: Run, size: int, order: list[int]) -> CoresetHandle | None:
    """The coreset of a few batches, if they resemble each other. Reads only those."""
    settings, source, budget = run.settings, run.source, run.budget
    (sampling,), share = plan_read(run, size).args, len(order) / len(source.batches)
    n_rows = source.n_rows and source.n_rows // len(source.batches)
    each = sampling._replace(size=-(-size // len(order)), n_rows=n_rows, n_batches=1)
    job = Job("trial", sample_apart, merge_apart, (each,), order)
    read = Read(run, "read", job, resumable=True)
    budget.charge_trial(share)
    run.hold_coreset(read.result)
    read.complete()
    held = describe(run, read.result()[0], whole=False)
    census = held.census
    promising = _is_promising(run, size, census.n_usable, share)
    if not (promising and census.weight and held.space.unit == 1):
        return None
    scale = run.scale_of(census.n_usable + census.n_skipped)
    if expects_refusal(run, census, scale):  # a whole read settles that before any search
        return None
    excess = run.call("compare", estimate_excess, held.handle, held.space, settings.seed)
    if not excess <= min(_MOST_EXCESS * worth_a_read(budget.effort), _ALWAYS_TOO_MUCH):
        return None
    run.note_first_read(census, held.space, scale)
    return held._replace(trial_scale=run.scale)


def choose_batches(source: Source, size: int, seed: int) -> list[int]:
    """One from each of several equal stretches, so that sorted rows cannot look alike by chance."""
    n_batches = len(source.batches)
    count = min(max(int(n_batches * _USUAL_SHARE), _FEWEST), _MOST)
    if source.n_rows:
        count = max(count, math.ceil(n_batches * size / source.n_rows))
    edges = np.linspace(0, n_batches, min(count, int(n_batches * _MOST_SHARE)) + 1).astype(int)
    return [*map(int, np.random.default_rng(seed).integers(edges[:-1], edges[1:]))]


def _reads_alone(source: Source, order: Sequence[int]) -> bool:
    """Whether these batches can be had without reading most others, unlike a shuffle's."""
    if not source.graph:
        return True
    from bimodal.execution.graph import first_tasks

    needed = first_tasks(source, [key for index in order for key in source.batches[index].keys])
    every = first_tasks(source, [key for batch in source.batches for key in batch.keys])
    return len(needed) <= 2 * _MOST_SHARE * len(every)


def measure_and_sample(
    run: Run, candidates: Sequence[Candidate], space: Space
) -> tuple[list[Measured], CoresetHandle]:
    """Read the source once: an exact pass that also gives the coreset of all rows."""
    first_read = plan_read(run, usual_size(run))
    plan = plan_pass(run, candidates, space)._replace(sampling=first_read.args[0])
    fan_in = min(plan.fan_in, first_read.fan_in)
    digest = hashlib.sha256(np.concatenate([each.centers for each in candidates]).data).hexdigest()
    job = Job("measure", scan_batch, merge_scans, (plan,), None, fan_in, (plan.sampling, digest))
    read = Read(run, "pass", job, resumable=True)
    read.complete()
    scan = read.result()[0]
    coreset = run.executor.submit("coreset", getattr, scan, "coreset", small=True)
    run.hold_coreset(lambda: (coreset, 1.0))
    held = describe(run, coreset, whole=True)
    check_gaps(held.census, held.gaps, run.settings.metric, run.source.features)
    if (
        held.gaps is not None
        and space.left_out is not None
        and (space.left_out > held.gaps.absent).any()
    ):
        check_census(held.census, run.settings.k)
        run.note_first_read(held.census, held.space, 1.0)
        raise _OtherFeatures(refill_if_starved(run, held, first_read))
    held = held._replace(space=space)
    run.note_first_read(held.census, space, 1.0)
    results = plan.results(run.call("tallies", _without_coreset, scan))
    return results, refill_if_starved(run, held, first_read)


def _without_coreset(scan: Scan) -> Scan:
    return scan._replace(coreset=None)


def find_better(run: Run, held: CoresetHandle, centers: Doubles) -> Doubles | None:
    """Centres that beat these on the coreset of all rows, by enough to be worth a read."""
    effort = run.budget.effort
    least = worth_a_read(effort) + _NOISE_PER_CENTER * len(centers) * held.noise
    call = (held.handle, held.space, centers, effort * _CHECK_EFFORT, run.settings.seed)
    better, gain = run.call("check", _search_briefly, *call)
    return better if gain > least else None


def _search_briefly(
    coreset: Coreset, space: Space, centers: Doubles, effort: float, seed: int
) -> tuple[Doubles, float]:
    """The best centres near these, and the share of the inertia that they save."""
    search = choose_search(coreset.census, centers.shape[1], len(centers), effort)
    prepared, shaken = prepare_search(search, coreset, space, seed), centers
    for number, leg in enumerate(search.rounds):
        leg = Leg(leg.level, leg.n_shakes, tolerance=leg.tolerance)
        shaken = search.run_leg(prepared, leg, shaken, None, (seed, number)).centers
    # So brief a search works on a coarse summary, and can end above where it began.
    best = lowest(*(polish(coreset, space, each, search.tolerance) for each in (centers, shaken)))
    before = polish(coreset, space, centers, None).tally.inertia
    return best.centers, 1 - best.tally.inertia / before if before else 0.0
