"""One running fit: its clock, its events, its reads, and the best that it has so far."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bimodal import clock
from bimodal.algorithms import Algorithm
from bimodal.coreset.coreset import Census
from bimodal.events import BlocksRead, Callback, Event, Finished, NewIncumbent, Phase, PhaseStarted
from bimodal.execution.executor import Executor, Handle
from bimodal.execution.reading import Folded, Reading
from bimodal.fitting.checkpoints.checkpoint import Checkpoint, name_read
from bimodal.fitting.checkpoints.checksums import merge_checksummed, visit_checksummed
from bimodal.fitting.history import History
from bimodal.fitting.phases import consistency
from bimodal.fitting.phases.consistency import Profile, Profiled
from bimodal.kernels.arrays import Doubles
from bimodal.rows.block import Block
from bimodal.rows.space import Metric, Space
from bimodal.search.polish import Measured
from bimodal.sources.source import Source

_LEAST_COMPILING = 0.5  # seconds; a shorter wait is not worth asking every worker about
# After this share of its time, a pass is given up if the rest needs this many times what is left.
_TRIAL, _HOPELESS = 0.25, 1.2
_UNKNOWN_READ = 0.5  # of the limit: the guess at a read that has not been timed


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
    keeps_numbers: bool = False  # whether clusters are numbered like the centres of `init`

    @property
    def may_read_in_part(self) -> bool:
        return self.time_limit is not None or (self.max_passes or 1) < 1

    def start_in(self, space: Space) -> Doubles | None:
        return None if self.init is None else np.asarray(space.enter(self.init), np.float64)


class Outcome(NamedTuple):
    measured: Measured
    exact: bool


class Shown(NamedTuple):
    """The last incumbent that was announced."""

    centers: Doubles
    event: NewIncumbent


# Gives the attributes for a `KeyboardInterrupt`: from what is at hand, or if given some seconds
# to wait for the workers, from the rows read so far.
Rescue = Callable[["Run", float | None], dict[str, Any]]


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
        self.began = clock.now() if began is None else began
        self.deadline = None if settings.time_limit is None else self.began + settings.time_limit
        self.short_of_time = False  # whether the deadline cut a read short or ruled one out
        self.read_seconds = 0.0  # what the last read took, or would have taken in full
        self.share_read = 1.0  # of the batches, by the read that made the coreset
        self.scale = 1.0  # the source's rows for each row of that read
        self.n_coreset_reads = 1
        self.n_reads = self.n_passes = 0  # begun; passes are among the reads
        self.gave_up = False  # on a pass, for lack of time
        self.first_read: tuple[Census, Space] | None = None
        self.n_partial = 0  # rows skipped though only partly missing
        self._stopping = False
        self._n_saved_reads = 0
        self._profile: Profile | None = None  # of the first read that saw every row
        self._unverified: set[int] = set()  # checksums of the whole source, from the checkpoint

        # What a stopped fit falls back on.
        self.coreset: Callable[[], Handle] | None = None  # of the rows read so far
        self.centers: Doubles | None = None  # the lanes' best, if newer than `outcome`
        self.shown: Shown | None = None
        self.outcome: Outcome | None = None
        self.rescue: Rescue | None = None

    @property
    def seconds(self) -> float:
        return clock.now() - self.began

    def worked_since(self, began: float) -> float:
        """For a timed fit, the seconds that the same work would take again: less any compiling."""
        took = clock.now() - began
        if self.deadline is None or took < _LEAST_COMPILING:
            return took
        return took - self.executor.compiling_seconds(took)

    def notify(self, event: Event) -> bool:
        """Record and announce an event. Returns whether the fit has been asked to stop."""
        if isinstance(event, NewIncumbent) and self.centers is not None:
            self.shown = Shown(self.centers, event)
        self.history.add(event)
        for callback in self._callbacks:
            self._stopping |= bool(callback(event))
        return self._stopping

    def emit(self, event: Event) -> None:
        """Like `notify`, but raises `Stop` as soon as there is something to make a model from."""
        if self.notify(event) and (self.coreset or self.outcome):
            raise Stop

    def finish(self, event: Finished) -> None:
        """Announce the end. After an interrupt, a callback that fails must not cost the model."""
        ignored = (Exception, KeyboardInterrupt) if event.stopped == "interrupt" else ()
        with suppress(*ignored):
            self.notify(event)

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
        makes_coreset: bool = False,
        resumable: bool = True,
        keeps_all: bool = False,
        **options: Any,
    ) -> Folded:
        """Read the source once: a `Reading`, with progress, stopping and checkpoints.

        A "read" resumes where a broken run left it. A "pass" always starts again, so that what
        it reports is true of the source as it is now. It is of no use unless complete, so
        it is given up as soon as it cannot meet its `deadline`.
        """
        total = len(self.source.batches if order is None else order)
        self.emit(PhaseStarted(self.seconds, phase, total))
        checkpoint, entry = self._checkpoint, None
        if checkpoint is not None and phase == "read" and resumable:
            batches, fan_in = self.source.batches, options.get("fan_in")
            entry = name_read(self._n_saved_reads, batches, order, fan_in, args)
            self._n_saved_reads += 1
        if checksummed := bool(entry or self._unverified):
            visit, merge = partial(visit_checksummed, visit), partial(merge_checksummed, merge)
        done = self.recall(entry) if entry else None
        whole = total == len(self.source.batches)
        may_read_again = not keeps_all and (self.settings.max_passes or 2) >= 2
        if profiled := whole and may_read_again:
            visit = partial(
                consistency.visit_profiled, visit, self.source.in_memory, not self._profile
            )
            merge = partial(consistency.merge_profiled, merge)
            done = done and {node: Profiled(value, None) for node, value in done.items()}
        self.n_reads, self.n_passes = self.n_reads + 1, self.n_passes + (phase == "pass")

        def snapshot() -> dict[int, Any]:
            found = reading.snapshot()
            return {node: each.value for node, each in found.items()} if profiled else found

        def on_batch(n_read: int) -> bool:
            if checkpoint is not None and entry:
                checkpoint.put(entry, snapshot)
            stop = self.notify(BlocksRead(self.seconds, phase, n_read, total))
            if phase == "pass" and self._is_hopeless(began, n_read, total, options.get("deadline")):
                return True
            return stop and bool(makes_coreset or self.coreset or self.outcome)

        def unwrap(depth: int) -> Handle:
            handle = reading.result().handle
            for _ in range(depth):
                handle = self.executor.submit("unpack", operator.getitem, handle, 0, small=True)
            return handle

        self.source = self.executor.prepare(self.source)
        reading = Reading(
            self.executor, self.source, name, visit, merge, args, order, done=done, **options
        )

        def coreset() -> Handle:
            if not reading.frontier.handles:
                return None
            self.share_read = len(reading.result().batches) / len(self.source.batches)
            return unwrap(profiled + checksummed)

        if first := makes_coreset and self.coreset is None:
            self.coreset = coreset
        began = clock.now()
        reading.run(on_batch)
        folded = reading.result()._replace(handle=unwrap(profiled + checksummed))
        if first or (makes_coreset and folded.complete):
            self.share_read = len(folded.batches) / len(self.source.batches)
            self.coreset = lambda: folded.handle
        if n_new := len(folded.batches) - (total - len(reading.fold.todo)):
            self.read_seconds = self.worked_since(began) * total / n_new
        else:  # the checkpoint had it all, so only a pass can tell
            self.read_seconds = _UNKNOWN_READ * (self.settings.time_limit or 0.0)
        if checkpoint is not None and entry:
            checkpoint.put(entry, snapshot)
            checkpoint.save()
        if self._stopping and (self.coreset or self.outcome):
            raise Stop
        self.short_of_time |= not folded.complete
        self.gave_up |= phase == "pass" and not folded.complete
        if checksummed and folded.complete and whole:
            self._compare(self._second(unwrap(profiled)), fresh=not done)
        if profiled and folded.complete and (profile := self._second(unwrap(0))):
            self._profile = self._profile or profile
            consistency.check_profile(self._profile, profile, self.source)
        return folded

    def _is_hopeless(self, began: float, n_read: int, total: int, deadline: float | None) -> bool:
        if deadline is None or (took := clock.now() - began) < _TRIAL * (deadline - began):
            return False
        n_begun = n_read + self.executor.n_threads - 1  # the other threads may be nearly done
        allowed = _HOPELESS * (deadline - clock.now()) / max(total / n_begun - 1, 1e-9)
        return took > allowed and self.worked_since(began) > allowed

    def _second(self, pair: Handle) -> Any:
        return self.executor.map("unpack", operator.getitem, [(pair, 1)], small=True)[0]

    def _compare(self, checksum: int, fresh: bool) -> None:
        if not fresh:
            self._unverified.add(checksum)
        elif self._checkpoint is not None and self._unverified - {checksum}:
            raise self._checkpoint.refusal("the contents of the data have changed")
        else:
            self._unverified.clear()

    def confirm(self, outcome: Outcome) -> None:
        """Refuse an exact result that contradicts the first read."""
        if outcome.exact and self.first_read is not None:
            consistency.check_census(self.first_read[0], outcome.measured)

    @property
    def verified(self) -> bool:
        return not self._unverified

    def verify(self, deadline: float | None) -> None:
        """Read the source once if rows came from a checkpoint and no pass has confirmed them."""
        if self._unverified:
            self.read("pass", "verify", _skim, _nothing, deadline=deadline)


def _skim(blocks: Iterator[Block], index: int) -> None:
    for _ in blocks:
        pass


def _nothing(*_: object) -> None:
    return None
