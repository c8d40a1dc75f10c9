"""The default algorithm for many values of k, which share every read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from bimodal.assignment.nearest import Finder
from bimodal.coreset.coreset import Coreset
from bimodal.events import Planned, SweepStep
from bimodal.fitting import budget
from bimodal.fitting.default import rescuer
from bimodal.fitting.phases.exact_pass import (
    Candidate,
    announce,
    estimated,
    lowest,
    measure,
    needs_pass,
    polish_centers,
    refine,
)
from bimodal.fitting.phases.first_read import CoresetHandle, read_coreset
from bimodal.fitting.phases.search import search_coreset
from bimodal.fitting.run import Outcome, Run, Stop
from bimodal.fitting.stopping import best_so_far, shown_outcome
from bimodal.fitting.strategies import Strategy, adapt_rounds, choose_strategy
from bimodal.kernels.arrays import Doubles
from bimodal.rows.space import Space
from bimodal.search.leg import run_leg
from bimodal.search.plan import Plan, make_plan
from bimodal.search.polish import Measured, polish
from bimodal.search.preparation import PreparedCoreset, prepare_coreset

# Measures several sets of centres at once, or gives None if the limits allow no more.
Remeasure = Callable[[list[Doubles]], list[Measured] | None]


class Sweeping:
    """Reads the source as often as one fit does. The run's own k is the largest."""

    def __init__(self, run: Run, ks: Sequence[int]) -> None:
        self._run, self._ks = run, ks
        self._outcomes: dict[int, Outcome] = {}

    def complete(self) -> tuple[dict[int, Outcome], bool]:
        """An outcome for each k reached, in rising order, and whether a callback stopped it."""
        try:
            self._complete()
        except Stop:
            outcomes = _falling(self._outcomes) or self.from_coreset()
            assert outcomes, "a sweep stops only once it has rows"
            return outcomes, True
        return self._outcomes, False

    def at_hand(self) -> dict[int, Outcome]:
        """What needs no worker: the values of k that are done, and the one being searched."""
        shown = shown_outcome(self._run)
        current = {} if shown is None else {len(shown.measured.centers): shown}
        return _falling(dict(sorted((current | self._outcomes).items())))

    def from_coreset(self, patience: float | None = None) -> dict[int, Outcome]:
        """An outcome for the first k, if the rows read so far give one in time."""
        run, k = self._run, self._ks[0]
        run.settings = run.settings._replace(k=k)
        return {k: found} if (found := best_so_far(run, patience)) else {}

    def _complete(self) -> None:
        run = self._run
        held = read_coreset(run)
        shape = held.census.n_kept, run.source.n_features
        # A long read pays for more shakes, but there is only one for all values of k to share.
        n_read = held.census.n_usable // len(self._ks)
        plans = {k: make_plan(*shape, k, run.settings.effort, n_read) for k in self._ks}
        estimates = self._search(held, plans)
        if needs_pass(run, held):
            self._refine(held, plans, estimates)
            return

        def on_coreset(solutions: list[Doubles]) -> list[Measured]:
            tolerance = plans[self._ks[-1]].tolerance
            return [polish_centers(run, held, each, tolerance) for each in solutions]

        keep_falling(estimates, on_coreset)
        self._outcomes = {k: estimated(run, held, found) for k, found in estimates.items()}

    def _search(self, held: CoresetHandle, plans: dict[int, Plan]) -> dict[int, Measured]:
        """Search for each k from the centres of the k below, and then from those of the k above.

        Merging centres finds optima that adding them misses. With many centres the optima differ
        too little for that to pay.
        """
        run, space, seed = self._run, held.space, self._run.settings.seed
        # Each kind of search has one prepared coreset, made for its largest k.
        largest = {plan.large_k: plan for plan in plans.values()}
        preparations = {
            kind: run.executor.submit("prepare", prepare_coreset, held.handle, space, plan, seed)
            for kind, plan in largest.items()
        }
        run.emit(Planned(run.seconds, "auto", *_strategy(plans[self._ks[-1]])[:3]))
        plans = {k: _on_levels_of(largest[plan.large_k], plan) for k, plan in plans.items()}
        estimates: dict[int, Measured] = {}
        start = None
        for done, (k, plan) in enumerate(plans.items()):
            run.emit(SweepStep(run.seconds, k, done, len(plans)))
            prepared = preparations[plan.large_k]
            found = search_coreset(
                run, held, plan, _strategy(plan), start, done, prepared, lone_start=True
            )
            estimates[k], self._outcomes[k] = found, estimated(run, held, found)
            start = found.centers

        above = {k: estimates[more].centers for k, more in pairwise(plans) if not plans[k].large_k}
        calls = [(held.handle, preparations[False], plans[k], above[k], space, seed) for k in above]
        for k, found in zip(above, run.executor.map("leg", _search_down, calls), strict=True):
            estimates[k] = lowest(estimates[k], found)
            self._outcomes[k] = estimated(run, held, estimates[k])
        return estimates

    def _refine(
        self, held: CoresetHandle, plans: dict[int, Plan], estimates: dict[int, Measured]
    ) -> None:
        """Measure every k in one read, and again those for which another read pays."""
        run, steps = self._run, {}
        results: dict[int, Measured] = {}
        for k, plan in plans.items():
            steps[k] = refine(run, estimates[k], plan, rescuer(run, held, plan, _strategy(plan)))
        waiting = {k: next(step) for k, step in steps.items()}
        while waiting and (found := self._measure(held, list(waiting.values()))):
            results |= dict(zip(waiting, found, strict=True))
            self._record(results)
            for k in list(waiting):
                try:
                    waiting[k] = steps[k].send(results[k])
                except StopIteration as end:
                    results[k] = end.value
                    del waiting[k]
        keep_falling(results, lambda new: self._measure(held, [Candidate(c) for c in new]))
        self._record(results)
        announce(run, results[self._ks[-1]])

    def _record(self, results: dict[int, Measured]) -> None:
        self._outcomes = self._outcomes | {k: Outcome(each, True) for k, each in results.items()}

    def _measure(self, held: CoresetHandle, candidates: list[Candidate]) -> list[Measured] | None:
        run = self._run
        return measure(run, candidates, held.space) if budget.may_try_pass(run) else None


