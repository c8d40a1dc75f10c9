"""What a fit may spend: effort, reads of the source, and time."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from bimodal.clock import NEVER, Deadline, Stopwatch
from bimodal.config import Settings
from bimodal.coreset.size import choose_coreset_size
from bimodal.execution.executor import Executor
from bimodal.search.plan import choose_effort
from bimodal.sources.source import Source

_MAX_READS, _MAX_READS_IN_MEMORY = 3, 20  # by the default algorithm

# Shares of a time limit.
_READING = 0.8  # the most for the read that makes the coreset
_GRACE = 0.04  # a pass that is nearly done is worth running over for
_LEAST_SEARCH = 0.03  # the search gets this even if a pass seems to need all that is left
_SPARE = 0.15  # so much time left after a pass is worth another search
_QUICK_PASS = 0.12  # a pass this short is worth reserving time for twice
_UNKNOWN_READ = 0.5  # the guess at a read that has not been timed

_MARGIN = 1.1  # on a pass's expected time
_LEAST_COMPILING = 0.5  # seconds; a shorter wait is not worth asking every worker about
# After this share of its time, a pass is given up if the rest needs this many times what is left.
_TRIAL, _HOPELESS = 0.25, 1.2


def make_budget(settings: Settings, source: Source, executor: Executor, watch: Stopwatch) -> Budget:
    if settings.time_limit is None:
        return Budget(settings, source, watch)
    return TimedBudget(settings, source, watch, executor, settings.time_limit)


class Budget:
    """A counted fit's budget. No answer depends on the clock, so the fit repeats to the bit."""

    time_limit: float | None = None
    end = end_of_reading = end_of_pass = NEVER

    def __init__(self, settings: Settings, source: Source, watch: Stopwatch) -> None:
        self.effort, self.max_passes = settings.effort, settings.max_passes or math.inf
        self._watch, self._n_batches, self._seed = watch, len(source.batches), settings.seed
        most = _MAX_READS_IN_MEMORY if source.in_memory else _MAX_READS
        self.planned_passes = max(int(min(most, self.max_passes)) - 1, 0)  # after the coreset
        self.n_reads = self.n_passes = 0  # begun; passes are among the reads
        self.read_seconds = 0.0  # what the last read took, or would have taken in full
        self.ran_short = False  # whether the limit cut some work short or ruled it out
        self.gave_up = False  # on a pass, for lack of time

    @property
    def seconds(self) -> float:
        """Since the fit began."""
        return self._watch.seconds

    def worked(self, watch: Stopwatch) -> float:
        """The seconds that the work on this stopwatch would take again."""
        return watch.seconds

    def choose_batches(self) -> list[int]:
        """The batches that the coreset is drawn from, in the order to read them."""
        if self.max_passes >= 1:
            return list(range(self._n_batches))
        return sorted(self._shuffled_batches())

    def _shuffled_batches(self) -> list[int]:
        order = np.random.default_rng(self._seed).permutation(self._n_batches).tolist()
        return list(order[: max(1, int(min(self.max_passes, 1) * self._n_batches))])

    def begin_read(self, is_pass: bool) -> None:
        self.n_reads, self.n_passes = self.n_reads + 1, self.n_passes + is_pass

    def time_read(self, watch: Stopwatch, share: float) -> None:
        """Note the pace of a read that has taken this share of its batches from the source."""
        unknown = _UNKNOWN_READ * (self.time_limit or 0.0)
        self.read_seconds = self.worked(watch) / share if share else unknown

    def allows_trial(self, share: float) -> bool:
        """Whether all planned reads are left if a trial of this share of the batches fails."""
        return 0 < self.planned_passes <= self.max_passes - share - 1

    def charge_trial(self, share: float) -> None:
        """Count the read that has just begun as this share of one."""
        self.n_reads, self.max_passes = self.n_reads - 1, self.max_passes - share

    def charge_refill(self) -> None:
        """A second read for the coreset takes the place of a pass."""
        self.planned_passes -= 1

    def fall_short(self, in_pass: bool = False) -> None:
        self.ran_short, self.gave_up = True, self.gave_up or in_pass

    def allows_pass(self) -> bool:
        return self.n_reads + 1 <= self.max_passes and not self.gave_up

    def has_time_for(self, seconds: float = 0.0, n_reads: float = 0) -> bool:
        return seconds + n_reads * self.read_seconds <= self.end_of_pass.seconds_left

    def has_time_before_pass(self, seconds: float, n_reads: float = 0) -> bool:
        """Whether this work leaves time for two quick passes. A slow read says little of a pass."""
        reserve = 2 * min(self.read_seconds, _QUICK_PASS * (self.time_limit or 0.0))
        return self.has_time_for(seconds + reserve, n_reads)

    def has_time_to_search_again(self, needs_pass: bool) -> bool:
        """Whether a pass was so much quicker than expected, or was given up so early."""
        return False

    def is_hopeless(self, watch: Stopwatch, n_read: int) -> bool:
        """Whether a pass that has read so many batches cannot end in time."""
        return False

    def reserve_for_passes(self, time_labelling: Callable[[], float]) -> float:
        """Seconds to keep for the exact passes. `time_labelling()` is one thread's for all rows."""
        return 0.0

    def end_of_search(self, began: float, reserve: float) -> Deadline:
        """When a search that `began` at those seconds must end, to leave `reserve` if it can."""
        return NEVER

    def tasks_at_once(self, n_tasks: int) -> int:
        """How many of these tasks to start before asking for time again."""
        return n_tasks


