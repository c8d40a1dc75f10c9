"""A pass as one Dask graph, so that keys which batches share are computed once."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from dask.task_spec import DataNode, GraphNode, Task, TaskRef

from bimodal.parallel.tree import Fold, Work

Graph = dict[Any, GraphNode]


def needed_tasks(fold: Fold) -> Graph:
    """The source's tasks that the pass needs. Persisted keys drop out: the cluster has them."""
    graph = fold.source.graph
    needed: Graph = {}
    stack = [key for batch in fold.batches.values() for key in batch.keys]
    while stack:
        key = stack.pop()
        if key not in needed and isinstance(node := graph.get(key), GraphNode):
            needed[key] = node
            stack.extend(node.dependencies)
    return needed


def add_tree(
    graph: Graph,
    fold: Fold,
    arrays: Sequence[Sequence[Any]],
    work: Sequence[Any],
    ended: Callable[[], bool],
    token: str,
) -> dict[int, Any]:
    """Add the pass's own tasks to the source's, and return the key of each node."""
    batches = fold.batches
    work_key = f"bimodal-{fold.name}-settings-{token}"
    keys = {node: (f"bimodal-{fold.name}-{token}", node) for node in [*fold.done, *batches]}
    graph[work_key] = Task(work_key, Work, *work)
    graph.update({keys[node]: DataNode(keys[node], value) for node, value in fold.done.items()})
    n_users = Counter(key for batch in batches.values() for key in batch.keys)
    for (leaf, batch), own in zip(batches.items(), arrays, strict=True):
        key, index = keys[leaf], fold.order[leaf]
        needs: list[Any] = list(batch.keys)
        # A leaf that loads its own blocks may go to any worker that is free.
        loads = not own and all(
            n_users[need] > 1 and isinstance(graph.get(need), DataNode) for need in needs
        )
        graph[key] = Task(
            key,
            Work.leaf,
            TaskRef(work_key),
            index,
            dataclasses.replace(batch, arrays=()),
            ended,
            *own,
            *map(TaskRef, needs),
            _data_producer=loads,
        )
    for node, children in fold.tree.children.items():
        if children[0] in keys:
            key = keys[node] = (f"bimodal-{fold.name}-merge-{token}", node)
            results = (TaskRef(keys[child]) for child in children)
            graph[key] = Task(key, Work.join, TaskRef(work_key), node, *results)
    return keys


def locate(fold: Fold, key: Hashable) -> str:
    """A note that says where the source's own task `key` failed."""
    owners = [batch.where for batch in fold.source.batches if key in batch.keys]
    what = owners[0] if len(owners) == 1 else f"the input's chunk {key!r}"
    return f"This happened while bimodal was reading {what}."
