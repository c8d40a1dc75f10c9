"""The events that a model keeps: all of a short fit's, and an even share of a long one's."""

from __future__ import annotations

from bimodal.events import BlocksRead, Event, LegFinished, NewIncumbent

_MOST = 4000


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
            # Keep one of each lane's legs, and one incumbent, from each stretch of time.
            stretch = event.seconds / 64 or 1.0
            self._events = list({_slot(other, stretch): other for other in events}.values())
            self._events.sort(key=lambda other: other.seconds)
            self._room = max(_MOST, 2 * len(self._events))

    def events(self) -> tuple[Event, ...]:
        return tuple(self._events)


def _slot(event: Event, stretch: float) -> object:
    if isinstance(event, LegFinished):
        return event.lane % 16, event.seconds // stretch
    return (None, event.seconds // stretch) if isinstance(event, NewIncumbent) else id(event)
