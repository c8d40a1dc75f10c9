"""Where a fit stands: its events, summed up in a record of bounded size."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from bimodal import events

MAX_POINTS, MAX_LANES = 256, 64  # that a chart draws

_DOING = {"read": "reading", "search": "searching", "pass": "exact pass"}
_STOPPED = {
    None: "finished",
    "time_limit": "stopped by the time limit",
    "callback": "stopped by the callback",
    "interrupt": "interrupted",
}


@dataclass
class Trace:
    """Inertia over time. It grows coarser as it grows longer, and keeps both of its ends."""

    seconds: list[float] = field(default_factory=list)
    inertias: list[float] = field(default_factory=list)
    _gap: float = 0.0  # the least time between the points that stay

    def add(self, seconds: float, inertia: float) -> None:
        if len(self.seconds) > 1 and self.seconds[-1] - self.seconds[-2] < self._gap:
            del self.seconds[-1], self.inertias[-1]
        elif len(self.seconds) >= MAX_POINTS:
            del self.seconds[1::2], self.inertias[1::2]
            self._gap = (seconds - self.seconds[0]) / len(self.seconds)
        self.seconds.append(seconds)
        self.inertias.append(inertia)


@dataclass
class Status:
    """What every display draws from."""

    seconds: float = 0.0
    plan: events.Planned | None = None
    phase: events.PhaseStarted | None = None
    step: events.SweepStep | None = None  # while a sweep searches
    began: float = 0.0  # when the phase did, or the first of a sweep's searches
    done: int = 0  # blocks or legs of this phase
    reads: list[float] = field(default_factory=list)  # for each read, the share of the blocks done
    inertia: float | None = None
    exact: bool = False
    sizes: tuple[float, ...] = ()  # of the clusters, in any unit
    accepted: Counter[int] = field(default_factory=Counter)  # shakes, by p
    lanes: dict[int, Trace] = field(default_factory=dict)
    incumbent: Trace = field(default_factory=Trace)
    passes: Trace = field(default_factory=Trace)
    outcome: str | None = None  # None while the fit runs

    @classmethod
    def after(cls, history: Iterable[events.Event]) -> Status:
        status = cls()
        for event in history:
            status.add(event)
        return status

    def add(self, event: events.Event) -> None:
        self.seconds = event.seconds
        match event:
            case events.Planned():
                self.plan = event
            case events.PhaseStarted():
                self.phase, self.done = event, 0
                if event.phase != "search":
                    self.step = None
                    self.reads.append(0.0)
                if not (self.step and self.step.done):
                    self.began = event.seconds
            case events.SweepStep():
                self.step, self.done = event, 0
            case events.BlocksRead():
                self.done = event.done
                self.reads[-1:] = [event.done / max(event.total, 1)]
            case events.LegFinished():
                self.done += 1
                self.accepted.update(dict(enumerate(event.accepted, start=1)))
                if event.lane < MAX_LANES:
                    self.lanes.setdefault(event.lane, Trace()).add(event.seconds, event.inertia)
            case events.NewIncumbent():
                self.inertia, self.exact = event.inertia, False
                self.sizes = event.shares or self.sizes
                self.incumbent.add(event.seconds, event.inertia)
            case events.PassFinished():
                self.inertia, self.exact, self.sizes = event.inertia, event.exact, event.counts
                self.passes.add(event.seconds, event.inertia)
            case events.Finished():
                self.inertia, self.exact, self.sizes = event.inertia, event.exact, event.counts
                self.outcome = _STOPPED[event.stopped]

    def fraction(self, now: float) -> float:
        """How much of the phase is done, `now` seconds into the fit."""
        if self.outcome == "finished":
            return 1.0
        if self.phase is None:
            return 0.0
        by_work = self.done / self.phase.total if self.phase.total else 0.0
        if self.step is not None:
            return (self.step.done + by_work) / self.step.total
        began, limit = self.began, self.phase.time_limit
        by_clock = (now - began) / max(limit - began, 1e-9) if limit else 0.0
        return min(max(by_work, by_clock), 1.0)

    def seconds_left(self, now: float) -> float | None:
        """The time until the phase ends, at its pace so far."""
        fraction = self.fraction(now)
        if self.phase is None or self.outcome or fraction == 0:
            return None
        return max(now - self.began, 0.0) * (1 - fraction) / fraction

    @property
    def doing(self) -> str:
        return self.outcome or (_DOING[self.phase.phase] if self.phase else "starting")

    def details(self, now: float) -> str:
        """Such as "12/80 blocks, inertia ~1234, 3.0 s, 17.0 s left". A tilde marks an estimate."""
        parts = []
        if self.step is not None and self.outcome is None:
            parts.append(f"k={self.step.k} ({self.step.done + 1}/{self.step.total})")
        elif self.phase is not None and self.outcome is None:
            count = f"{self.done:,}/{self.phase.total:,}" if self.phase.total else f"{self.done:,}"
            parts.append(f"{count} {'legs' if self.phase.phase == 'search' else 'blocks'}")
        if self.inertia is not None:
            parts.append(f"inertia {'' if self.exact else '~'}{self.inertia:.6g}")
        parts.append(duration(now))
        if (left := self.seconds_left(now)) is not None:
            parts.append(f"{duration(left)} left")
        return ", ".join(parts)


def duration(seconds: float) -> str:
    """
    >>> duration(0.0123), duration(7.26), duration(200), duration(7500)
    ('12 ms', '7.3 s', '3 min 20 s', '2 h 5 min')
    """
    if seconds < 60:
        return f"{seconds * 1000:.0f} ms" if 0 < seconds < 0.1 else f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
