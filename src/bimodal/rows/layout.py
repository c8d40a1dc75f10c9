"""Laying out rows and working space for the kernels."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bimodal.device import on_gpu, to_host
from bimodal.kernels.arrays import Doubles, Floats, Partition, Sample
from bimodal.kernels.rows.framing import sort_half
from bimodal.kernels.rows.scaling import rescale
from bimodal.kernels.sampling.micro_clusters import fill_sample
from bimodal.kernels.simd.vector import SLOTS
from bimodal.threads import thread_map

T = TypeVar("T")


def padded(n_rows: int) -> int:
    return -(-n_rows // SLOTS) * SLOTS


def aligned(
    shape: tuple[int, ...], dtype: DTypeLike, make: Callable[..., Any] = np.zeros
) -> NDArray[Any]:
    """An array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    block: NDArray[np.uint8] = make(size + 64, np.uint8)
    skip = -block.__array_interface__["data"][0] % 64
    return block[skip : skip + size].view(dtype).reshape(shape)


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """A view that cannot be written. numba compiles for each kind, so all inputs take this one."""
    if on_gpu(array):
        return array
    view = array.view()
    view.flags.writeable = False
    return view


def writable(array: NDArray[Any]) -> NDArray[Any]:
    """For the search's own arrays, which can come back read-only from another process."""
    return array if array.flags.writeable else array.copy()


def row_ranges(n_rows: int, cost: float) -> list[slice]:
    """Stretches of whole panels for threads. `cost` is the rough nanoseconds that a row takes."""
    count = min(2 ** int(math.log2(max(n_rows * cost / 400_000, 1))), 16)
    step = padded(-(-n_rows // count)) or 1
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def middle(rows: Floats) -> Doubles:
    """The median of each feature over a few rows: an origin that far rows do not drag away."""
    few = np.array(to_host(rows[:: len(rows) // 15 + 1]), np.float64, order="C")
    sort_half(few)
    return few[len(few) // 2]  # type: ignore[no-any-return]


def convert_parts(
    parts: Sequence[Floats], convert: Callable[[Floats, Floats], T], out: Floats
) -> list[T]:
    """Call ``convert(rows, target)`` on threads, for stretches of the parts and of `out`."""
    pairs, start = [], 0
    for rows in parts:
        for span in [slice(None)] if on_gpu(rows) else row_ranges(len(rows), rows.shape[1]):
            pairs.append((rows[span], out[start : start + len(rows)][span]))
        start += len(rows)
    return thread_map(lambda pair: convert(*pair), pairs, 1 if out.size < 2**18 else None)


def centered(
    parts: Sequence[Floats], origin: Doubles, dtype: DTypeLike, factors: Doubles | None = None
) -> tuple[Floats, float]:
    """One array of (rows - origin) * factors * scale, and the scale that brings it near 1."""
    out = np.empty((sum(map(len, parts)), len(origin)), dtype, like=parts[0])
    given = np.ones(len(origin)) if factors is None else factors

    def choose_scale(step: Callable[[int], int]) -> float:
        seen = (to_host(rows[:: step(len(rows))]) for rows in parts)
        reach = max(np.abs((rows - origin) * given).max() for rows in seen)
        return 2.0 ** min(-math.frexp(reach)[1], 1000) if reach > 0 else 0.0

    def convert(rows: Floats, target: Floats) -> float:
        rescale(read_only(rows), origin, given * scale, target)
        return max(float(target.max()), -float(target.min()))

    # A guess from a few rows nearly always leaves room enough, and saves a pass over them all.
    scale = choose_scale(lambda length: length // 8 + 1)
    if not scale or max(convert_parts(parts, convert, out)) > 2**30:
        scale = choose_scale(lambda _: 1) or 1.0
        convert_parts(parts, convert, out)
    return out, scale


def empty_sample(rows: Floats) -> Sample:
    size, dtype = padded(len(rows)), rows.dtype
    panels = aligned((size // SLOTS, rows.shape[1], SLOTS), dtype, np.empty)
    return Sample(rows, panels, np.zeros(size, dtype), np.empty(size, dtype))


def make_sample(rows: Floats, weights: Floats | float) -> Sample:
    sample = empty_sample(writable(rows))
    sample.weights[: len(rows)] = weights
    zeros = np.zeros(rows.shape[1], rows.dtype)

    spans = row_ranges(len(rows), rows.shape[1])
    thread_map(lambda span: fill_sample(stretch_of(sample, span), zeros), spans)
    return sample


def stretch_of(sample: Sample, span: slice) -> Sample:
    """A view of whole panels."""
    panels = sample.panels[span.start // SLOTS : span.stop // SLOTS]
    return Sample(sample.rows[span], panels, sample.weights[span], sample.norms[span])


def make_partition(n_rows: int, k: int, n_features: int, dtype: DTypeLike) -> Partition:
    return Partition(
        np.empty(padded(n_rows), np.int32),
        np.empty(padded(n_rows), dtype),
        np.empty((k, n_features + 2)),
        np.zeros((k, n_features), dtype),
        np.empty(k, dtype),
    )


def weights_or_ones(weights: Doubles | None) -> Doubles:
    """Kernels take an empty array for weights that are all one."""
    return _ONES if weights is None else read_only(weights)


_ONES = read_only(np.empty(0))
