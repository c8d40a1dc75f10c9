"""Sharing a time limit among reading, searching and the exact pass."""

from __future__ import annotations

import time

from bimodal.parallel.executor import Handle
from bimodal.parallel.run import Run
from bimodal.search.nearest import Finder
from bimodal.search.piece import Piece
from bimodal.search.plan import choose_pool_size, suits_cells
from bimodal.search.polish import Measured
from bimodal.search.pool import Pool
from bimodal.search.tally import tally_pieces
from bimodal.sources.source import Source

_FIRST_READ = 0.8  # of the limit, at most
_GRACE = 0.04  # of the limit: a pass that is nearly done is worth running over for
_MARGIN = 1.1  # on a pass's expected time
_LUCKY = 0.6  # of that time: a pass is given up only if not even this much is left
_QUICK_PASS = 0.12  # of the limit
_SECONDS_PER_TERM = 5e-10  # a rough cost of effort 1, by pool row, centre and feature
_TIMED_ROWS = 20_000


def choose_effort(source: Source, k: int, time_limit: float) -> float:
    """The effort that sizes the pool and its summaries, leaving most of the time for shakes."""
    n_rows = choose_pool_size(k, source.n_features, source.itemsize, 1.0)
    n_rows = min(n_rows, source.n_rows or n_rows)
    seconds = 2e-3 + _SECONDS_PER_TERM * n_rows * min(k, 256) * (source.n_features + 8)
    if suits_cells(k):  # its pool shrinks slowly with the effort, and its shakes watch the clock
        ratio = time_limit / (1.4 * seconds)
        return min(max(ratio * min(ratio, 1.0), 1e-3), 30.0)
    return min(max(time_limit / (8 * seconds), 0.01), 30.0)


def end_of_first_read(run: Run) -> float | None:
    limit = run.settings.time_limit
    return None if limit is None else run.began + _FIRST_READ * limit


def end_of_pass(run: Run) -> float | None:
    limit = run.settings.time_limit
    return None if limit is None else run.began + (1 + _GRACE) * limit


def has_time_for(run: Run, seconds: float) -> bool:
    end = end_of_pass(run)
    return end is None or time.time() + seconds <= end


def reserve_for_passes(run: Run, pool: Handle, measured: Measured, most: int) -> float:
    """Seconds to keep for an exact pass if one may fit, and for up to `most` if they are quick."""
    limit = run.settings.time_limit
    if not (limit and most and has_time_for(run, run.read_seconds)):
        return 0.0
    seconds = _expect_pass_seconds(run, pool, measured)
    if not has_time_for(run, _LUCKY * seconds):
        run.read_seconds = seconds  # so that none is started
        return 0.0
    return seconds * (most if seconds < _QUICK_PASS * limit else 1)


def _expect_pass_seconds(run: Run, pool: Handle, measured: Measured) -> float:
    """The last read's time, plus that of labelling every row at the rate seen on the pool."""
    (per_row,) = run.executor.map("clock", _time_labelling, [(pool, measured)], small=True)
    n_at_once = min(run.executor.n_threads, len(run.source.batches))
    n_rows = int(measured.tally.counts.sum())
    per_row *= 1 if run.settings.init is None else 2  # `init` is measured too
    return float(_MARGIN * (run.read_seconds + per_row * n_rows / n_at_once))


def _time_labelling(pool: Pool, measured: Measured) -> float:
    rows, finder = pool.parts[0].rows[:_TIMED_ROWS], Finder(measured.centers)
    began = time.perf_counter()
    tally_pieces([Piece(rows)], 0, finder, measured.space)
    return (time.perf_counter() - began) / len(rows)
