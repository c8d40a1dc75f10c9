"""Measuring centres on the coreset or on every row, and deciding whether to read again."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bimodal.assignment.nearest import Finder
from bimodal.assignment.tally import Tally, apply_settled, merge_tallies, next_update, tally_blocks
from bimodal.events import PassFinished
from bimodal.execution.tree import choose_fan_in
from bimodal.fitting import budget
from bimodal.fitting.phases.first_read import CoresetHandle, extrapolate
from bimodal.fitting.run import Outcome, Run
from bimodal.kernels.arrays import Doubles
from bimodal.rows.block import BadRow, Block
from bimodal.rows.space import Space
from bimodal.search.plan import Plan
from bimodal.search.polish import Measured, polish, shorten
from bimodal.search.rescue import employ_idle, rescue_centers

_MAX_READS, _MAX_PASSES_IN_MEMORY = 3, 20


class Candidate(NamedTuple):
    centers: Doubles  # in the space's units
    far: float = np.inf  # rows that add more than this to the inertia compete for `Tally.worst`


def passes_left(run: Run) -> int:
    """How many passes may follow the reading of the coreset."""
    most = _MAX_PASSES_IN_MEMORY if run.source.in_memory else _MAX_READS
    max_passes = run.settings.max_passes
    return max(0, int(most if max_passes is None else min(most, max_passes)) - run.n_coreset_reads)


def needs_pass(run: Run, held: CoresetHandle) -> bool:
    """Whether the coreset gives only estimates, and the limits allow a pass that does better."""
    return held.whole and not held.census.complete and passes_left(run) > 0


def estimated(run: Run, held: CoresetHandle, measured: Measured) -> Outcome:
    """What a measurement on the coreset says of the source."""
    if held.whole:
        return Outcome(measured, held.census.complete)
    return Outcome(extrapolate(run, measured), False)


def polish_centers(run: Run, held: CoresetHandle, *args: Any) -> Measured:
    """`polish` as a task, with these arguments after the coreset and its space."""
    call = (held.handle, held.space, *args)
    measured: Measured = run.executor.map("polish", polish, [call], small=True)[0]
    return measured


def measure(run: Run, candidates: Sequence[Candidate], space: Space) -> list[Measured] | None:
    """Read the source once for all the candidates. None if the time ran out."""
    args = ([(Finder(centers), far) for centers, far in candidates], space)
    deadline = budget.end_of_pass(run)
    fan_in = choose_fan_in(sum(candidate.centers.nbytes for candidate in candidates))
    read = run.read(
        "pass", "measure", _tally_each, _merge_each, args, deadline=deadline, fan_in=fan_in
    )
    if not read.complete:
        return None
    (tallies,) = run.executor.gather([read.handle])
    return [
        Measured(candidate.centers, tally, space)
        for candidate, tally in zip(candidates, tallies, strict=True)
    ]


def announce(run: Run, measured: Measured) -> None:
    """Make an exact measurement the fit's result so far."""
    run.outcome, run.centers = Outcome(measured, True), None
    inertia, counts = measured.space.report(measured.tally.inertia), measured.tally.counts.tolist()
    run.emit(PassFinished(run.seconds, inertia, tuple(counts), True))


def _tally_each(
    blocks: Iterable[Block], index: int, finders: Sequence[tuple[Finder, float]], space: Space
) -> list[Tally]:
    if len(finders) == 1:
        return [tally_blocks(blocks, index, finders[0][0], space, finders[0][1])]
    totals, n_seen = [tally_blocks([], index, finder, space) for finder, _ in finders], 0
    for block in blocks:
        try:
            new = [tally_blocks([block], index, finder, space, far) for finder, far in finders]
        except BadRow as error:
            raise error.moved(n_seen) from None
        totals, n_seen = _merge_each([totals, new]), n_seen + len(block.rows)
    return totals


def _merge_each(results: Sequence[list[Tally]], *_: object) -> list[Tally]:
    return [merge_tallies(tallies) for tallies in zip(*results, strict=True)]


def refine(
    run: Run,
    estimate: Measured,
    plan: Plan,
    search_again: Callable[[Doubles, Tally, int], Doubles],
) -> Generator[Candidate, Measured, Measured]:
    """Yield centres to be measured for as long as another pass pays, and return the best.

    ``search_again(start, tally, attempt)`` is called when a pass finds rows the coreset missed.
    """
    worth = plan.tolerance if run.source.in_memory else plan.worth_a_read
    far = 20 * estimate.tally.inertia / max(int(estimate.tally.counts.sum()), 1)
    best = measured = yield Candidate(shorten(estimate), far)
    for attempt in range(2, passes_left(run) + 2):
        centers, tally, space = measured
        update = next_update(centers, tally, space.spherical)
        again = attempt <= passes_left(run) and budget.has_time_for(run, run.read_seconds)
        if again and (start := rescue_centers(measured, plan.worth_a_read)) is not None:
            centers = search_again(start, tally, attempt)
        elif again and (start := employ_idle(measured, update)) is not None:
            centers = start
        elif update.settled:
            return lowest(Measured(update.centers, apply_settled(tally, update), space), best)
        elif again and update.gains.sum() > worth * tally.inertia:
            centers = update.centers
        else:
            break
        measured = yield Candidate(centers, far)
        best = lowest(measured, best)
    return best


def lowest(*options: Measured) -> Measured:
    """The first of those with the least inertia."""
    return min(options, key=lambda measured: measured.tally.inertia)
