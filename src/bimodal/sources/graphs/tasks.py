"""Walking the tasks behind a Dask collection, and finding those that belong to one chunk."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, GraphNode, Task, TaskRef

from bimodal._compat import as_tasks
from bimodal.sources.graphs.annotations import annotated, annotations_of, attach, is_annotated
from bimodal.sources.kinds import is_instance

Tasks = dict[Hashable, Any]


def optimize(graph: HighLevelGraph, keys: list[Any]) -> Tasks:
    """The tasks that `keys` need. Those of a persisted array are left out: see `futures_in`."""
    from dask.array.core import Array

    if not is_annotated(graph):
        return as_tasks(Array.__dask_optimize__(graph, keys))
    tasks = as_tasks(graph.cull(set(keys)))
    attach(graph, tasks)
    return tasks


def after(keys: Iterable[Any], task: Any) -> Task:
    """`task`, to start once `keys` are computed."""
    return annotated(Task(task.key, last, *map(TaskRef, keys), task), annotations_of(task))


def last(*values: Any) -> Any:
    return values[-1]


def futures_in(graph: HighLevelGraph) -> Iterator[tuple[Hashable, Any]]:
    for layer in graph.layers.values():
        if layer.is_materialized():
            yield from (
                item for item in layer.items() if is_instance(item[1], "distributed", "Future")
            )


def is_task(graph: Mapping[Hashable, Any], key: Hashable) -> bool:
    """Whether `key` has to be computed, being neither data in the graph nor persisted."""
    return key in graph and not isinstance(graph[key], DataNode)


def is_barrier(task: Any) -> bool:
    """Whether it ends a shuffle between workers, whose tasks only the scheduler may place."""
    return type(task).__module__.startswith("distributed.shuffle")


def is_disk_barrier(key: Hashable) -> bool:
    """Whether it ends a shuffle on disk, which passes its rows by side effects."""
    return isinstance(key, tuple) and len(key) == 1 and str(key[0]).startswith("barrier-")


def upstream(
    graph: Mapping[Hashable, Any],
    keys: Iterable[Hashable],
    known: Container[Hashable] = (),
    *,
    with_data: bool = False,
) -> Iterator[Hashable]:
    """The tasks of `keys`, and all that they need apart from what is `known`.

    `with_data` adds the keys of data in the graph. Futures are left out: the cluster has them.
    """
    stack = list(dict.fromkeys(keys))
    seen = set(stack)
    while stack:
        node = graph.get(key := stack.pop())
        if isinstance(node, GraphNode) and (with_data or not isinstance(node, DataNode)):
            yield key
            needs = [need for need in node.dependencies if need not in seen and need not in known]
            seen.update(needs)
            stack += needs


def count_uses(graph: Tasks, chunks: Iterable[Sequence[Hashable]]) -> Counter[Hashable]:
    uses = Counter(key for keys in chunks for key in keys)
    uses.update(need for task in graph.values() for need in task.dependencies)
    return uses


def private_tasks(graph: Tasks, keys: Sequence[Hashable], uses: Mapping[Hashable, int]) -> Tasks:
    """The tasks that only the chunk made of `keys` needs, in an order in which they can run."""
    found = []
    seen: dict[Hashable, int] = {}
    stack = list(keys)
    while stack:
        key = stack.pop()
        seen[key] = seen.get(key, 0) + 1
        if seen[key] == uses[key] and is_task(graph, key):
            found.append(key)
            stack += graph[key].dependencies
    return {key: graph[key] for key in reversed(found)}


def run_tasks(tasks: Tasks, keys: Sequence[Hashable], known: Mapping[Hashable, Any]) -> list[Any]:
    """The values of `keys`. Any other result is dropped after its last use."""
    last_use = {need: key for key, task in tasks.items() for need in task.dependencies}
    values = dict(known)
    for key, task in tasks.items():
        values[key] = task(values)
        for need in task.dependencies:
            if last_use[need] == key and need not in keys:
                del values[need]
    return [values[key] for key in keys]
