"""Keeping the blocks that a worker reads at once within its memory."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from bimodal.sources.source import Batch
from bimodal.threads import task_worker

# A worker pauses at 0.8 of its limit and is killed at 0.95, and Python itself needs some.
_USABLE = 0.7

_change = threading.Condition()
_held: dict[int, int] = {}  # bytes, by thread


def _need(batch: Batch) -> int:
    return (batch.n_bytes or 0) + batch.n_spare


def check_room(batches: Sequence[Batch], workers: Iterable[dict[str, Any]]) -> None:
    """Refuse a block that would kill one worker after another."""
    from dask.utils import format_bytes

    largest = max(batches, key=_need)
    for worker in workers:
        # Batches that make their own blocks take turns. Dask makes other blocks on every thread.
        n_at_once = 1 if largest.n_spare else min(worker["nthreads"], len(batches))
        allowed = int(_USABLE * (worker["memory_limit"] or 0) / n_at_once)
        if allowed and _need(largest) > allowed:
            raise MemoryError(
                f"Reading {largest.where} needs {format_bytes(_need(largest))}"
                f"{', copies included' if largest.n_spare else ''}, but a worker "
                f"with {format_bytes(worker['memory_limit'])} and {worker['nthreads']} thread(s) "
                f"can spare {format_bytes(allowed)} for a task. Store or make the data in smaller "
                "chunks (a rechunk still reads the large ones), or give the workers more memory."
            )


@contextmanager
def room_for(batch: Batch) -> Iterator[None]:
    """On a worker, wait until the batch's blocks fit beside those of other threads."""
    worker, thread = task_worker(), threading.get_ident()
    limit = 0 if worker is None else worker.memory_manager.memory_limit
    if not (limit and batch.n_spare) or thread in _held:
        yield
        return
    with _change:
        _change.wait_for(lambda: not _held or sum(_held.values()) + _need(batch) <= _USABLE * limit)
        _held[thread] = _need(batch)
    try:
        yield
    finally:
        with _change:
            del _held[thread]
            _change.notify_all()
