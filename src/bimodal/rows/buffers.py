"""Arrays in the form that the CPU's kernels take."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bimodal.kernels.arrays import Doubles
from bimodal.kernels.simd.vector import SLOTS

_CACHE_LINE = 64


def padded(n_rows: int) -> int:
    """Rounded up to whole vectors."""
    return -(-n_rows // SLOTS) * SLOTS


def aligned(
    shape: tuple[int, ...], dtype: DTypeLike, make: Callable[..., Any] = np.zeros
) -> NDArray[Any]:
    """An array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory: NDArray[np.uint8] = make(size + _CACHE_LINE, np.uint8)
    skip = -memory.__array_interface__["data"][0] % _CACHE_LINE
    return memory[skip : skip + size].view(dtype).reshape(shape)


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """A view that cannot be written, so that numba need not compile for writable inputs too."""
    if not isinstance(array, np.ndarray):
        return array
    view = array.view()
    view.flags.writeable = False
    return view


def writable(array: NDArray[Any]) -> NDArray[Any]:
    """The array, or a copy if it is read-only, as arrays from another process can be."""
    return array if array.flags.writeable else array.copy()


def weights_or_ones(weights: Doubles | None) -> Doubles:
    """Kernels take an empty array for weights that are all one."""
    return _ONES if weights is None else read_only(weights)


_ONES = read_only(np.empty(0))
