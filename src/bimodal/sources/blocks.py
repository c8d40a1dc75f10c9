"""Choosing blocks for stored arrays, and narrowing blocks that would not fit in memory."""

from __future__ import annotations

import math
import uuid
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.task_spec import DataNode

from bimodal.sources.graph import group_size
from bimodal.sources.grid import is_known
from bimodal.sources.tasks import futures_in, optimize

MAX_BLOCK_BYTES = 220 * 10**6  # with its copies, it fits a worker of 1 GB
_CONTIGUOUS_BYTES = 4 * 2**20


def fresh_name(prefix: str = "read") -> str:
    """A name made from the path would stay the same after the data is rewritten."""
    return f"{prefix}-{uuid.uuid4().hex}"


def shared(value: Any) -> Any:
    """`value` as one key of a graph, so that it travels to each worker once, not with each task."""
    name = fresh_name("job")
    return Delayed(name, {name: DataNode(name, value)})


def block_shape(
    shape: Sequence[int], stored: Sequence[int] | None, row_bytes: int, n_across: int = 1
) -> list[int]:
    """A block's extent along the row axes: whole `stored` chunks, since each is decoded whole.

    `n_across` stored chunks make up a row. Where they would not fit in memory together, blocks
    are cut smaller and chunks are decoded more than once.
    """
    if stored is None:
        stored = _grown(shape, [1] * len(shape), _CONTIGUOUS_BYTES // row_bytes)
    block = [max(1, min(pair)) for pair in zip(shape, stored, strict=True)]
    n_chunks = math.prod(-(-length // step) for length, step in zip(shape, block, strict=True))
    block = _grown(shape, block, group_size(n_chunks, math.prod(block) * row_bytes))
    for axis in range(len(block)) if n_across > 1 else ():
        n_cuts = -(-math.prod(block) * row_bytes // MAX_BLOCK_BYTES)
        block[axis] = -(-block[axis] // n_cuts)
    return block


def _grown(shape: Sequence[int], block: Sequence[int], factor: int) -> list[int]:
    grown = list(block)
    for axis in reversed(range(len(shape))):
        times = max(1, min(factor, -(-shape[axis] // block[axis])))
        grown[axis] = max(1, min(shape[axis], block[axis] * times))
        factor //= times
    return grown


def narrowed(parts: Sequence[Any]) -> Sequence[Any]:
    """Dask arrays whose blocks of whole rows fit in memory, as those of one map a chunk do not.

    Rechunking would hold every chunk at once. Instead, each band of rows gets a graph of its own,
    in which a chunk is dropped once its band is cut out. Dask passes that cut down to the file
    where it can; otherwise a chunk is read once for each band.
    """
    chunks = parts[0].chunks[:-1]
    if not is_known(chunks) or sum(part.numblocks[-1] for part in parts) < 4:
        return parts
    largest = [max(lengths) for lengths in chunks]
    n_bytes = math.prod(largest) * sum(part.shape[-1] * part.dtype.itemsize for part in parts)
    if n_bytes <= 2 * MAX_BLOCK_BYTES:
        return parts
    n_bands = -(-n_bytes // MAX_BLOCK_BYTES)
    axis = next((i for i, n in enumerate(largest) if n >= n_bands), largest.index(max(largest)))
    step = -(-largest[axis] // n_bands)
    bands, start = [], 0
    for length in chunks[axis]:
        stop = start + length
        bands += [slice(i, min(i + step, stop)) for i in range(start, stop, step)]
        start = stop
    return [_in_bands(part, axis, bands) for part in parts]


def _in_bands(part: Any, axis: int, bands: Sequence[slice]) -> Any:
    slices = [part[(*[slice(None)] * axis, band)] for band in bands]
    if next(futures_in(part.dask), None) is None:
        slices = [_with_own_tasks(band) for band in slices]
    return da.concatenate(slices, axis)


def _with_own_tasks(array: Any) -> Any:
    """The same array, sharing no task with any other, only the data in its graph."""
    name = fresh_name("band")
    keys = [(array.name, *index) for index in np.ndindex(array.numblocks)]
    graph = optimize(array.dask, keys)
    tasks = [key for key, node in graph.items() if not isinstance(node, DataNode)]
    renamed: dict[Any, Any] = {key: (f"{name}-input", i) for i, key in enumerate(tasks)}
    renamed.update((key, (name, *key[1:])) for key in keys)
    own = {}
    for key, node in graph.items():
        new = renamed.get(key, key)
        own[new] = node.substitute(renamed, key=new)
    return da.Array(own, name, array.chunks, meta=array._meta)
