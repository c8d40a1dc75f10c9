"""The clock of a fit. Hosts' clocks need not agree, and setting the wall clock does not move it."""

from __future__ import annotations

import math
import time
from typing import Any


def now() -> float:
    """Seconds from a start that holds in this process only. To send a moment, use a `Deadline`."""
    return time.monotonic()


class Deadline:
    """A moment that travels to other processes as the seconds left until it."""

    def __init__(self, moment: float = math.inf) -> None:
        self._moment = moment

    @property
    def seconds_left(self) -> float:
        return self._moment - now()

    @property
    def passed(self) -> bool:
        return self.seconds_left < 0

    def wall_time(self) -> float:
        """As a `time.time()` of this host, which is what the functions in `search` watch."""
        return time.time() + self.seconds_left

    def __reduce__(self) -> tuple[Any, ...]:
        return _deadline_in, (self.seconds_left,)


def _deadline_in(seconds: float) -> Deadline:
    return Deadline(now() + seconds)
