"""A Dask collection's blocks, grouped into batches that compute their own blocks if they can."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from dask.highlevelgraph import HighLevelGraph

from bimodal.rows.block import Block
from bimodal.sources.conversion import coalesce
from bimodal.sources.graphs.annotations import annotations_of
from bimodal.sources.graphs.shuffles import align_shuffles
from bimodal.sources.graphs.stages import find_shared, in_stages
from bimodal.sources.graphs.tasks import (
    Tasks,
    count_uses,
    futures_in,
    is_barrier,
    is_task,
    optimize,
    private_tasks,
    run_tasks,
)
from bimodal.sources.source import Batch, describe_rows

_GROUP_BYTES = 32 * 2**20
_MIN_BATCHES = 64  # a small block may still be slow to make, so leave work for every thread
_UNKNOWN_GROUP = 16


class LazyBlock(NamedTuple):
    """``cut(*values_of_keys, *arrays)`` yields its blocks."""

    cut: Callable[..., Iterator[Block]]
    keys: tuple[Hashable, ...]
    n_rows: int | None
    n_bytes: int | None
    arrays: tuple[Any, ...] = ()
    n_spare: int = 0  # bytes of the copies that making it may take


def group_size(n_blocks: int, block_bytes: int | None) -> int:
    """How many consecutive blocks make a batch, so that tiny ones do not each cost a task."""
    by_size = _UNKNOWN_GROUP if block_bytes is None else _GROUP_BYTES // max(block_bytes, 1)
    return max(1, min(n_blocks // _MIN_BATCHES, by_size))


@dataclass(frozen=True)
class _ReadBlocks:
    blocks: Sequence[LazyBlock]  # with their arrays' positions in place of the arrays
    tasks: Sequence[Tasks]  # for each block, those that the batch runs itself
    keys: tuple[Hashable, ...]

    def __call__(self, *values: Any) -> Iterator[Block]:
        known = dict(zip(self.keys, values[len(values) - len(self.keys) :], strict=True))
        blocks = self._blocks(values, known)
        return coalesce(blocks) if len(self.blocks) > 1 else blocks

    def _blocks(self, arrays: Sequence[Any], known: Mapping[Hashable, Any]) -> Iterator[Block]:
        for block, tasks in zip(self.blocks, self.tasks, strict=True):
            yield from block.cut(
                *run_tasks(tasks, block.keys, known),
                *(arrays[position] for position in block.arrays),
            )


def plan_batches(
    original: HighLevelGraph, blocks: Sequence[LazyBlock], weight_keys: Sequence[Hashable] | None
) -> tuple[list[Batch], Tasks, list[Hashable]]:
    """Batches of `blocks`, the tasks that are left to the scheduler, and `Source.shared`.

    `weight_keys` is None unless weights are matched to rows by position, and empty if they are in
    memory.
    """
    keys = [key for block in blocks for key in block.keys]
    graph = optimize(original, keys)
    if weight_keys is not None:
        align_shuffles(graph, set(keys).difference(weight_keys), weight_keys)
    kept: list[Hashable] = []
    if shared := find_shared(graph, [block.keys for block in blocks]):
        graph, names, kept = in_stages(graph, keys, shared)
        blocks = [block._replace(keys=tuple(map(names.get, block.keys))) for block in blocks]
    batches = as_batches(blocks, _take_own_tasks(graph, blocks, set(kept)))
    # Futures name the client that holds them, and keep their data alive.
    wanted = {key for batch in batches for key in batch.keys}
    wanted.update(*(task.dependencies for task in graph.values()))
    if wanted - graph.keys():
        graph.update((key, future) for key, future in futures_in(original) if key in wanted)
    return batches, graph, kept


def as_batches(blocks: Sequence[LazyBlock], own: Sequence[Tasks]) -> list[Batch]:
    """`own` holds, for each block, the tasks that its batch runs itself."""
    sizes = [block.n_bytes for block in blocks]
    largest = None if None in sizes else max(filter(None, sizes), default=0)
    step = group_size(len(blocks), largest)
    batches = []
    start: int | None = 0
    for first in range(0, len(blocks), step):
        batch = _batch(blocks[first : first + step], own[first : first + step], first, start)
        start = None if start is None or batch.n_rows is None else start + batch.n_rows
        batches.append(batch)
    return batches


def _take_own_tasks(graph: Tasks, blocks: Sequence[LazyBlock], kept: set[Hashable]) -> list[Tasks]:
    """Remove and return, for each block, the tasks that its batch can run itself.

    Such a block never waits in a worker's memory or travels. A task stays in the graph if anything
    else needs it, if its inputs would pile up while a batch waits for all of them, or if it has
    annotations for the scheduler to honour.
    """
    uses = count_uses(graph, (block.keys for block in blocks))

    def is_held_anyway(key: Hashable) -> bool:
        if key in kept or not is_task(graph, key):
            return True
        return uses[key] >= len(blocks) > 1 and not is_barrier(graph[key])

    def take(block: LazyBlock) -> Tasks:
        tasks, left = private_tasks(graph, block.keys, uses), set()
        n_first = 0
        for key, task in tasks.items():
            n_first += tasks.keys().isdisjoint(task.dependencies)
            if (
                key in kept
                or annotations_of(task)
                or not all(
                    need not in left if need in tasks else is_held_anyway(need)
                    for need in task.dependencies
                )
            ):
                left.add(key)
        if n_first > 2 and len(blocks) < _MIN_BATCHES:
            return {}  # the many chunks of a block are worth reading in parallel
        for key in reversed(tasks) if left else ():
            if key in left:
                left.update(tasks[key].dependencies)
        return {key: task for key, task in tasks.items() if key not in left}

    own = [take(block) for block in blocks]
    for key in itertools.chain.from_iterable(own):
        del graph[key]
    return own


def _batch(
    blocks: Sequence[LazyBlock], own: Sequence[Tasks], first: int, start: int | None
) -> Batch:
    keys: dict[Hashable, None] = {}
    arrays: list[Any] = []
    bare = []
    one_by_one = True
    for block, tasks in zip(blocks, own, strict=True):
        needs = (need for task in tasks.values() for need in task.dependencies)
        keys.update((key, None) for key in (*block.keys, *needs) if key not in tasks)
        one_by_one &= all(key in tasks for key in block.keys)
        positions = tuple(range(len(arrays), len(arrays) + len(block.arrays)))
        bare.append(block._replace(arrays=positions) if positions else block)
        arrays.extend(block.arrays)
    sizes = [block.n_bytes for block in blocks]
    n_rows = _total([block.n_rows for block in blocks])
    where = f"block {first}" if len(blocks) == 1 else f"blocks {first} to {first + len(blocks) - 1}"
    return Batch(
        _ReadBlocks(bare, own, tuple(keys)),
        where + describe_rows(start, n_rows),
        n_rows,
        # Blocks that the batch makes itself come one at a time.
        max(filter(None, sizes), default=0) if one_by_one and None not in sizes else _total(sizes),
        tuple(arrays),
        tuple(keys),
        n_spare=max(block.n_spare for block in blocks) if one_by_one else 0,
    )


def _total(values: Sequence[int | None]) -> int | None:
    return None if None in values else sum(filter(None, values))
