"""A coreset that the caller has kept, in place of a first read."""

from __future__ import annotations

from bimodal.coreset.coreset import Coreset
from bimodal.fitting.phases.first_read import CoresetHandle, accept_first_read, describe
from bimodal.fitting.run import Run


def take_coreset(run: Run) -> CoresetHandle:
    coreset: Coreset = run.source.coreset
    handle = run.executor.submit("coreset", _itself, coreset, small=True)
    run.hold_coreset(lambda: (handle, 1.0))
    held = describe(run, handle, whole=True)
    accept_first_read(run, held, complete=True)
    return held


def _itself(coreset: Coreset) -> Coreset:
    return coreset
