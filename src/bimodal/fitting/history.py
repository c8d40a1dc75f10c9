"""The events that a model keeps: all of a short fit's, and an even share of a long one's."""

from __future__ import annotations

from collections.abc import Iterator

from bimodal.events import (
    BlocksRead,
    Event,
    LegFinished,
    NewIncumbent,
    PhaseStarted,
    Planned,
    SweepStep,
)

_MOST = 4000  # events
_N_PERIODS, _MOST_LANES = 64, 16  # a thinned history has a leg for each pair of these


class History:
    def __init__(self) -> None:
        self._events: list[Event] = []
        self._room = _MOST

    def add(self, event: Event) -> None:
        events = self._events
        if type(event) is BlocksRead and events and type(events[-1]) is BlocksRead:
            events.pop()
        events.append(event)
        if len(events) > self._room:
            # Keep one of each lane's legs, and one incumbent, from each period.
            period = event.seconds / _N_PERIODS or 1.0
            self._events = list({_slot(other, period): other for other in events}.values())
            self._events.sort(key=lambda other: other.seconds)
            self._room = max(_MOST, 2 * len(self._events))

    def events(self) -> tuple[Event, ...]:
        return tuple(self._events)

    def events_of(self, k: int) -> Iterator[Event]:
        """Of a sweep: the shared reads, and the search for this k."""
        searching = None
        for event in self._events:
            if isinstance(event, SweepStep):
                searching = event.k
            elif isinstance(event, Planned | BlocksRead):
                yield event
            elif isinstance(event, PhaseStarted) and event.phase != "search":
                searching = None
                yield event
            elif searching == k:
                yield event


def _slot(event: Event, period: float) -> object:
    if isinstance(event, LegFinished):
        return event.lane % _MOST_LANES, event.seconds // period
    return (None, event.seconds // period) if isinstance(event, NewIncumbent) else id(event)
