"""The clock of a fit. Hosts' clocks need not agree, and setting the wall clock does not move it."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def now() -> float:
    """Seconds from a start that holds in this process only. To send a moment, use a `Deadline`."""
    return time.monotonic()


class Deadline:
    """A moment that travels to other processes as the seconds left until it."""

    def __init__(self, moment: float) -> None:
        self.moment = moment

    @classmethod
    def after(cls, seconds: float) -> Deadline:
        return cls(now() + seconds)

    @property
    def is_set(self) -> bool:
        return self.moment < math.inf

    @property
    def seconds_left(self) -> float:
        return self.moment - now()

    @property
    def passed(self) -> bool:
        return self.seconds_left < 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Deadline.after, (self.seconds_left,)


NEVER, AT_ONCE = Deadline(math.inf), Deadline(-math.inf)


class Stopwatch:
    def __init__(self, seconds: float = 0.0) -> None:
        self._began = now() - seconds

    @property
    def seconds(self) -> float:
        return now() - self._began

    def deadline_at(self, seconds: float) -> Deadline:
        """The moment when this stopwatch will show `seconds`."""
        return Deadline(self._began + seconds)


def time_call(fn: Callable[..., T], *args: Any) -> tuple[T, float]:
    """The call's result and its seconds, on a timer that resolves short calls on every system."""
    began = time.perf_counter()
    return fn(*args), time.perf_counter() - began
