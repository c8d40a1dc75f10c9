"""A Dask collection's blocks, grouped into batches that compute their own blocks if they can."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from dask._task_spec import convert_legacy_graph
from dask.array import Array
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task

from bimodal.search.piece import Piece
from bimodal.sources.kinds import is_instance
from bimodal.sources.rows import coalesce
from bimodal.sources.source import Batch, describe_rows

_GROUP_BYTES = 32 * 2**20
_MIN_BATCHES = 64  # a small block may still be slow to make, so leave work for every thread
_UNKNOWN_GROUP = 16


class Block(NamedTuple):
    """``cut(*values_of_keys, *arrays)`` yields its pieces."""

    cut: Callable[..., Iterator[Piece]]
    keys: tuple[Hashable, ...]
    n_rows: int | None
    n_bytes: int | None
    arrays: tuple[Any, ...] = ()


def group_size(n_blocks: int, block_bytes: int | None) -> int:
    """How many consecutive blocks make a batch, so that tiny ones do not each cost a task."""
    by_size = _UNKNOWN_GROUP if block_bytes is None else _GROUP_BYTES // max(block_bytes, 1)
    return max(1, min(n_blocks // _MIN_BATCHES, by_size))


@dataclass(frozen=True)
class _ReadBlocks:
    blocks: Sequence[Block]  # with their arrays' positions in place of the arrays
    tasks: Mapping[Hashable, Any]
    keys: tuple[Hashable, ...]

    def __call__(self, *values: Any) -> Iterator[Piece]:
        known = dict(zip(self.keys, values[len(values) - len(self.keys) :], strict=True))
        pieces = self._pieces(values, known)
        return coalesce(pieces) if len(self.blocks) > 1 else pieces

    def _pieces(self, arrays: Sequence[Any], known: Mapping[Hashable, Any]) -> Iterator[Piece]:
        for block in self.blocks:
            yield from block.cut(
                *(
                    self.tasks[key](known) if key in self.tasks else known[key]
                    for key in block.keys
                ),
                *(arrays[position] for position in block.arrays),
            )


def plan_batches(
    original: HighLevelGraph, blocks: Sequence[Block]
) -> tuple[list[Batch], dict[Hashable, Any]]:
    """Batches of `blocks`, and the part of the optimised graph that is left to the scheduler."""
    graph = optimize(original, [key for block in blocks for key in block.keys])
    own = _take_own_tasks(graph, blocks)
    sizes = [block.n_bytes for block in blocks]
    largest = None if None in sizes else max(filter(None, sizes), default=0)
    step = group_size(len(blocks), largest)
    batches = []
    start: int | None = 0
    for first in range(0, len(blocks), step):
        batch = _batch(blocks[first : first + step], own, first, start)
        start = None if start is None or batch.n_rows is None else start + batch.n_rows
        batches.append(batch)
    # Optimising drops futures. They name the client that holds them, and keep their data alive.
    wanted = {key for batch in batches for key in batch.keys}
    wanted.update(*(task.dependencies for task in graph.values()))
    if wanted - graph.keys():
        graph.update((key, future) for key, future in futures_in(original) if key in wanted)
    return batches, graph


def optimize(graph: HighLevelGraph, keys: list[Any]) -> dict[Hashable, Any]:
    return dict(convert_legacy_graph(dict(Array.__dask_optimize__(graph, keys))))


def futures_in(graph: HighLevelGraph) -> Iterator[tuple[Hashable, Any]]:
    for layer in graph.layers.values():
        if layer.is_materialized():
            yield from (
                item for item in layer.items() if is_instance(item[1], "distributed", "Future")
            )


def _take_own_tasks(graph: dict[Hashable, Any], blocks: Sequence[Block]) -> dict[Hashable, Any]:
    """Remove and return the tasks that a batch can run itself, one block at a time.

    Such a block never waits in a worker's memory or travels. A task stays in the graph if anything
    else needs it, or if its inputs would pile up while a batch waits for all of them.
    """
    uses = Counter(key for block in blocks for key in block.keys)
    for task in graph.values():
        uses.update(task.dependencies)

    def is_held_anyway(key: Hashable) -> bool:
        return key not in graph or isinstance(graph[key], DataNode) or uses[key] >= len(blocks) > 1

    own = {}
    for block in blocks:
        # Many column chunks of one block are worth reading in parallel.
        for key in block.keys if len(block.keys) <= 2 or len(blocks) >= _MIN_BATCHES else ():
            task, chain = graph.get(key), [key]
            # Fusion leaves an alias from a block's key to the task that makes it.
            while (target := getattr(task, "target", None)) in graph and uses[target] == 1:
                task = graph[target]
                chain.append(target)
            if uses[key] > 1 or not isinstance(task, Task):
                continue
            if all(map(is_held_anyway, task.dependencies)):
                own[key] = task, chain
    for _, chain in own.values():
        for key in chain:
            del graph[key]
    return {key: task for key, (task, _) in own.items()}


def _batch(
    blocks: Sequence[Block], own: Mapping[Hashable, Any], first: int, start: int | None
) -> Batch:
    tasks = {key: own[key] for block in blocks for key in block.keys if key in own}
    keys: dict[Hashable, None] = {}
    arrays: list[Any] = []
    bare = []
    for block in blocks:
        for key in block.keys:
            keys.update(
                dict.fromkeys(sorted(own[key].dependencies, key=str) if key in own else [key])
            )
        positions = tuple(range(len(arrays), len(arrays) + len(block.arrays)))
        bare.append(block._replace(arrays=positions))
        arrays.extend(block.arrays)
    sizes = [block.n_bytes for block in blocks]
    one_by_one = all(key in own for block in blocks for key in block.keys)
    n_rows = _total([block.n_rows for block in blocks])
    where = f"block {first}" if len(blocks) == 1 else f"blocks {first} to {first + len(blocks) - 1}"
    return Batch(
        _ReadBlocks(bare, tasks, tuple(keys)),
        where + describe_rows(start, n_rows),
        n_rows,
        # Blocks that the batch makes itself come one at a time.
        max(filter(None, sizes), default=0) if one_by_one and None not in sizes else _total(sizes),
        tuple(arrays),
        tuple(keys),
    )


def _total(values: Sequence[int | None]) -> int | None:
    return None if None in values else sum(filter(None, values))
