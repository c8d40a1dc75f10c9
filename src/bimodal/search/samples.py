"""Laying out rows and working space for the kernels."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bimodal.kernels.arrays import Floats, Partition, Sample
from bimodal.kernels.splitting import fill_sample
from bimodal.kernels.vector import LANES


def padded(n_rows: int) -> int:
    return -(-n_rows // LANES) * LANES


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """A view that cannot be written. numba compiles apart for each kind, so inputs take this one."""
    view = array.view()
    view.flags.writeable = False
    return view


def writable(array: NDArray[Any]) -> NDArray[Any]:
    """For the search's own arrays, which can come back read-only from another process."""
    return array if array.flags.writeable else array.copy()


def middle(rows: Floats) -> Floats:
    """The median of each feature over a few rows: an origin that far rows do not drag away."""
    few = np.sort(rows[:: len(rows) // 32 + 1], axis=0)
    return few[len(few) // 2]  # type: ignore[no-any-return]


def empty_sample(rows: Floats) -> Sample:
    size, dtype = padded(len(rows)), rows.dtype
    panels = np.empty((size // LANES, rows.shape[1], LANES), dtype)
    return Sample(rows, panels, np.zeros(size, dtype), np.empty(size, dtype))


def make_sample(rows: Floats, weights: Floats | float) -> Sample:
    sample = empty_sample(writable(rows))
    sample.weights[: len(rows)] = weights
    fill_sample(sample, np.zeros(rows.shape[1], rows.dtype))
    return sample


def make_partition(n_rows: int, k: int, n_features: int, dtype: DTypeLike) -> Partition:
    return Partition(
        np.empty(padded(n_rows), np.int32),
        np.empty(padded(n_rows), dtype),
        np.empty((k, n_features + 2)),
        np.zeros((k, n_features), dtype),
        np.empty(k, dtype),
    )
