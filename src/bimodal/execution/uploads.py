"""Sending a source to a cluster, so that a second pass repeats as little as it can."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from dask.task_spec import DataNode, TaskRef
from distributed.protocol import pickle

from bimodal.execution.graph import Graph
from bimodal.execution.tree import Fold
from bimodal.sources.source import Batch

_SEALED_BYTES = 2**28  # readers may share a large object, of which each sealed task has a copy
_MESSAGES_OF_ROWS = 16  # each is copied whole on its way


class Upload:
    """What has been sent of one source. ``start(graph, keys)`` submits, and gives futures."""

    def __init__(self, start: Callable[[Graph, list[Any]], list[Any]], token: str) -> None:
        self._start, self._name = start, f"bimodal-rows-{token}"
        self._sent: dict[Any, Any] = {}
        self._sealed: dict[tuple[int, ...], bytes] = {}
        self._room = _SEALED_BYTES

    def seal(self, batches: dict[int, Batch]) -> Callable[[], Mapping[int, Batch]]:
        """Pickle a task's batches once. The scheduler then passes on bytes, where it would
        rebuild and pickle again the tasks of every block, in every pass."""
        indices = tuple(batches)
        if indices not in self._sealed:
            if self._room <= 0:
                return partial(dict, batches)
            self._sealed[indices] = pickle.dumps(batches)
            self._room -= len(self._sealed[indices])
        return partial(pickle.loads, self._sealed[indices])

    def send_arrays(self, fold: Fold) -> dict[int, list[TaskRef]]:
        """Send the caller's own rows, and refer to each leaf's."""
        rows: Graph = {}
        references = {}
        for leaf, batch in fold.batches.items():
            keys = [(self._name, fold.order[leaf], i) for i in range(len(batch.arrays))]
            rows.update(zip(keys, map(DataNode, keys, batch.arrays), strict=True))
            references[leaf] = [TaskRef(key) for key in keys]
        self._send(rows)
        return references

    def send_data(self, graph: Graph) -> None:
        """Take the arrays out of `graph`, and send them."""
        rows = {
            key: graph.pop(key)
            for key, node in list(graph.items())
            if isinstance(node, DataNode) and isinstance(node.value, np.ndarray)
        }
        self._send(rows)

    def _send(self, rows: Graph) -> None:
        """Those that the cluster lacks go as tasks: scattered data is lost with its worker."""
        unsent = [key for key in rows if key not in self._sent]
        step = -(-len(unsent) // _MESSAGES_OF_ROWS) or 1
        for keys in (unsent[first : first + step] for first in range(0, len(unsent), step)):
            futures = self._start({key: rows[key] for key in keys}, keys)
            self._sent.update(zip(keys, futures, strict=True))
