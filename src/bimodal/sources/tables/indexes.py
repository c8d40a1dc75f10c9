"""Checking that weights with an index are in the order of their rows."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd

from bimodal._compat import is_partitionwise
from bimodal.sources.kinds import is_instance
from bimodal.sources.weights import check_shape, refuse_shuffled, was_sorted


class _Summary(NamedTuple):
    """Enough of one partition's index to compare indexes that are partitioned differently."""

    length: int
    first: int | None  # its first label, if the labels count up from there
    total: int  # of the labels' hashes
    moment: int  # the sum of each hash times its position


def check_indexes(rows: Any, weights: Any) -> tuple[list[int], list[int]]:
    """Refuse weights whose index is not that of `rows`, a pandas or Dask frame.

    Reads the index of a Dask collection once. Returns the lengths of the partitions of both.
    """
    refuse_shuffled(rows, weights)
    ours, theirs = _partitions(rows), _partitions(weights)
    if isinstance(ours[0], pd.Index) and isinstance(theirs[0], pd.Index):
        lengths = [len(ours[0])], [len(theirs[0])]
        agree = ours[0].equals(theirs[0])
    else:
        ours, theirs = dask.compute([*map(_summarize, ours)], [*map(_summarize, theirs)])
        lengths = (
            [partition.length for partition in ours],
            [partition.length for partition in theirs],
        )
        agree = _hash(ours) == _hash(theirs)
        if _counts_rows(theirs):  # they go by position, unless the rows were reordered
            if _counts_rows(ours):
                agree = agree or was_sorted(rows) == was_sorted(weights)
            else:
                agree = _keeps_order(rows) and _total(ours) != _total(theirs)
    check_shape([sum(lengths[1])], [sum(lengths[0])])
    if agree:
        return lengths
    if isinstance(rows, pd.DataFrame) and isinstance(weights, pd.Series):
        raise ValueError(
            "sample_weight and X have different indexes. Pass sample_weight.reindex(X.index) "
            "to match them by label, or sample_weight.to_numpy() to match them by position."
        )
    raise ValueError(
        "sample_weight and X have different indexes, or the same in another order (Dask's "
        "from_pandas sorts by the index). Make the weights a column of X, and pass its name."
    )


def _partitions(values: Any) -> list[Any]:
    """The index of each partition, delayed for a Dask collection."""
    if is_instance(values, "xarray", "DataArray"):
        return [values.indexes[values.dims[0]]]
    return [values.index] if isinstance(values.index, pd.Index) else values.index.to_delayed()


def _summarize(index: Any) -> Any:
    if not isinstance(index, pd.Index):
        return dask.delayed(_summarize)(index)
    hashes = pd.util.hash_pandas_object(index).to_numpy()
    first = int(index[0]) if len(index) and index.dtype.kind in "iu" else 0
    counts = not len(index) or index.equals(pd.RangeIndex(first, first + len(index)))
    moment = hashes @ np.arange(len(index), dtype=np.uint64)
    return _Summary(len(index), first if counts else None, int(hashes.sum()), int(moment))


def _keeps_order(rows: Any) -> bool:
    """Whether this is a Dask frame whose rows are still in the order of their source."""
    if isinstance(rows, pd.DataFrame):
        return False
    return not was_sorted(rows) and is_partitionwise(rows)


def _total(partitions: Sequence[_Summary]) -> int:
    return sum(partition.total for partition in partitions) % 2**64


def _hash(partitions: Sequence[_Summary]) -> int:
    starts = itertools.accumulate((partition.length for partition in partitions), initial=1)
    pairs = zip(partitions, starts, strict=False)
    return sum(partition.moment + start * partition.total for partition, start in pairs) % 2**64


def _counts_rows(partitions: Sequence[_Summary]) -> bool:
    """Whether the index only numbers the rows: through the frame, or afresh for each file."""
    end = 0
    for partition in partitions:
        if partition.length:
            if partition.first is None or partition.first not in (0, end):
                return False
            end = partition.first + partition.length
    return True
