"""Results for a shuffled Dask frame, whose rows can come in another order in each computation.

Joined to the frame lazily, they share its shuffle. Computed apart, only their index says which row
each is for, so it must tell the rows apart.
"""

from __future__ import annotations

from typing import Any

import pandas as pd
from dask.dataframe.dask_expr import new_collection
from dask.dataframe.dask_expr._expr import Blockwise, Elemwise, MapPartitions, ResetIndex
from dask.dataframe.dask_expr._merge import JoinRecursive, Merge
from dask.dataframe.dask_expr._repartition import Repartition
from dask.dataframe.dask_expr.io.parquet import ToParquet

from bimodal.sources.weights import is_shuffled


def checked_if_apart(result: Any) -> Any:
    """The result, which refuses to be computed without its rows if it could not be matched."""
    if all(isinstance(step, Blockwise) for step in result.expr.walk() if step.dependencies()):
        return result
    return new_collection(_Apart(result.expr))


class _Apart(Blockwise):  # type: ignore[misc]
    """Marks results. Dask's optimiser drops the mark where they are joined or summed up."""

    _parameters = ["frame"]  # noqa: RUF012
    operation = staticmethod(lambda partition: partition)

    def _simplify_up(self, parent: Any, dependents: Any) -> Any:
        if isinstance(parent, Repartition | ToParquet) or not hasattr(parent, "_meta"):
            return None
        unmarked = parent.substitute(self, self.frame)
        only_converts = isinstance(parent, Elemwise | MapPartitions) and all(
            step._name == self._name for step in parent.dependencies()
        )
        if not only_converts:
            return unmarked
        return _Apart(unmarked) if isinstance(parent._meta, pd.Series | pd.DataFrame) else None

    def _lower(self) -> Any:
        result = new_collection(self.frame)
        if not is_shuffled(result):
            return self.frame
        is_renumbered = any(map(_renumbers, self.frame.walk()))
        checked = result.map_partitions(
            _check, is_renumbered, meta=result._meta, enforce_metadata=False
        )
        return checked.expr


def _renumbers(step: Any) -> bool:
    ignores = "ignore_index" in step._parameters and step.operand("ignore_index")
    return bool(ignores) or isinstance(step, Merge | JoinRecursive | ResetIndex)


def _check(partition: Any, is_renumbered: bool) -> Any:
    index = partition.index
    if index.is_unique and (any(index.names) or not is_renumbered):
        return partition
    raise ValueError(
        "X comes from a Dask shuffle (such as set_index, sort_values or merge), so its order can "
        "differ each time, and its index does not tell its rows apart. Results computed without X "
        "could not be matched to them. Name its ids with keep=[...], join them lazily with "
        "X.assign(cluster=labels), or persist X first."
    )
