"""Lloyd and SOSK, as tasks: a seeding from one read, then one pass for each iteration."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from bimodal import clock
from bimodal.algorithms import SOSK, Lloyd
from bimodal.assignment.nearest import Finder
from bimodal.assignment.tally import apply_settled, next_update
from bimodal.coreset.size import coreset_capacity
from bimodal.events import NewIncumbent, PhaseStarted, Planned
from bimodal.fitting import budget
from bimodal.fitting.phases.exact_pass import announce, estimated, polish_centers
from bimodal.fitting.phases.first_read import CoresetHandle, read_coreset, read_reservoirs
from bimodal.fitting.run import Outcome, Run
from bimodal.kernels.arrays import Doubles
from bimodal.search.polish import Measured, on_sphere, revive
from bimodal.search.published.norm_bound import NormFinder, bound_pays
from bimodal.search.published.seeding import (
    choose_sample_size,
    count_preclusters,
    seed_from_sample,
    seed_greedily,
)
from bimodal.search.published.trimmed_lloyd import (
    Trimmed,
    merge_trimmed,
    tally_coreset,
    tally_trimmed,
)

_MOST_REVIVALS = 3  # passes beyond `max_iterations`, to give idle centres rows


def fit_by_passes(run: Run, algorithm: Lloyd | SOSK) -> Outcome:
    """Reads the source once to seed, and once for each iteration unless the coreset is all rows."""
    settings = run.settings
    sosk = algorithm if isinstance(algorithm, SOSK) and settings.init is None else None
    held = read_coreset(run, _rows_to_hold(run)) if sosk is None else _read_samples(run, sosk)
    run.emit(Planned(run.seconds, algorithm.name, "inner", 1, "each pass is shared out by blocks"))
    if (centers := settings.start_in(held.space)) is None:
        centers = run.recall("seeding")
    if centers is None:
        centers = _seed(run, held, sosk)
        run.remember("seeding", centers)
    run.centers = centers = on_sphere(centers) if held.space.spherical else centers

    lloyd = _Iterations(run, held, algorithm, centers)
    if held.census.complete and held.whole:
        lloyd.on_coreset(centers, exact=True)
        assert run.outcome is not None
        return run.outcome

    n_passes = math.inf if settings.max_passes is None else int(settings.max_passes) - 1
    n_passes = n_passes if held.whole else 0
    if n_passes < 2 or not budget.has_time_for(run, 3 * run.read_seconds):
        # No iteration could read every row, so the coreset stands in for them.
        reserve = run.read_seconds if n_passes > 0 and budget.may_try_pass(run) else 0.0
        centers = lloyd.on_coreset(centers, exact=False, reserve=reserve)
    # A cluster's coreset can be lost with its workers, so a stopped fit needs an estimate at hand.
    if n_passes < 1 or run.deadline is not None or run.executor.client is not None:
        estimate = polish_centers(run, held, centers, None)
        run.outcome = estimated(run, held, estimate)
    if n_passes >= 1:
        lloyd.on_source(centers, n_passes)
    if (
        run.outcome and not run.outcome.exact and run.gave_up
    ):  # the coreset gets the time that is left
        centers = lloyd.on_coreset(centers, exact=False)
        run.outcome = estimated(run, held, polish_centers(run, held, centers, None))
    assert run.outcome is not None
    return run.outcome


def _sample_size(run: Run, sosk: SOSK, n_rows: int | None) -> int:
    """The samples share the coreset's memory. Of an unknown number of rows, they take all of it."""
    k, capacity = run.settings.k, coreset_capacity(run.source.n_features, run.source.itemsize)
    most = max(capacity // sosk.n_samples, int(4 * sosk.alpha * k))
    wanted = most if n_rows is None else min(choose_sample_size(n_rows, k, sosk.alpha), most)
    return sosk.sample_size or wanted


def _rows_to_hold(run: Run) -> int:
    """All rows, if they fit in the coreset and another read would cost something. Else none."""
    source, n_rows = run.source, run.source.n_rows or 0
    free = source.in_memory and run.settings.max_passes is None
    return 0 if free or n_rows > coreset_capacity(source.n_features, source.itemsize) else n_rows


def _read_samples(run: Run, sosk: SOSK) -> CoresetHandle:
    size = _sample_size(run, sosk, run.source.n_rows)
    sizes = (max(size, _rows_to_hold(run)), *[size] * (sosk.n_samples - 1))
    return read_reservoirs(run, sizes, by_weight=True)


def _seed(run: Run, held: CoresetHandle, sosk: SOSK | None) -> Doubles:
    k, space, seed = run.settings.k, held.space, run.settings.seed
    run.emit(PhaseStarted(run.seconds, "search", 0))
    if sosk is None:
        found = run.executor.map("seed", seed_greedily, [(held.handle, space, k, seed)], True)
        return np.asarray(found[0])
    n_rows = held.census.n_usable
    size, count = _sample_size(run, sosk, n_rows), count_preclusters(n_rows, k, sosk.alpha)
    calls = [(held.handle, place, size, count, k, space, seed) for place in range(sosk.n_samples)]
    seedings: list[tuple[float, Doubles]] = []
    # Against the clock, samples go in waves, and another starts only while most time is left.
    wave = len(calls) if run.deadline is None else max(run.executor.n_threads, 1)
    began = clock.now()
    for first in range(0, len(calls), wave):
        if not first or budget.has_time_for(run, _time_to_keep(run, began)):
            seedings += run.executor.map(
                "precluster", seed_from_sample, calls[first : first + wave]
            )
    return min(seedings, key=lambda seeding: seeding[0])[1]


def _time_to_keep(run: Run, began: float) -> float:
    """The iterations get as long as the seeding has taken, and a pass."""
    return run.worked_since(began) + budget.reserve_ahead(run)


class _Iterations:
    """Lloyd's iterations, plain or trimmed, over the coreset's rows or the source's."""

    def __init__(
        self, run: Run, held: CoresetHandle, algorithm: Lloyd | SOSK, start: Doubles
    ) -> None:
        self._run, self._held, self._algorithm = run, held, algorithm
        self._trim, self._finder = isinstance(algorithm, SOSK), Finder
        call = (held.handle, start, held.space)
        if self._trim and run.executor.map("bound", bound_pays, [call], small=True)[0]:
            self._finder = NormFinder

    def on_coreset(self, centers: Doubles, exact: bool, reserve: float = 0.0) -> Doubles:
        """Stops with `reserve` seconds of a time limit left."""
        run, held = self._run, self._held

        def tally(finder: Finder) -> Trimmed:
            call = (held.handle, finder, held.space, self._trim)
            found: Trimmed = run.executor.map("iterate", tally_coreset, [call], small=True)[0]
            return found

        def report(measured: Measured) -> None:
            if exact:
                return announce(run, measured)
            run.centers, weights = measured.centers, measured.tally.weights
            inertia = held.space.report(measured.tally.inertia) * run.scale
            shares = weights / weights.sum()
            return run.emit(NewIncumbent(run.seconds, inertia, 0, tuple(shares.tolist())))

        until = budget.end_of_search(run, clock.now(), reserve)
        return self._iterate("pool", centers, tally, report, math.inf, until)

    def on_source(self, centers: Doubles, n_passes: float) -> None:
        run, space = self._run, self._held.space

        def tally(finder: Finder) -> Trimmed | None:
            args, deadline = (finder, space, self._trim), budget.end_of_pass(run)
            read = run.read(
                "pass", "iterate", tally_trimmed, merge_trimmed, args, deadline=deadline
            )
            return run.executor.gather([read.handle])[0] if read.complete else None

        if budget.may_try_pass(run):
            until = budget.end_of_pass(run) or math.inf
            self._iterate("source", centers, tally, partial(announce, run), n_passes, until)
        else:
            run.short_of_time = True

    def _iterate(
        self,
        name: str,
        centers: Doubles,
        tally: Callable[[Finder], Trimmed | None],
        report: Callable[[Measured], None],
        n_passes: float,
        until: float,
    ) -> Doubles:
        """Measure, report and move until a rule ends it. Returns the centres last measured."""
        run, space, algorithm = self._run, self._held.space, self._algorithm
        n_done, before, centers = run.recall(f"lloyd on {name}") or (0, math.inf, centers)
        while True:
            run.remember(f"lloyd on {name}", (n_done, before, centers))
            began = clock.now()
            if (found := tally(self._finder(centers))) is None:
                return centers
            inertia, idle = found.tally.inertia, found.tally.weights == 0
            report(Measured(centers, found.tally, space))
            update = next_update(centers, found.rest(), space.spherical)
            moved, more = update.centers, n_done < algorithm.max_iterations
            if idle.any() and n_done < algorithm.max_iterations + _MOST_REVIVALS:
                call = (self._held.handle, space, moved, idle)
                moved = run.executor.map("revive", revive, [call], small=True)[0]
            if np.array_equal(moved[idle], centers[idle]):
                if more and update.settled and not self._trim:
                    report(Measured(moved, apply_settled(found.tally, update), space))
                    return moved
                converged = abs(before - inertia) <= algorithm.tolerance * inertia
                if converged or not more or np.array_equal(moved, centers):
                    return centers
            if (n_done := n_done + 1) >= n_passes:
                return centers
            if run.worked_since(began) > until - clock.now():
                run.short_of_time = True
                return centers
            before, centers = inertia, moved
