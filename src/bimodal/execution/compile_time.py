"""When this process compiled kernels. That time says nothing of how fast a fit will go on."""

from __future__ import annotations

import time
from typing import Any

from numba.core import event

_spans: list[list[float]] = []


class _Listener(event.Listener):  # type: ignore[misc]
    """numba compiles under one lock, a kernel's subroutines inside the kernel."""

    depth = 0

    def on_start(self, _: Any) -> None:
        if not self.depth:
            _spans.append([time.monotonic(), float("inf")])
        self.depth += 1

    def on_end(self, _: Any) -> None:
        if self.depth == 1:
            _spans[-1][1] = time.monotonic()
        self.depth = max(self.depth - 1, 0)


event.register("numba:compile", _Listener())


def compiling_seconds(last: float) -> float:
    """How many of the `last` seconds went on compiling."""
    now = time.monotonic()
    return sum(max(min(end, now) - max(start, now - last), 0.0) for start, end in _spans)
