"""Which cluster a source is read on, and whether its workers can hold the blocks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Literal

from dask.utils import format_bytes
from distributed import Client, Future, get_client
from distributed.utils import thread_state

from bimodal.sources.source import Batch, Source

# A worker pauses at 0.8 of its limit and is killed at 0.95, and Python itself needs some.
USABLE_MEMORY = 0.7


def in_task() -> bool:
    return getattr(thread_state, "execution_state", None) is not None


def _address(client: Any) -> str:
    return str(client.scheduler.address)


def find_client(client: Client | Literal[False] | None, source: Source | None) -> Client | None:
    """The client to use. A fit that is itself a task stays in its worker unless told otherwise."""
    if not (client is None or client is False or isinstance(client, Client)):
        raise TypeError(f"client must be a distributed.Client, None or False, not {client!r}.")
    nodes = () if source is None else source.graph.values()
    if (held := next((node for node in nodes if isinstance(node, Future)), None)) is not None:
        owner = held.client or client or get_client()
        client = owner if client is None else client
        if client is False or _address(client) != _address(owner):
            raise ValueError(
                f"The data is persisted on the cluster of {owner!r}, and can be fitted only there. "
                "Leave out `client`, or give the array as it was before `persist`."
            )
    if client is False:
        return None
    if client is None:
        with suppress(ValueError):
            client = None if in_task() else Client.current()
    if client is not None and client.asynchronous:
        raise ValueError("bimodal needs a blocking Client, not one with asynchronous=True.")
    return client


def check_batches_fit(batches: Sequence[Batch], workers: Iterable[dict[str, Any]]) -> None:
    """Refuse a block that would kill one worker after another."""
    largest = max(batches, key=lambda batch: batch.n_bytes or 0)
    for worker in workers:
        n_at_once = min(worker["nthreads"], len(batches))
        allowed = int(USABLE_MEMORY * (worker["memory_limit"] or 0) / n_at_once)
        if allowed and largest.n_bytes and largest.n_bytes > allowed:
            raise MemoryError(
                f"Reading {largest.where} needs {format_bytes(largest.n_bytes)}, but a worker "
                f"with {format_bytes(worker['memory_limit'])} and {worker['nthreads']} thread(s) "
                f"can spare {format_bytes(allowed)} for a task. Use smaller chunks, or give each "
                "thread more memory."
            )
