"""Weights beside rows that Dask shuffles on disk, where their order follows the threads' timing."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from itertools import pairwise

from bimodal.sources.graphs.tasks import Tasks, after, is_disk_barrier, upstream
from bimodal.sources.weights import shuffle_error


def align_shuffles(graph: Tasks, rows: Iterable[Hashable], weights: Iterable[Hashable]) -> None:
    """Make separately shuffled rows and weights come in one order, or refuse them.

    Each array taken from a shuffled frame repeats the shuffle for its own columns. The copies
    agree if each writes its partitions in turn.
    """
    if not (barriers := set(filter(is_disk_barrier, graph))):
        return
    of_rows, of_weights = (barriers.intersection(upstream(graph, keys)) for keys in (rows, weights))
    if bool(of_rows) != bool(of_weights):
        raise shuffle_error("X" if of_rows else "sample_weight")
    for barrier in barriers if of_rows != of_weights else ():
        writes = sorted(graph[barrier].dependencies, key=lambda key: key[1:])
        for earlier, later in pairwise(_writer(graph, key) for key in writes):
            graph[later] = after([earlier], graph[later])


def _writer(graph: Tasks, key: Hashable) -> Hashable:
    """Fusing leaves an alias in the place of the task that does the work."""
    return getattr(graph[key], "target", key)
