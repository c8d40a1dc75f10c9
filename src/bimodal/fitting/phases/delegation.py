"""Running a short search inside one task, where its rounds do not wait for the scheduler."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from bimodal import clock
from bimodal.coreset.coreset import Coreset
from bimodal.events import Event
from bimodal.execution.threads import ThreadExecutor
from bimodal.fitting.phases.first_read import CoresetHandle
from bimodal.fitting.run import Run
from bimodal.kernels.arrays import Doubles
from bimodal.sources.source import Source

T = TypeVar("T")

_News = list[tuple[Event, Doubles | None]]


class _Recorded(Run):
    """A run that keeps its events, each with the lanes' best centres at that moment."""

    news: _News

    def notify(self, event: Event) -> bool:
        self.news.append((event, self.centers))
        return False


def delegate(step: Callable[..., T], run: Run, held: CoresetHandle, *args: Any) -> T:
    """``step(run, held, *args)`` on the threads of the worker that holds the coreset.

    The step may not read the source. Its events are announced once it is over.
    """
    source = Source((), run.source.n_features, run.source.itemsize, run.source.in_memory)
    call = (step, source, run.settings, run.seconds, run.scale, held._replace(handle=None))
    result: T
    ((result, news),) = run.executor.map("search", _step, [(*call, held.handle, *args)], True)
    for event, centers in news:
        run.centers = centers  # what a callback that stops the fit here would get on threads
        run.emit(event)
    return result


def _step(
    step: Callable[..., T],
    source: Source,
    settings: Any,
    seconds: float,
    scale: float,
    held: CoresetHandle,
    coreset: Coreset,
    *args: Any,
) -> tuple[T, _News]:
    with ThreadExecutor() as executor:
        run = _Recorded(executor, source, settings, began=clock.now() - seconds)
        run.news, run.scale = [], scale
        return step(run, held._replace(handle=coreset), *args), run.news
