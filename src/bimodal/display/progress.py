"""The progress bar, for a terminal and for a notebook."""

from __future__ import annotations

import sys
import time
from abc import ABC, abstractmethod
from typing import Any, TextIO

from bimodal.display.status import Status
from bimodal.events import Event

DELAY = 1.0  # seconds; a shorter fit needs no bar


class Bar(ABC):
    """Shows nothing of a fit that ends before `delay` seconds."""

    def __init__(self, delay: float) -> None:
        self.delay = delay
        self._status = Status()
        self._began = time.monotonic()

    def draw(self, news: list[Event], outcome: str | None) -> None:
        status, now = self._status, time.monotonic() - self._began
        if now < self.delay:
            return
        for event in news:
            status.add(event)
        status.outcome = status.outcome or outcome
        now = max(now, status.seconds)
        self.show(status.doing, status.fraction(now), status.details(now), outcome is not None)

    @abstractmethod
    def show(self, doing: str, fraction: float, details: str, last: bool) -> None: ...


class TerminalBar(Bar):
    def __init__(self, delay: float, stream: TextIO) -> None:
        super().__init__(delay)
        self._stream = stream
        self._line: Any = None

    def show(self, doing: str, fraction: float, details: str, last: bool) -> None:
        if self._line is None:
            self._line = _start_line(self._stream)
        self._line.n, self._line.bar_format = fraction, f"{doing:<10} |{{bar:10}}| {details}"
        if last:
            self._line.close()
        else:
            self._line.refresh()


def _start_line(stream: TextIO) -> Any:
    from tqdm import tqdm

    class Line(tqdm):  # type: ignore[type-arg]
        def refresh(self, *_: Any, **__: Any) -> None:
            # If a write fails, tqdm's own keeps the lock that every bar of the process needs.
            with self.get_lock():  # type: ignore[no-untyped-call]
                super().refresh(nolock=True)

    return Line(total=1, file=stream, dynamic_ncols=True, bar_format=" ")


class NotebookBar(Bar):
    """Plain HTML, which needs no widget extension."""

    _handle: Any = None

    def show(self, doing: str, fraction: float, details: str, last: bool) -> None:
        from IPython.display import display

        html = (
            f'<progress value="{fraction:.3f}" max="1" style="vertical-align: middle"></progress> '
            f"<b>{doing}</b> {details}"
        )
        bundle = {"text/html": html, "text/plain": f"{doing}: {details}"}
        if self._handle is None:
            self._handle = display(bundle, raw=True, display_id=True)  # type: ignore[no-untyped-call]
        else:
            self._handle.update(bundle, raw=True)


def choose_bar(progress: bool | None, stream: TextIO | None) -> Bar | None:
    """`True` draws at once and anywhere; `None` after a while, and only if someone can see it."""
    if progress is not None and not progress:
        return None
    delay = 0.0 if progress else DELAY
    if in_notebook():
        return NotebookBar(delay)
    if stream is not None and (progress or _is_terminal(stream)):
        return TerminalBar(delay, stream)
    return None


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def _is_terminal(stream: TextIO) -> bool:
    try:
        return stream.isatty()
    except (AttributeError, ValueError):  # a stand-in for a stream, or a closed one
        return False
