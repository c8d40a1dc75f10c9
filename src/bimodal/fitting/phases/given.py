"""A coreset that the caller has kept, in place of a first read."""

from __future__ import annotations

from bimodal.coreset.coreset import Coreset
from bimodal.fitting.phases.first_read import CoresetHandle, check_census, describe
from bimodal.fitting.phases.skipping import check_gaps
from bimodal.fitting.run import Run


def take_coreset(run: Run) -> CoresetHandle:
    coreset: Coreset = run.source.coreset
    check_gaps(coreset.census, coreset.gaps, run.settings.metric, run.source)
    check_census(coreset.census, run.settings.k)
    handle = run.executor.submit("coreset", _itself, coreset, small=True)
    run.hold_coreset(lambda: (handle, 1.0))
    held = describe(run, handle, whole=True)
    run.note_first_read(held.census, held.space, 1.0)
    return held


def _itself(coreset: Coreset) -> Coreset:
    return coreset
