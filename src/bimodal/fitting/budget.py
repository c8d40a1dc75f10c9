"""Sharing a time limit among reading, searching and the exact pass."""

from __future__ import annotations

import math
import time

from bimodal import clock
from bimodal.assignment.nearest import Finder
from bimodal.assignment.tally import tally_blocks
from bimodal.coreset.coreset import Coreset
from bimodal.coreset.size import choose_coreset_size, is_large_k
from bimodal.execution.executor import Handle
from bimodal.fitting.run import Run
from bimodal.rows.block import Block
from bimodal.search.polish import Measured
from bimodal.sources.source import Source

_READING = 0.8  # of the limit, at most
_GRACE = 0.04  # of the limit: a pass that is nearly done is worth running over for
_MARGIN = 1.1  # on a pass's expected time
_LEAST_SEARCH = 0.03  # of the limit: the search's, even if a pass seems to need all that is left
_SPARE = 0.15  # of the limit: so much time left after a pass is worth another search
_QUICK_PASS = 0.12  # of the limit
_SECONDS_PER_TERM = 5e-10  # a rough cost of effort 1, by coreset row, centre and feature
_TIMED_ROWS = 20_000


def choose_effort(source: Source, k: int, time_limit: float) -> float:
    """The effort that sizes the coreset and its summaries, leaving most of the time for shakes."""
    n_rows = choose_coreset_size(k, source.n_features, source.itemsize, 1.0)
    n_rows = min(n_rows, source.n_rows or n_rows)
    seconds = 2e-3 + _SECONDS_PER_TERM * n_rows * min(k, 256) * (source.n_features + 8)
    if is_large_k(k):  # its coreset shrinks slowly with the effort, and its shakes watch the clock
        ratio = time_limit / (1.4 * seconds)
        return min(max(ratio * min(ratio, 1.0), 1e-3), 30.0)
    return min(max(time_limit / (8 * seconds), 0.01), 30.0)


def end_of_reading(run: Run) -> float | None:
    limit = run.settings.time_limit
    return None if limit is None else run.began + _READING * limit


def end_of_pass(run: Run) -> float | None:
    limit = run.settings.time_limit
    return None if limit is None else run.began + (1 + _GRACE) * limit


def has_time_for(run: Run, seconds: float) -> bool:
    end = end_of_pass(run)
    return end is None or clock.now() + seconds <= end


def may_try_pass(run: Run) -> bool:
    """Whether to start a pass. It can be much quicker than the last read, as from a warm cache.

    So it is tried if half of the time left is enough to see its pace.
    """
    if run.n_reads + 1 > (run.settings.max_passes or math.inf):
        return False
    if run.deadline is None or run.gave_up:
        return not run.gave_up
    share = min(2 * run.executor.n_threads / len(run.source.batches), 1)
    return has_time_for(run, share * run.read_seconds)


def reserve_for_passes(run: Run, coreset: Handle, measured: Measured) -> float:
    """Seconds to keep for one exact pass, or for two if they are quick.

    The second makes up for a pass that is slower than expected, or else improves the centres.
    """
    if not (run.settings.time_limit and may_try_pass(run)):
        return 0.0
    seconds = _expect_pass_seconds(run, coreset, measured)
    return seconds * (2 if seconds < _QUICK_PASS * run.settings.time_limit else 1)


def reserve_ahead(run: Run) -> float:
    """Seconds that a counted search leaves for a pass. A slow read's time may be a wrong guess."""
    return 2 * min(run.read_seconds, _QUICK_PASS * (run.settings.time_limit or 0.0))


def end_of_search(run: Run, began: float, reserve: float) -> float:
    """When a search must end, to leave `reserve` seconds as far as that is reasonable."""
    if run.deadline is None or run.settings.time_limit is None:
        return math.inf
    least = min(began + _LEAST_SEARCH * run.settings.time_limit, run.deadline)
    return max(run.deadline - reserve, least)


def has_time_to_search_again(run: Run) -> bool:
    """Whether a pass was so much quicker than expected, or was given up so early."""
    if run.deadline is None or run.settings.time_limit is None or run.outcome is None:
        return False
    left = run.deadline - clock.now()
    if run.outcome.exact:  # better centres would have to be measured too
        if not (may_try_pass(run) and run.outcome.measured.tally.inertia):
            return False
        left -= _MARGIN * run.read_seconds
    return run.settings.k > 1 and left > _SPARE * run.settings.time_limit


def _expect_pass_seconds(run: Run, coreset: Handle, measured: Measured) -> float:
    """The last read's time, plus that of labelling every row at the rate seen on the coreset."""
    if run.n_passes:  # that read was a pass itself
        return _MARGIN * run.read_seconds
    (per_row,) = run.executor.map("clock", _time_labelling, [(coreset, measured)], small=True)
    n_at_once = min(run.executor.n_threads, len(run.source.batches))
    n_rows = int(measured.tally.counts.sum())
    per_row *= 1 if run.settings.init is None else 2  # `init` is measured too
    return float(_MARGIN * (run.read_seconds + per_row * n_rows / n_at_once))


def _time_labelling(coreset: Coreset, measured: Measured) -> float:
    rows, finder = coreset.parts[0].rows[:_TIMED_ROWS], Finder(measured.centers)
    began = time.perf_counter()
    tally_blocks([Block(rows)], 0, finder, measured.space)
    return (time.perf_counter() - began) / len(rows)
