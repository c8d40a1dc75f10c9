"""One running fit: its events, its checkpoint, and the best that it has so far."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from bimodal.clock import Stopwatch
from bimodal.config import Settings
from bimodal.coreset.coreset import Census
from bimodal.events import Callback, Event, Finished, NewIncumbent
from bimodal.execution.executor import Executor, Handle
from bimodal.fitting.budget import make_budget
from bimodal.fitting.checkpoints.checkpoint import Checkpoint
from bimodal.fitting.history import History
from bimodal.fitting.labelling import LabelSink
from bimodal.fitting.reading.audit import Audit
from bimodal.fitting.reading.consistency import check_totals
from bimodal.kernels.arrays import Doubles
from bimodal.rows.space import Space
from bimodal.search.leg import Incumbent
from bimodal.search.lloyd import Measured
from bimodal.search.polish import presume
from bimodal.sources.source import Source


class Outcome(NamedTuple):
    measured: Measured
    exact: bool
    prices: Doubles | None = None  # with which the rows were labelled, in the space's units
    obstacle: str = "the fit was stopped"  # why the sizes miss their bounds, if they do


class FirstRead(NamedTuple):
    census: Census
    space: Space
    scale: float  # the source's rows for each row that was read


class Stop(Exception):
    """A callback asked for the fit to end."""


class Run:
    """What the phases of a fit share. They change it only through its methods."""

    def __init__(
        self,
        executor: Executor,
        source: Source,
        settings: Settings,
        callbacks: Sequence[Callback] = (),
        checkpoint: Checkpoint | None = None,
        watch: Stopwatch | None = None,
        labels: LabelSink | None = None,
    ) -> None:
        self.executor, self.source, self.settings, self.labels = executor, source, settings, labels
        self.checkpoint, self.history, self.audit = checkpoint, History(), Audit(checkpoint)
        self.budget = make_budget(settings, source, executor, watch or Stopwatch())
        self._callbacks, self._asked_to_stop, self._ending = callbacks, False, False
        self._first_read: FirstRead | None = None
        self._fetch_coreset: Callable[[], tuple[Handle, float]] | None = None
        self._incumbent: Doubles | None = None
        self._shown: Incumbent | None = None
        self._outcome: Outcome | None = None

    def call(self, name: str, fn: Callable[..., Any], *args: Any) -> Any:
        """Run one short task where its arguments are, and return its value."""
        return self.executor.map(name, fn, [args], small=True)[0]

    def prepare_source(self) -> None:
        """Compute what the source's batches share, once for all reads."""
        self.source = self.executor.prepare(self.source)

    # Events

    @property
    def seconds(self) -> float:
        return self.budget.seconds

    @property
    def must_stop(self) -> bool:
        """Whether a callback has asked for the end, and there is something to make a model from."""
        has_rows = bool(self._fetch_coreset or self._outcome)
        return self._asked_to_stop and has_rows and not self._ending

    def begin_ending(self) -> None:
        """The result is chosen, so callbacks can stop nothing from here on."""
        self._ending = True

    def notify(self, event: Event) -> None:
        if isinstance(event, NewIncumbent) and self._incumbent is not None:
            self._shown = Incumbent(self._incumbent, event.inertia, shares=event.shares)
        self.history.add(event)
        for callback in self._callbacks:
            self._asked_to_stop |= bool(callback(event))

    def emit(self, event: Event) -> None:
        """Like `notify`, but raises `Stop` if the fit must stop."""
        self.notify(event)
        if self.must_stop:
            raise Stop

    def finish(self, event: Finished) -> None:
        """Announce the end. After an interrupt, a callback that fails must not cost the model."""
        ignored = (Exception, KeyboardInterrupt) if event.stopped == "interrupt" else ()
        with suppress(*ignored):
            self.notify(event)

    # The checkpoint

    def recall(self, name: str) -> Any:
        """What an earlier, broken run remembered under this name, if anything."""
        return None if self.checkpoint is None else self.checkpoint.get(name)

    def remember(self, name: str, value: Any) -> None:
        """`value` holds arrays, builtins and named tuples, and is not changed afterwards."""
        if self.checkpoint is not None:
            self.checkpoint.put(name, lambda: value)

    def save(self) -> None:
        if self.checkpoint is not None:
            self.checkpoint.save()

    # The rows read so far

    @property
    def first_read(self) -> FirstRead | None:
        return self._first_read

    @property
    def scale(self) -> float:
        return 1.0 if self._first_read is None else self._first_read.scale

    def note_first_read(self, census: Census, space: Space, scale: float) -> None:
        self._first_read = FirstRead(census, space, scale)

    def hold_coreset(self, fetch: Callable[[], tuple[Handle, float]] | None) -> None:
        """`fetch()` gives the coreset so far, or None, and the share of the batches behind it."""
        self._fetch_coreset = fetch

    def coreset(self) -> Handle:
        return self._fetch_coreset and self._fetch_coreset()[0]

    def scale_of(self, n_read: int) -> float:
        """The source's rows for each of the `n_read` behind the coreset."""
        assert self._fetch_coreset is not None
        return (self.source.n_rows or n_read / self._fetch_coreset()[1]) / n_read

    # The best so far, which a stopped fit falls back on

    @property
    def incumbent(self) -> Doubles | None:
        """The search's best centres, unless a result has been kept since."""
        return self._incumbent

    @property
    def outcome(self) -> Outcome | None:
        return self._outcome

    @property
    def exact_result(self) -> Measured | None:
        return self._outcome.measured if self._outcome and self._outcome.exact else None

    def keep_incumbent(self, centers: Doubles | None) -> None:
        self._incumbent = centers

    def keep_estimate(self, outcome: Outcome) -> None:
        """Keep a measurement on the coreset, unless there is an exact result."""
        if self.exact_result is None or outcome.exact:
            self._outcome = outcome

    def keep_result(self, outcome: Outcome) -> None:
        self._outcome, self._incumbent = outcome, None

    def shown_outcome(self) -> Outcome | None:
        """The last incumbent that was announced, with the figures that were announced for it."""
        if self._shown is None or self._first_read is None:
            return None
        return Outcome(presume(self._shown, *self._first_read), False)

    def confirm(self, outcome: Outcome) -> None:
        """Refuse an exact result that contradicts the first read."""
        if outcome.exact and self._first_read is not None and self._first_read.scale == 1:
            check_totals(self._first_read.census, outcome.measured)
