"""Dask's two kinds of array. We work on graphs; `array.query-planning` gives users expressions."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import dask.array as da
from dask.array.core import Array
from dask.core import flatten

from bimodal._compat import meta_of
from bimodal.sources.graphs.annotations import as_graph


def from_tasks(tasks: Mapping[Any, Any], name: str, chunks: Any, meta: Any) -> Any:
    return Array(as_graph(name, tasks), name, chunks, meta=meta)


def as_graph_array(array: Any) -> Any:
    """An array expression as an array with a graph. Anything else stays as it is."""
    if isinstance(array, Array) or not isinstance(array, da.Array):
        return array
    lowered: Any = array
    lowered = lowered.optimize()
    name = next(flatten(lowered.__dask_keys__()))[0]
    return from_tasks(lowered.__dask_graph__(), name, lowered.chunks, meta_of(lowered))


def for_user(array: Any) -> Any:
    """The kind of array that the caller's own are, with its annotations kept when computed."""
    # An expression cannot be computed if it has several axes and unknown lengths.
    if da.Array is not Array and (array.ndim == 1 or not math.isnan(array.size)):
        rebuild: Any = da.empty(0).__dask_postpersist__()[0]
        keys = list(flatten(array.__dask_keys__()))
        tasks = dict(array.__dask_optimize__(array.dask, keys))
        return rebuild(tasks, meta_of(array), array.chunks, keys, array.name)
    if any(set(layer.annotations or ()) - {"span"} for layer in array.dask.layers.values()):
        unfused: Any = _Unfused
        return unfused(array.dask, array.name, array.chunks, meta=meta_of(array))
    return array


class _Unfused(Array):
    """Dask's usual optimisation would drop the annotations."""

    @staticmethod
    def __dask_optimize__(graph: Any, keys: Any, **_: Any) -> Any:
        return graph.cull(set(flatten(keys)))
