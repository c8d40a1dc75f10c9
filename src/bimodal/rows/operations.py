"""What can be asked of rows of any kind, answered here for NumPy's.

Rows on the GPU answer through `bimodal.gpu`, and `SparseRows` by their methods. Questions that
involve centres, such as labelling rows and summing them by label, go to
`bimodal.assignment.nearest.Finder`.

`take`, `dense` and `allocate` also serve arrays with one entry for each row, such as weights and
labels, which live where their rows do.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bimodal.device import beside, portable, to_host
from bimodal.kernels.arrays import LARGEST, Counts, Doubles, Floats
from bimodal.kernels.rows import scaling
from bimodal.rows.buffers import read_only, weights_or_ones
from bimodal.rows.cost import row_ranges
from bimodal.rows.sparse import stored_values

Picks = NDArray[np.integer[Any]]


def take(rows: NDArray[Any], picks: Picks) -> NDArray[Any]:
    """A copy of these rows, of the same kind."""
    return rows.take(beside(picks, rows), axis=0)


def dense(rows: Any, picks: Picks | None = None) -> NDArray[Any]:
    """These rows, or all, for the CPU to work on. It may be a view. Sparse rows stay sparse."""
    return to_host(rows if picks is None else take(rows, picks))


def allocate(rows: Floats, shape: int | tuple[int, ...], dtype: DTypeLike = float) -> NDArray[Any]:
    """An empty array where the rows are."""
    return np.empty(shape, dtype, like=rows)


@portable("operations")
def thread_ranges(rows: Floats, cost: float) -> list[slice]:
    """The rows divided among threads. `cost` is the rough nanoseconds that a row takes."""
    return row_ranges(len(rows), cost)


@portable("operations")
def all_finite(rows: Floats) -> bool:
    """Whether every value is a number, and none is above `LARGEST`."""
    return scaling.all_finite(read_only(stored_values(rows)))


@portable("operations")
def any_too_large(rows: Floats) -> bool:
    """Whether any value is above `LARGEST`. NaN is not."""
    rows = stored_values(rows)
    low, high = np.fmin.reduce(rows, None, initial=0), np.fmax.reduce(rows, None, initial=0)
    return max(-float(low), float(high)) > LARGEST


@portable("operations")
def rescale(rows: Floats, shift: Doubles, scale: Doubles, out: Floats) -> None:
    """Write (rows - shift) * scale, computed in float64, to `out`."""
    scaling.rescale(read_only(rows), shift, scale, out)


@portable("operations")
def normalize(rows: Floats, out: Floats) -> None:
    """Write each row at unit length. A row of zeros has no direction and becomes NaN."""
    scaling.normalize(read_only(rows), out)


@portable("operations")
def sum_powers(rows: Floats, weights: Doubles | None, origin: Doubles) -> Doubles:
    """The weighted sums of (row - origin) and of its square, in shape (2, n_features)."""
    sums = np.zeros((2, rows.shape[1]))
    scaling.add_moments(read_only(rows), weights_or_ones(weights), origin, sums)
    return sums


def deviations(rows: Floats, weights: Doubles | None, features: Counts, means: Doubles) -> Doubles:
    """These features' standard deviations about their means. Slow, but it cannot underflow."""
    gaps = rows[:, features] - beside(means, rows)
    reach = np.abs(gaps).max(axis=0).clip(1e-300)
    return to_host(reach * np.sqrt(np.average((gaps / reach) ** 2, 0, weights)))
