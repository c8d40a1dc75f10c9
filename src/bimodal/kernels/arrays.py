"""Names for the arrays that kernels take. All are in C order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

LARGEST = 1e153  # above this, a value's square leaves float64 no room for sums

Floats = NDArray[np.floating[Any]]  # float32 or float64
Doubles = NDArray[np.float64]
Labels = NDArray[np.int32]
Counts = NDArray[np.int64]
Stream = NDArray[np.uint64]  # the one-element state of a random stream

# Makes any integer or literal an int64, so that numba compiles a callee once for all of them.
signed = cast(Callable[[Any], int], np.int64)


class PackedRows(NamedTuple):
    """Weighted rows to search on, also laid out for vector loads, all in one float type."""

    rows: Floats  # (n, d)
    panels: Floats  # (ceil(n / SLOTS), d, SLOTS): one load takes a feature of SLOTS rows
    weights: Floats  # one for each slot of each panel: positive, and zero past the last row
    norms: Floats  # each row's squared norm, as long as the weights


class LloydState(NamedTuple):
    """Packed rows divided among centres, and the space that Lloyd works in."""

    labels: Labels  # as long as the packed weights; -1 until a row is assigned
    distances: Floats  # squared, to each row's nearest centre
    sums: Doubles  # (k, d + 2): the weighted sum of each feature, the weight, the number of rows
    means: Floats  # (k, d), as of the last iteration
    halves: Floats  # (k,): ‖c‖² / 2


class Descent(NamedTuple):
    """How Lloyd runs."""

    max_iterations: int = 300
    tolerance: float = 1e-4  # the relative gain at which it stops
    momentum: float = 0.0  # 0 is plain Lloyd
    spherical: bool = False  # centres keep unit length
    # If above 0, Hartigan's moves follow a Lloyd that ends within this share of its target.
    leeway: float = 0.0
