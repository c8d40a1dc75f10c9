"""Dask's annotations on an input, which say where its tasks may run and how often to retry them.

Dask keeps them on layers, and loses them when tasks are fused or renamed. Here each annotated task
carries its own until it is submitted.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import dask
from dask.highlevelgraph import HighLevelGraph, Layer, MaterializedLayer
from dask.task_spec import Task

_HONOURED = ("retries", "resources", "workers", "allow_other_workers", "priority")


@dataclass(frozen=True, eq=False)
class _Annotated:
    """The function of a task that passes on the result of the task inside it."""

    annotations: Mapping[str, Any]

    def __call__(self, value: Any) -> Any:
        return value


def _of_layer(layer: Layer) -> dict[str, Any]:
    """Those in force around the call are left out, since they reach every task anyway."""
    own, around = layer.annotations or {}, dask.get_annotations()
    return {name: own[name] for name in _HONOURED if name in own and own[name] != around.get(name)}


def is_annotated(graph: HighLevelGraph) -> bool:
    return any(_of_layer(layer) for layer in graph.layers.values() if layer.annotations)


def attach(graph: HighLevelGraph, tasks: dict[Hashable, Any]) -> None:
    """Give each of `tasks` the annotations of its layer in `graph`."""
    for layer in graph.layers.values():
        given = _of_layer(layer)
        for key in layer if given else ():
            # A subclass, such as a shuffle's barrier, means something to the scheduler.
            if type(task := tasks.get(key)) is Task:
                found = {name: _for_key(rule, key) for name, rule in given.items()}
                if found := {name: value for name, value in found.items() if value is not None}:
                    tasks[key] = annotated(task, found)


def _for_key(rule: Any, key: Hashable) -> Any:
    return rule(key) if callable(rule) else rule


def annotated(task: Task, annotations: Mapping[str, Any]) -> Task:
    return Task(task.key, _Annotated(annotations), task) if annotations else task


def annotations_of(node: Any) -> Mapping[str, Any]:
    func = getattr(node, "func", None) if type(node) is Task else None
    return func.annotations if isinstance(func, _Annotated) else {}


def as_graph(name: str, tasks: Mapping[Any, Any]) -> HighLevelGraph:
    """One layer that shows Dask the tasks' annotations, and for other tasks those now in force."""
    by_name: dict[str, dict[Hashable, Any]] = {}
    for key, node in tasks.items():
        for annotation, value in annotations_of(node).items():
            by_name.setdefault(annotation, {})[key] = value
    around = dask.get_annotations()
    rules = {name: _Rule(values, around.get(name)) for name, values in by_name.items()}
    return HighLevelGraph({name: MaterializedLayer(tasks, around | rules)}, {name: set()})


@dataclass(frozen=True, eq=False)
class _Rule:
    by_key: Mapping[Hashable, Any]
    default: Any

    def __call__(self, key: Hashable) -> Any:
        return self.by_key.get(key, _for_key(self.default, key))
