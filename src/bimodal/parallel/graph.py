"""A pass as one Dask graph, so that keys which batches share are computed once."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from dask._task_spec import convert_legacy_graph
from dask.task_spec import DataNode, GraphNode, List, Task, TaskRef

from bimodal.parallel.tree import Fold, Work
from bimodal.sources.source import Batch

# A key with more private ancestors than this is a computation worth spreading over workers.
MAX_FUSED_PER_KEY = 64

Graph = dict[Any, GraphNode]


class Leaf(NamedTuple):
    """A batch, with the tasks that only it needs. They run inside its task, so that its blocks
    never travel and a thousand tiny chunks cost the scheduler one task."""

    position: int  # among the source's batches
    batch: Batch  # without its arrays
    fused: list[tuple[Hashable, GraphNode]]  # each after those it needs
    shared: tuple[Hashable, ...]  # the keys that it takes from other tasks

    def run(
        self, work: Work, ended: Callable[[], bool], arrays: Sequence[Any], *shared: Any
    ) -> Any:
        def load() -> list[Any]:
            given = dict(zip(self.shared, shared, strict=True))
            made: dict[Hashable, Any] = {}

            def take(key: Hashable) -> Any:
                return given[key] if key in given else made.pop(key)

            for key, node in self.fused:
                made[key] = node({need: take(need) for need in node.dependencies})
            return [*arrays, *map(take, self.batch.keys)]

        return work.leaf(self.position, self.batch, load, ended)


def source_graph(graph: Mapping[Hashable, Any]) -> Graph:
    """The graph as task objects. Persisted keys drop out: the cluster has them already."""
    return dict(convert_legacy_graph(graph))


def split(graph: Graph, fold: Fold) -> tuple[list[Leaf], Graph]:
    """Share out the part of `graph` that the pass needs: to single leaves, or to none."""
    batches = [fold.source.batches[index] for index in fold.order]
    needed, n_users = _cull(graph, (key for batch in batches for key in batch.keys))
    leaves = []
    for index, batch in zip(fold.order, batches, strict=True):
        fused = [(key, needed.pop(key)) for key in _private_keys(needed, n_users, batch.keys)]
        wanted = [*batch.keys, *(need for _, node in fused for need in node.dependencies)]
        shared = tuple(set(wanted).difference(key for key, _ in fused))
        leaves.append(Leaf(index, dataclasses.replace(batch, arrays=()), fused, shared))
    return leaves, needed


def _cull(graph: Graph, keys: Iterable[Hashable]) -> tuple[Graph, Counter[Hashable]]:
    needed: Graph = {}
    n_users: Counter[Hashable] = Counter()
    stack = list(keys)
    while stack:
        key = stack.pop()
        n_users[key] += 1
        if key in graph and key not in needed:
            needed[key] = graph[key]
            stack.extend(graph[key].dependencies)
    return needed, n_users


def _private_keys(
    graph: Graph, n_users: Counter[Hashable], keys: Sequence[Hashable]
) -> list[Hashable]:
    found: list[Hashable] = []
    stack = list(keys)
    while stack:
        key = stack.pop()
        if n_users[key] == 1 and key in graph and not graph[key].block_fusion:
            found.append(key)
            stack.extend(graph[key].dependencies)
    return found[::-1] if len(found) <= MAX_FUSED_PER_KEY * len(keys) else []


def add_tree(
    graph: Graph,
    fold: Fold,
    leaves: Sequence[Leaf],
    arrays: Sequence[Any],
    work: Sequence[Any],
    ended: Callable[[], bool],
    token: str,
) -> list[Any]:
    """Add the pass's own tasks to the shared ones, and return the key of each node."""
    work_key = f"bimodal-{fold.name}-settings-{token}"
    keys = [(f"bimodal-{fold.name}-{token}", node) for node in range(len(leaves))]
    keys += [(f"bimodal-{fold.name}-merge-{token}", node) for node in fold.tree.children]
    graph[work_key] = Task(work_key, Work, *work)
    for key, leaf, own in zip(keys, leaves, arrays, strict=False):
        # A leaf that loads its own blocks may go to any worker that is free.
        loads = not own and all(isinstance(graph.get(need), DataNode) for need in leaf.shared)
        graph[key] = Task(
            key,
            Leaf.run,
            leaf,
            TaskRef(work_key),
            ended,
            List(*own),
            *(TaskRef(need) for need in leaf.shared),  # type: ignore[arg-type]
            _data_producer=loads,
        )
    for node, children in fold.tree.children.items():
        results = (TaskRef(keys[child]) for child in children)
        graph[keys[node]] = Task(keys[node], Work.join, TaskRef(work_key), node, *results)
    return keys


def locate(fold: Fold, key: Hashable) -> str:
    """A note that says where the source's own task `key` failed."""
    owners = [batch.where for batch in fold.source.batches if key in batch.keys]
    what = owners[0] if len(owners) == 1 else f"the input's chunk {key!r}"
    return f"This happened while bimodal was reading {what}."
