"""Timing the compiler, so that a time limit does not mistake compiling for slow work."""

from __future__ import annotations

import time
from typing import Any

from numba.core import event

_intervals: list[list[float]] = []  # the start and the end of each


class _Listener(event.Listener):  # type: ignore[misc]
    """Records outermost compilations only. numba holds one lock, so they never overlap."""

    depth = 0

    def on_start(self, _: Any) -> None:
        if not self.depth:
            _intervals.append([time.monotonic(), float("inf")])
        self.depth += 1

    def on_end(self, _: Any) -> None:
        if self.depth == 1:
            _intervals[-1][1] = time.monotonic()
        self.depth = max(self.depth - 1, 0)


event.register("numba:compile", _Listener())


def compiling_seconds(last: float) -> float:
    """How many of the `last` seconds went on compiling."""
    now = time.monotonic()
    return sum(max(min(end, now) - max(start, now - last), 0.0) for start, end in _intervals)