def _falling(outcomes: dict[int, Outcome]) -> dict[int, Outcome]:
    reached = {k: outcome.measured for k, outcome in outcomes.items()}
    keep_falling(reached, lambda _: None)
    return {k: outcomes[k]._replace(measured=found) for k, found in reached.items()}


def _search_down(
    coreset: Coreset,
    prepared: PreparedCoreset,
    plan: Plan,
    centers: Doubles,
    space: Space,
    seed: int,
) -> Measured:
    """All of a plan's shakes in one lane and one task, from more centres than it wants."""
    for number, leg in enumerate(adapt_rounds(plan.rounds, choose_strategy("sequential", 1, 1))):
        centers = run_leg(prepared, plan.k, leg, centers, None, (seed, plan.k, number)).centers
    return polish(coreset, space, centers, plan.tolerance)


def _strategy(plan: Plan) -> Strategy:
    return choose_strategy("auto", None, plan.rounds[0].n_lanes)


def _on_levels_of(largest: Plan, own: Plan) -> Plan:
    """The rounds that suit the largest k's summaries, with as many shakes as this k's own fit."""
    wanted, planned = (
        sum(leg.n_shakes * leg.n_lanes for leg in plan.rounds) for plan in (own, largest)
    )
    rounds = [
        leg._replace(n_shakes=-(-leg.n_shakes * wanted // (planned or 1))) for leg in largest.rounds
    ]
    return largest._replace(k=own.k, rounds=tuple(rounds))


def keep_falling(results: dict[int, Measured], remeasure: Remeasure) -> None:
    """Replace any result whose inertia is above that of the k before, in place.

    The centres of the k before, with any others added, cannot do worse. Each round settles at
    least the first such result.
    """
    for _ in results:
        rising = [
            (before, k)
            for before, k in pairwise(results)
            if results[k].tally.inertia > results[before].tally.inertia
        ]
        if not rising:
            return
        found = remeasure([_grown(results[b].centers, results[k].centers) for b, k in rising])
        for place, (before, k) in enumerate(rising):
            results[k] = lowest(*(found or [])[place : place + 1], _padded(results[before], k))


def _grown(few: Doubles, many: Doubles) -> Doubles:
    """`few`, made up to the number of `many` with those of them that are farthest away."""
    gaps = Finder(few).label(many).distances
    return np.concatenate([few, many[np.argsort(gaps, kind="stable")[len(few) :]]])


def _padded(measured: Measured, k: int) -> Measured:
    """With spare centres that repeat the first. They take no rows, so no read is needed."""
    centers, tally, space = measured
    n_spare = k - len(centers)
    columns: dict[str, Any] = {
        name: np.concatenate([column, np.zeros((n_spare, *column.shape[1:]), column.dtype)])
        for name, column in tally._asdict().items()
        if isinstance(column, np.ndarray)
    }
    centers = np.concatenate([centers, centers[:1].repeat(n_spare, axis=0)])
    return Measured(centers, tally._replace(**columns), space)