class TimedBudget(Budget):
    """Shares a time limit among reading, searching and the exact pass."""

    time_limit: float

    def __init__(
        self, settings: Settings, source: Source, watch: Stopwatch, executor: Executor, limit: float
    ) -> None:
        super().__init__(settings, source, watch)
        self.time_limit, self._executor = limit, executor
        size = choose_coreset_size(settings.k, source.row_width, source.itemsize, 1.0)
        size = min(size, source.n_rows or size)
        self.effort = choose_effort(size, source.row_width, settings.k, limit)
        self.end = watch.deadline_at(limit)
        self.end_of_reading = watch.deadline_at(_READING * limit)
        self.end_of_pass = watch.deadline_at((1 + _GRACE) * limit)

    def worked(self, watch: Stopwatch) -> float:
        took = watch.seconds
        return took if took < _LEAST_COMPILING else took - self._executor.compiling_seconds(took)

    def choose_batches(self) -> list[int]:
        """Shuffled, so that a read that is cut short has seen a fair share."""
        return self._shuffled_batches()

    def allows_trial(self, share: float) -> bool:
        """The time of a pass cannot be told from a few batches."""
        return False

    def allows_pass(self) -> bool:
        """A pass can be much quicker than the last read, as from a warm cache.

        So it is tried if half of the time left is enough to see its pace.
        """
        share = min(2 * self._executor.n_threads / self._n_batches, 1)
        return super().allows_pass() and self.has_time_for(n_reads=share)

    def has_time_to_search_again(self, needs_pass: bool) -> bool:
        if needs_pass and not self.allows_pass():
            return False
        left = self.end.seconds_left - needs_pass * _MARGIN * self.read_seconds
        return left > _SPARE * self.time_limit

    def is_hopeless(self, watch: Stopwatch, n_read: int) -> bool:
        took, left = watch.seconds, self.end_of_pass.seconds_left
        if took < _TRIAL * (took + left):
            return False
        n_begun = n_read + self._executor.n_threads - 1  # the other threads may be nearly done
        allowed = _HOPELESS * left / max(self._n_batches / n_begun - 1, 1e-9)
        return took > allowed and self.worked(watch) > allowed

    def reserve_for_passes(self, time_labelling: Callable[[], float]) -> float:
        """For two if they are quick: the second makes up for a slow first, or improves on it."""
        if not self.allows_pass():
            return 0.0
        seconds = self.read_seconds
        if not self.n_passes:  # the last read did not label its rows
            seconds += time_labelling() / min(self._executor.n_threads, self._n_batches)
        seconds *= _MARGIN
        return seconds * (2 if seconds < _QUICK_PASS * self.time_limit else 1)

    def end_of_search(self, began: float, reserve: float) -> Deadline:
        least = min(began + _LEAST_SEARCH * self.time_limit, self.time_limit)
        return self._watch.deadline_at(max(self.time_limit - reserve, least))

    def tasks_at_once(self, n_tasks: int) -> int:
        return max(self._executor.n_threads, 1)
