"""The exact pass: measuring centres on every row of the source."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from bimodal.assignment.nearest import Finder
from bimodal.assignment.tally import Tally, merge_tallies, tally_blocks
from bimodal.clock import time_call
from bimodal.coreset.coreset import Coreset
from bimodal.events import PassFinished
from bimodal.execution.tree import choose_fan_in
from bimodal.fitting.phases.first_read import CoresetHandle
from bimodal.fitting.reading.reads import Job, make_pass
from bimodal.fitting.run import Outcome, Run
from bimodal.kernels.arrays import Doubles
from bimodal.rows.block import BadRow, Block
from bimodal.rows.space import Space
from bimodal.search.lloyd import Measured

_TIMED_ROWS = 20_000  # enough to see the pace of labelling, in a few milliseconds


class Candidate(NamedTuple):
    centers: Doubles  # in the space's units
    far: float = np.inf  # rows that add more than this to the inertia compete for `Tally.worst`


def needs_pass(run: Run, held: CoresetHandle) -> bool:
    """Whether the coreset gives only estimates, and the limits allow a pass that does better."""
    return held.whole and not held.census.complete and run.budget.planned_passes > 0


def has_time_to_search_again(run: Run) -> bool:
    """After a pass. If that was exact, better centres would have to be measured too."""
    exact = run.exact_result
    can_improve = run.settings.k > 1 and (exact is None or exact.tally.inertia > 0)
    return can_improve and run.budget.has_time_to_search_again(needs_pass=exact is not None)


def measure(run: Run, candidates: Sequence[Candidate], space: Space) -> list[Measured] | None:
    """Read the source once for all the candidates. None if the budget does not allow it."""
    if not run.budget.allows_pass():
        run.budget.fall_short()
        return None
    args = ([(Finder(centers), far) for centers, far in candidates], space)
    fan_in = choose_fan_in(sum(candidate.centers.nbytes for candidate in candidates))
    tallies = make_pass(run, Job("measure", _tally_each, _merge_each, args, fan_in=fan_in))
    if tallies is None:
        return None
    return [
        Measured(candidate.centers, tally, space)
        for candidate, tally in zip(candidates, tallies, strict=True)
    ]


def announce(run: Run, measured: Measured) -> None:
    """Make an exact measurement the fit's result so far."""
    run.keep_result(Outcome(measured, True))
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


def time_labelling(run: Run, held: CoresetHandle, measured: Measured) -> float:
    """The seconds that one thread would spend on labelling in a pass, going by the coreset."""
    n_candidates = 1 if run.settings.init is None else 2
    per_row = run.call("clock", _seconds_per_row, held.handle, measured)
    return float(per_row * n_candidates * measured.tally.counts.sum())


def _seconds_per_row(coreset: Coreset, measured: Measured) -> float:
    rows, finder = coreset.blocks[0].rows[:_TIMED_ROWS], Finder(measured.centers)
    return time_call(tally_blocks, [Block(rows)], 0, finder, measured.space)[1] / len(rows)
