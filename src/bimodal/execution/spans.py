"""The one span under which Dask files the tasks of all fits.

Dask keeps each span, and each group of tasks in it, for as long as the scheduler lives.
"""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

import dask

_NAME = "bimodal"
_MOST_GROUPS = 100


def in_span() -> AbstractContextManager[None]:
    """Like `distributed.span`, but always the same one. It nests in the caller's own."""
    outer = dask.get_annotations().get("span", {"name": (), "ids": ()})
    ids = (*outer["ids"], "-".join([_NAME, *outer["ids"]]))
    return dask.annotate(span={"name": (*outer["name"], _NAME), "ids": ids})


def forget_old_groups(scheduler: Any) -> None:
    """On the scheduler, drop the records of tasks long gone. A caller's span keeps its own."""
    spans = scheduler.extensions.get("spans")
    if spans is not None and (span := spans.spans.get(_NAME)) is not None:
        gone = [g for g in span.groups if scheduler.task_groups.get(g.name) is not g]
        span.groups.difference_update(sorted(gone, key=lambda g: g.stop)[:-_MOST_GROUPS])
