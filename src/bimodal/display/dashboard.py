"""Carrying a fit's events to the scheduler, and serving a page there from Dask's own dashboard."""

from __future__ import annotations

import logging
import uuid
from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING, Any

from distributed import Client, SchedulerPlugin

from bimodal import events
from bimodal._compat import add_dashboard_page, dashboard_prefix
from bimodal.display.status import Status

if TYPE_CHECKING:
    from distributed import Scheduler

TOPIC = "bimodal"
ROUTE = "/individual-bimodal"  # dask-labextension offers each "individual" page as a panel
MAX_FITS = 8  # whose status the scheduler keeps


class Feed:
    """Sends one fit's events to the scheduler, a few at a time."""

    delay = 0.0

    def __init__(self, client: Client) -> None:
        self._client = client
        self._fit = uuid.uuid4().hex
        self._registered = False

    def draw(self, news: list[events.Event], outcome: str | None) -> None:
        if not self._registered:
            self._client.register_plugin(Fits())
            self._registered = True
        if news or outcome:
            plain = [(type(event).__name__, vars(event)) for event in news]
            self._client.log_event(TOPIC, {"fit": self._fit, "events": plain, "outcome": outcome})


class Fits(SchedulerPlugin):
    """The status of the latest fits, kept on the scheduler."""

    name = "bimodal"
    idempotent = True

    def __init__(self) -> None:
        self.statuses: dict[str, Status] = {}  # in the order of their latest messages
        self.n_messages = 0
        self.prefix: str | None = None  # of the dashboard's paths, once the page is served
        self._shown: str | None = None

    async def start(self, scheduler: Scheduler) -> None:
        try:
            self._serve(scheduler)
        except Exception:
            logging.getLogger("bimodal").info("The dashboard page is missing.", exc_info=True)

    def log_event(self, topic: str | Collection[str], msg: Any) -> None:
        if topic != TOPIC:
            return
        fit, shown = msg["fit"], self.shown
        # Fits that run side by side do not take the page from one another.
        if fit not in self.statuses or shown.outcome:
            self._shown = fit
        status = self.statuses[fit] = self.statuses.pop(fit, Status())
        if len(self.statuses) > MAX_FITS:
            del self.statuses[next(iter(self.statuses))]
        for name, fields in msg["events"]:
            status.add(getattr(events, name)(**fields))
        status.outcome = status.outcome or msg["outcome"]
        self.n_messages += 1

    @property
    def shown(self) -> Status:
        return self.statuses.get(self._shown or "") or Status(outcome="waiting for a fit")

    def _serve(self, scheduler: Scheduler) -> None:
        if (prefix := dashboard_prefix(scheduler)) is not None:
            from bimodal.display.page import make_document

            draw = partial(make_document, latest=lambda: (self.n_messages, self.shown))
            add_dashboard_page(scheduler, ROUTE, "Bimodal", draw)
            self.prefix = prefix


def page_link(client: Client | None) -> str:
    client = client or Client.current()
    client.register_plugin(Fits())
    if (prefix := client.run_on_scheduler(_prefix)) is None:
        raise RuntimeError(
            "This cluster serves no dashboard. Install bokeh where its scheduler runs "
            '(pip install "bimodal[dashboard]") and start it with the dashboard on.'
        )
    # Dask's own link has the prefix only if the user's configuration puts it there.
    root = client.dashboard_link.removesuffix("/status").removesuffix(prefix)
    return f"{root}{prefix}{ROUTE}"


def _prefix(dask_scheduler: Any) -> Any:
    return dask_scheduler.plugins[Fits.name].prefix


def dask_setup(scheduler: Scheduler) -> Any:
    """For `dask scheduler --preload bimodal.display.dashboard`: serve the page from the start."""
    return scheduler.register_scheduler_plugin(Fits(), idempotent=True)
