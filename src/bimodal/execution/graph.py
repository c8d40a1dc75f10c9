"""A pass as one Dask graph, so that keys which batches share are computed once."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from dask.task_spec import DataNode, GraphNode, Task, TaskRef

from bimodal.execution.tree import Fold, Work
from bimodal.sources.source import Batch, Source
from bimodal.threads import dask_get

Graph = dict[Any, GraphNode]
Pack = Callable[[dict[int, Batch]], Callable[[], Mapping[int, Batch]]]

_MOST_LEAVES = 64  # in one task, which is the most that a lost worker wastes of each


def needed_tasks(source: Source, keys: Iterable[Hashable]) -> Graph:
    """The source's tasks that `keys` need. Futures drop out: the cluster has them."""
    needed: Graph = {}
    stack = list(keys)
    while stack:
        key = stack.pop()
        if key not in needed and isinstance(node := source.graph.get(key), GraphNode):
            needed[key] = node
            stack.extend(node.dependencies)
    return needed


def with_shared(source: Source, values: Iterable[Any]) -> Source:
    """The source, with these nodes or futures in place of the tasks for its shared keys."""
    graph = {**source.graph, **dict(zip(source.shared, values, strict=True))}
    return dataclasses.replace(source, graph=graph)


def compute_shared(source: Source, n_threads: int) -> Source:
    keys: list[Any] = list(source.shared)
    graph = noting_errors(source, needed_tasks(source, keys))
    values = dask_get(graph, keys, num_workers=n_threads, callbacks=())
    return dataclasses.replace(with_shared(source, map(DataNode, keys, values)), shared=())


class _Branch(NamedTuple):
    """A merge, and below it further branches or the indices of batches."""

    node: int
    children: tuple[_Branch | int, ...]


def _read(
    work: Work,
    branch: _Branch | int,
    unpack: Callable[[], Mapping[int, Batch]],
    ended: Callable[[], bool],
    keys: Sequence[Hashable],
    *inputs: Any,
) -> Any:
    """A whole branch of the tree, one batch at a time. `inputs` end with the values of `keys`."""
    batches, n_arrays = unpack(), len(inputs) - len(keys)
    values = dict(zip(keys, inputs[n_arrays:], strict=True))
    return _climb(work, branch, batches, ended, inputs[:n_arrays], values)


def _climb(
    work: Work,
    branch: _Branch | int,
    batches: Mapping[int, Batch],
    ended: Callable[[], bool],
    arrays: Sequence[Any],
    values: Mapping[Hashable, Any],
) -> Any:
    if isinstance(branch, _Branch):
        results = []
        for child in branch.children:
            ended()  # raises if the task is no longer wanted
            results.append(_climb(work, child, batches, ended, arrays, values))
        return work.join(branch.node, *results)
    batch = batches[branch]
    return work.leaf(branch, batch, ended, *arrays, *(values[key] for key in batch.keys))


def _branch(fold: Fold, node: int) -> _Branch | int:
    if node < fold.tree.n_leaves:
        return fold.order[node]
    return _Branch(node, tuple(_branch(fold, child) for child in fold.tree.children[node]))


def _starts(fold: Fold, node: int, loading: set[int], most: int) -> Iterator[int]:
    """The nodes that each become one task: leaves, or branches of up to `most` that load."""
    if node in fold.done:
        return
    leaves = fold.tree.leaves(node)
    if node < fold.tree.n_leaves or (len(leaves) <= most and loading.issuperset(leaves)):
        yield node
    else:
        for child in fold.tree.children[node]:
            yield from _starts(fold, child, loading, most)


def add_tree(
    graph: Graph,
    fold: Fold,
    arrays: Mapping[int, Sequence[Any]],
    work: Sequence[Any],
    ended: Callable[[], bool],
    token: str,
    least_tasks: int | None = None,
    pack: Pack = lambda batches: partial(dict, batches),
) -> dict[int, Any]:
    """Add the pass's own tasks to the source's, and return the key of each node that has one.

    `arrays` are each leaf's. Where that leaves `least_tasks`, one task takes a whole branch of the
    tree. The merges are the same, so unlike the batches this may follow from the cluster.
    """
    batches, shared = fold.batches, set(fold.source.shared)
    n_users = Counter(key for batch in batches.values() for key in batch.keys)
    common = {
        key
        for key, n in n_users.items()
        if key in shared or (n > 1 and isinstance(graph.get(key), DataNode))
    }
    # A leaf that loads its own blocks may go to any worker that is free.
    loading = {
        leaf for leaf, batch in batches.items() if not arrays[leaf] and common >= set(batch.keys)
    }
    most = min(len(batches) // least_tasks, _MOST_LEAVES) if least_tasks else 1

    work_key = f"bimodal-{fold.name}-settings-{token}"
    graph[work_key] = Task(work_key, Work, *work)
    name, settings = f"bimodal-{fold.name}-{token}", TaskRef(work_key)
    keys = {node: (name, node) for node in fold.done}
    graph.update({keys[node]: DataNode(keys[node], value) for node, value in fold.done.items()})
    for node in _starts(fold, fold.tree.root, loading, most):
        leaves = fold.tree.leaves(node)
        own = {fold.order[leaf]: _bare(batches[leaf]) for leaf in leaves}
        needs: Any = tuple({key: None for batch in own.values() for key in batch.keys})
        key = keys[node] = (name, node)
        graph[key] = Task(
            key,
            _read,
            settings,
            _branch(fold, node),
            pack(own),
            ended,
            needs,
            *arrays[leaves[0]],
            *map(TaskRef, needs),
            _data_producer=leaves[0] in loading,
        )
    for node, children in fold.tree.children.items():
        if children[0] in keys:
            key = keys[node] = (f"bimodal-{fold.name}-merge-{token}", node)
            results = (TaskRef(keys[child]) for child in children)
            graph[key] = Task(key, Work.join, settings, node, *results)
    return keys


def _bare(batch: Batch) -> Batch:
    return dataclasses.replace(batch, arrays=()) if batch.arrays else batch


def locate(source: Source, key: Hashable) -> str:
    """A note that says where the source's own task `key` failed."""
    owners = [batch.where for batch in source.batches if key in batch.keys]
    what = owners[0] if len(owners) == 1 else f"the input's chunk {key!r}"
    return f"This happened while bimodal was reading {what}."


def noting_errors(source: Source, graph: Graph) -> Graph:
    """For threads: the source's tasks, each of which adds its position to an error."""

    def compute(key: Any, needs: list[Any], *values: Any) -> Any:
        try:
            return graph[key](dict(zip(needs, values, strict=True)))
        except Exception as error:
            error.add_note(locate(source, key))
            raise

    def noting(key: Any, needs: list[Any]) -> Task:
        return Task(key, compute, key, needs, *map(TaskRef, needs))

    return {
        key: node if isinstance(node, DataNode) else noting(key, list(node.dependencies))
        for key, node in graph.items()
    }
