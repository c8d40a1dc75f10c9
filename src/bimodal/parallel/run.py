"""One running fit: its clock, its events, its reads, and the best that it has so far."""

from __future__ import annotations

import operator
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bimodal.algorithms import Algorithm
from bimodal.events import BlocksRead, Callback, Event, Phase, PhaseStarted
from bimodal.kernels.arrays import Doubles
from bimodal.parallel.checkpoint import Checkpoint, name_read
from bimodal.parallel.executor import Executor, Handle
from bimodal.parallel.history import History
from bimodal.parallel.passes import Folded, Reading
from bimodal.parallel.stamps import merge_stamped, visit_stamped
from bimodal.search.piece import Piece
from bimodal.search.polish import Measured
from bimodal.search.space import Metric, Space
from bimodal.sources.source import Source

_LEAST_COMPILING = 0.5  # seconds; a shorter wait is not worth asking every worker about


class Settings(NamedTuple):
    k: int
    effort: float = 1.0
    max_passes: float | None = None
    metric: Metric = Metric()
    seed: int = 0
    init: Doubles | None = None  # in the input's units
    strategy: str = "auto"
    n_lanes: int | None = None
    time_limit: float | None = None
    algorithm: Algorithm | None = None  # None is the default

    @property
    def may_read_in_part(self) -> bool:
        return self.time_limit is not None or (self.max_passes or 1) < 1

    def start_in(self, space: Space) -> Doubles | None:
        return None if self.init is None else np.asarray(space.enter(self.init), np.float64)


class Outcome(NamedTuple):
    measured: Measured
    exact: bool


class Stop(Exception):
    """A callback asked for the fit to end."""


class Run:
    def __init__(
        self,
        executor: Executor,
        source: Source,
        settings: Settings,
        callbacks: Sequence[Callback] = (),
        checkpoint: Checkpoint | None = None,
        began: float | None = None,
    ) -> None:
        self.executor, self.source, self.settings = executor, source, settings
        self.history = History()
        self._callbacks, self._checkpoint = callbacks, checkpoint
        # Workers watch the deadline too, so it has to be on the wall clock.
        self.began = time.time() if began is None else began
        self.deadline = None if settings.time_limit is None else self.began + settings.time_limit
        self.short_of_time = False  # whether the deadline cut a read short or ruled one out
        self.read_seconds = 0.0  # what the last read took, or would have taken in full
        self.share_read = 1.0  # of the batches, by the read that made the pool
        self.n_pool_reads = 1
        self.n_partial = 0  # rows skipped though only partly missing
        self._stopping = False
        self._n_saved_reads = 0
        self._unverified: set[int] = set()  # checksums of the whole source, from the checkpoint

        # What a stopped fit falls back on.
        self.pool: Callable[[], Handle] | None = None  # of the rows read so far
        self.centers: Doubles | None = None  # the lanes' best, if newer than `outcome`
        self.outcome: Outcome | None = None

    @property
    def seconds(self) -> float:
        return time.time() - self.began

    def worked_since(self, began: float) -> float:
        """For a timed fit, the seconds that the same work would take again: less any compiling."""
        took = time.time() - began
        if self.deadline is None or took < _LEAST_COMPILING:
            return took
        return took - self.executor.compiling_seconds(took)

    def notify(self, event: Event) -> bool:
        """Record and announce an event. Returns whether the fit has been asked to stop."""
        self.history.add(event)
        for callback in self._callbacks:
            self._stopping |= bool(callback(event))
        return self._stopping

    def emit(self, event: Event) -> None:
        """Like `notify`, but raises `Stop` as soon as there is something to make a model from."""
        if self.notify(event) and (self.pool or self.outcome):
            raise Stop

    def recall(self, name: str) -> Any:
        """What an earlier, broken run remembered under this name, if anything."""
        return None if self._checkpoint is None else self._checkpoint.get(name)

    def remember(self, name: str, value: Any) -> None:
        """`value` holds arrays, builtins and named tuples, and is not changed afterwards."""
        if self._checkpoint is not None:
            self._checkpoint.put(name, lambda: value)

    def save(self) -> None:
        if self._checkpoint is not None:
            self._checkpoint.save()

    def read(
        self,
        phase: Phase,
        name: str,
        visit: Callable[..., Any],
        merge: Callable[..., Any],
        args: Sequence[Any] = (),
        order: Sequence[int] | None = None,
        *,
        makes_pool: bool = False,
        resumable: bool = True,
        **options: Any,
    ) -> Folded:
        """Read the source once: a `Reading`, with progress, stopping and checkpoints.

        A "read" resumes where a broken run left it. A "pass" always starts again, so that what
        it reports is true of the source as it is now.
        """
        total = len(self.source.batches if order is None else order)
        self.emit(PhaseStarted(self.seconds, phase, total))
        checkpoint, entry = self._checkpoint, None
        if checkpoint is not None and phase == "read" and resumable:
            batches, fan_in = self.source.batches, options.get("fan_in")
            entry = name_read(self._n_saved_reads, batches, order, fan_in, args)
            self._n_saved_reads += 1
        if stamped := bool(entry or self._unverified):
            visit, merge = partial(visit_stamped, visit), partial(merge_stamped, merge)
        done = self.recall(entry) if entry else None

        def on_batch(n_read: int) -> bool:
            if checkpoint is not None and entry:
                checkpoint.put(entry, reading.snapshot)
            stop = self.notify(BlocksRead(self.seconds, phase, n_read, total))
            return stop and bool(makes_pool or self.pool or self.outcome)

        def result() -> Folded:
            folded = reading.result()
            return folded._replace(handle=self._part(folded.handle, 0)) if stamped else folded

        self.source = self.executor.prepare(self.source)
        reading = Reading(
            self.executor, self.source, name, visit, merge, args, order, done=done, **options
        )

        def pool() -> Handle:
            if not reading.frontier.handles:
                return None
            folded = result()
            self.share_read = len(folded.batches) / len(self.source.batches)
            return folded.handle

        if makes_pool and self.pool is None:
            self.pool = pool
        began = time.time()
        reading.run(on_batch)
        folded = result()
        if makes_pool:
            self.pool = pool
            pool()
        n_new = len(folded.batches) - (total - len(reading.fold.todo))
        self.read_seconds = self.worked_since(began) * total / n_new if n_new else 0.0
        if checkpoint is not None and entry:
            checkpoint.put(entry, reading.snapshot)
            checkpoint.save()
        if self._stopping and (self.pool or self.outcome):
            raise Stop
        self.short_of_time |= not folded.complete
        if stamped and folded.complete and total == len(self.source.batches):
            (checksum,) = self.executor.gather([self._part(reading.result().handle, 1)])
            self._compare(checksum, fresh=not done)
        return folded

    def _part(self, stamped: Handle, field: int) -> Handle:
        return self.executor.submit("unpack", operator.getitem, stamped, field, small=True)

    def _compare(self, checksum: int, fresh: bool) -> None:
        if not fresh:
            self._unverified.add(checksum)
        elif self._checkpoint is not None and self._unverified - {checksum}:
            raise self._checkpoint.refusal("the contents of the data have changed")
        else:
            self._unverified.clear()

    @property
    def verified(self) -> bool:
        return not self._unverified

    def verify(self) -> None:
        """Read the source once if rows came from a checkpoint and no pass has confirmed them."""
        if self._unverified:
            self.read("pass", "verify", _skim, _nothing)


def _skim(pieces: Iterator[Piece], index: int) -> None:
    for _ in pieces:
        pass


def _nothing(*_: object) -> None:
    return None
