"""What an exact pass does with one batch: tally it for each set of centres, and record labels."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bimodal.assignment.nearest import Finder, Nearest
from bimodal.assignment.tally import Tally, Tallying, merge_tallies
from bimodal.execution.tree import choose_fan_in
from bimodal.fitting.labelling import Recorded, Recording
from bimodal.kernels.arrays import Doubles
from bimodal.rows.block import Block
from bimodal.rows.operations import dense
from bimodal.rows.space import Space
from bimodal.search.lloyd import Measured


class Scan(NamedTuple):
    """What a pass found in some batches."""

    tallies: list[Tally]
    receipts: list[list[Any]]  # for each recording, those of the batches in order


class PassPlan(NamedTuple):
    """The lists have an entry for each set of centres. `recordings` may be empty."""

    finders: list[Finder]
    fars: list[float]
    space: Space
    recordings: list[Recording]
    with_distances: bool

    @property
    def fan_in(self) -> int:
        return choose_fan_in(sum(finder.centers.nbytes for finder in self.finders))

    def distances(self, nearest: Nearest) -> Doubles | None:
        """As `predict` gives them, if they are to be recorded."""
        if not self.with_distances:
            return None
        lengths = np.sqrt(dense(nearest.distances)) / self.space.unit
        return np.where(dense(nearest.labels) < 0, np.nan, lengths)

    def results(self, scan: Scan) -> list[Measured]:
        recorded = itertools.starmap(Recorded, zip(self.recordings, scan.receipts, strict=False))
        return [
            Measured(finder.centers, tally._replace(recorded=next(recorded, None)), self.space)
            for finder, tally in zip(self.finders, scan.tallies, strict=True)
        ]


def scan_batch(blocks: Iterable[Block], index: int, plan: PassPlan) -> Scan:
    pairs = zip(plan.finders, plan.fars, strict=True)
    tallyings = [Tallying(finder, plan.space, far) for finder, far in pairs]
    recorders = [recording.record(index) for recording in plan.recordings]
    for block in blocks:
        for tallying, recorder in itertools.zip_longest(tallyings, recorders):
            _, nearest = tallying.add(block)
            if recorder is not None:
                recorder.add(block, dense(nearest.labels), plan.distances(nearest))
    tallies = [tallying.finish() for tallying in tallyings]
    return Scan(tallies, [[recorder.finish()] for recorder in recorders])


def merge_scans(scans: Sequence[Scan], node: int, plan: PassPlan) -> Scan:
    tallies = zip(*(scan.tallies for scan in scans), strict=True)
    receipts = zip(*(scan.receipts for scan in scans), strict=True)
    return Scan([*map(merge_tallies, tallies)], [[*itertools.chain(*each)] for each in receipts])
