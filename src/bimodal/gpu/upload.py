"""Streaming rows to the GPU through pinned memory, copying while it computes."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import cupy
import cupyx
import numpy as np

from bimodal.gpu.launch import Array
from bimodal.threads import thread_map

LOAD_BYTES = 2**28
_AHEAD = 2  # one load is gathered and one is on its way while the caller works on a third

Columns = Sequence[Any]  # rows, and their weights or None


class _Load(NamedTuple):
    columns: list[Array | None]
    arrived: Any  # a CUDA event
    pinned: list[Any]  # must outlive the copy


def upload(pieces: Iterable[Columns]) -> Iterator[Columns]:
    """The same rows on the GPU, joined into loads whose sizes follow from the pieces' alone."""
    runs, copier = _runs(pieces), cupy.cuda.Stream(non_blocking=True)

    def send() -> _Load | None:
        run = next(runs, None)
        return None if run is None else _send(run, copier)

    sender = ThreadPoolExecutor(1, "bimodal-upload")
    coming = collections.deque(sender.submit(send) for _ in range(_AHEAD))
    try:
        while (load := coming[0].result()) is not None:
            load.arrived.synchronize()
            load.pinned.clear()
            coming.popleft()
            coming.append(sender.submit(send))
            yield load.columns
    finally:
        sender.shutdown(cancel_futures=True)
        copier.synchronize()


def _runs(pieces: Iterable[Columns]) -> Iterator[list[Columns]]:
    run: list[Columns] = []
    n_bytes = 0
    for piece in pieces:
        size = len(piece[0]) * max(piece[0].shape[1] * piece[0].itemsize, 32)  # results need room
        if run and n_bytes + size > LOAD_BYTES:
            yield run
            run, n_bytes = [], 0
        if size:
            run.append(piece)
            n_bytes += size
    if run:
        yield run


def _send(run: list[Columns], copier: Any) -> _Load:
    columns, pinned = [], []
    for parts in zip(*run, strict=True):
        if parts[0] is None or all(isinstance(part, cupy.ndarray) for part in parts):
            whole = parts[0] is None or len(parts) == 1
            columns.append(parts[0] if whole else cupy.concatenate(parts))
            continue
        shape = (sum(map(len, parts)), *parts[0].shape[1:])
        target = cupy.empty(shape, parts[0].dtype)
        # Kernels that are already queued may still read the memory that `target` was given.
        copier.wait_event(cupy.cuda.get_current_stream().record())
        pinned.append(_gather(parts, cupyx.empty_pinned(shape, target.dtype)))
        target.set(pinned[-1], stream=copier)
        columns.append(target)
    return _Load(columns, copier.record(), pinned)


def _gather(parts: Sequence[Any], out: Any) -> Any:
    """One thread copies far more slowly than the bus does."""
    places = np.split(out, np.cumsum([len(part) for part in parts[:-1]], dtype=int))
    thread_map(lambda i: np.copyto(places[i], cupy.asnumpy(parts[i])), range(len(parts)))
    return out
