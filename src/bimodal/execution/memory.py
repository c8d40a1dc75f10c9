"""Keeping the blocks that a worker reads at once within its memory."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

from bimodal.sources.graphs.worker_memory import USABLE, reserve
from bimodal.sources.source import Batch, Source

_FIX = (
    "Store or make the data in smaller chunks (a rechunk still reads the large ones), or give the "
    "workers more memory."
)


def _bytes_needed(batch: Batch) -> int:
    return (batch.n_bytes or 0) + batch.n_spare


def check_memory(source: Source, workers: Iterable[dict[str, Any]]) -> None:
    """Refuse a block that would kill one worker after another."""
    from dask.utils import format_bytes

    from bimodal.sources.graphs.chunking import COPIES

    batches, chunk_need = source.batches, (1 + COPIES) * source.chunk_bytes
    largest = max(batches, key=_bytes_needed)
    for worker in workers:
        limit = worker["memory_limit"] or 0
        if 0 < USABLE * limit < chunk_need and source.chunk_bytes > (largest.n_bytes or 0):
            raise MemoryError(
                f"The input is computed from chunks of {format_bytes(source.chunk_bytes)}. Reading "
                f"one needs {format_bytes(chunk_need)}, copies included, but a worker with "
                f"{format_bytes(limit)} can spare {format_bytes(int(USABLE * limit))}. {_FIX}"
            )
        # Batches that make their own blocks take turns. Dask makes other blocks on every thread.
        n_at_once = 1 if largest.n_spare else min(worker["nthreads"], len(batches))
        allowed = int(USABLE * limit / n_at_once)
        if allowed and _bytes_needed(largest) > allowed:
            raise MemoryError(
                f"Reading {largest.where} needs {format_bytes(_bytes_needed(largest))}"
                f"{', copies included' if largest.n_spare else ''}, but a worker "
                f"with {format_bytes(worker['memory_limit'])} and {worker['nthreads']} thread(s) "
                f"can spare {format_bytes(allowed)} for a task. {_FIX}"
            )


def memory_for(batch: Batch) -> AbstractContextManager[None]:
    """On a worker, wait until the batch's blocks fit beside those of other threads."""
    return reserve(_bytes_needed(batch) if batch.n_spare else 0)
