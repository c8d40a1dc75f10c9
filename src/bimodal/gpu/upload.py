"""Streaming rows to the GPU through pinned memory, copying while it computes."""

from __future__ import annotations

import collections
import functools
import itertools
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import cupy
import cupyx
import numpy as np

from bimodal.gpu.launch import Array

LOAD_BYTES = 2**28
_AHEAD = 3  # loads that are gathered or on their way while the caller works on one

Columns = Sequence[Any]  # rows, and their weights or None

# One thread copies far more slowly than the bus does, so several gather each load. Tasks start in
# order, so a task that waits for earlier ones cannot starve them.
_copiers = ThreadPoolExecutor(min(os.cpu_count() or 1, 12) + 2, "bimodal-copy")


@functools.cache
def _copy_stream() -> Any:
    return cupy.cuda.Stream(non_blocking=True)


def upload(blocks: Iterable[Columns]) -> Iterator[Columns]:
    """The same rows on the GPU, joined into loads whose sizes follow from the blocks' alone."""
    abandoned = threading.Event()
    runs = _runs(itertools.takewhile(lambda _: not abandoned.is_set(), blocks))

    def start() -> list[Any]:
        run = next(runs, [])
        return [] if abandoned.is_set() else [_start(column) for column in zip(*run, strict=True)]

    reader = ThreadPoolExecutor(1, "bimodal-upload")
    coming = collections.deque(reader.submit(start) for _ in range(_AHEAD))
    try:
        while load := coming.popleft().result():
            load = [column.result() if isinstance(column, Future) else column for column in load]
            coming.append(reader.submit(start))
            yield load
    finally:  # the garbage collector may run this, so it must not wait
        abandoned.set()
        reader.shutdown(wait=False)


def _runs(blocks: Iterable[Columns]) -> Iterator[list[Columns]]:
    run: list[Columns] = []
    n_bytes = 0
    for block in blocks:
        size = len(block[0]) * max(block[0].shape[1] * block[0].itemsize, 32)  # results need room
        if run and n_bytes + size > LOAD_BYTES:
            yield run
            run, n_bytes = [], 0
        if size:
            run.append(block)
            n_bytes += size
    if run:
        yield run


def _start(blocks: Sequence[Any]) -> Future[Array] | Array | None:
    """Begin to join one column of a load on the GPU."""
    if blocks[0] is None or all(isinstance(block, cupy.ndarray) for block in blocks):
        return blocks[0] if blocks[0] is None or len(blocks) == 1 else cupy.concatenate(blocks)
    edges = [0, *itertools.accumulate(map(len, blocks))]
    target = cupy.empty((edges[-1], *blocks[0].shape[1:]), blocks[0].dtype)
    # Kernels that are already queued may still read the memory that `target` was given.
    free, pinned = cupy.cuda.Stream.null.record(), cupyx.empty_pinned(target.shape, target.dtype)

    def gather(places: range) -> None:
        for i in places:
            np.copyto(pinned[edges[i] : edges[i + 1]], cupy.asnumpy(blocks[i]))

    def send() -> Array:
        for copy in copies:
            copy.result()
        stream = _copy_stream()
        stream.wait_event(free)
        # In several copies, so that the caller's own small ones can cross between them.
        for first in range(0, len(target), length := len(target) // 16 + 1):
            target[first : first + length].set(pinned[first : first + length], stream=stream)
        stream.record().synchronize()
        return target

    step = min(len(blocks), 24)
    copies = [_copiers.submit(gather, range(i, len(blocks), step)) for i in range(step)]
    return _copiers.submit(send)
