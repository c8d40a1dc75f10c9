"""The space in which distances are measured: the input's units, standardised or normalised."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bimodal.device import beside, to_host
from bimodal.kernels.arrays import Doubles, Floats
from bimodal.kernels.rows.scaling import add_moments, normalize, rescale
from bimodal.rows.layout import middle, read_only, weights_or_ones

_TINY = 1e-90
# The deviations, as shares of a value, that rounding leaves in a long sum of float32 or float64.
# float32 has few bits to spare, so true variation starts just above its last one.
_NOISE_32, _NOISE_64 = 0.8 * 2.0**-23, 64 * 2.0**-52
# What is left of `a + b - c` is tiny and has few bits, where a measurement in tiny units has many.
_RESIDUE, _RESIDUE_BITS = 1e-5, 12
_NEGLIGIBLE = 1e-4  # beside a standardised feature, since the rounding of a huge constant is large


class Metric(NamedTuple):
    """What the user asked for. The rows then fix the `Space`."""

    cosine: bool = False
    standardize: bool = False


class Moments(NamedTuple):
    weight: float
    mean: Doubles
    deviation: Doubles  # the population's standard deviation


def measure_moments(rows: Floats, weights: Doubles | None) -> Moments:
    """Of rows that are all finite."""
    weight = float(len(rows) if weights is None else weights.sum())
    if weight == 0:
        return Moments(0.0, np.zeros(rows.shape[1]), np.zeros(rows.shape[1]))
    origin = middle(rows if weights is None or weights.all() else rows[weights > 0])
    sums = np.zeros((2, rows.shape[1]))
    add_moments(read_only(rows), weights_or_ones(weights), origin, sums)
    shift, square = sums / weight
    mean, deviation = origin + shift, np.sqrt((square - shift**2).clip(0))
    # Where the squares cancelled or underflowed, measure again about the mean.
    if (unsure := (square < 1e-280) | (np.abs(shift) > 100 * deviation)).any():
        gaps = rows[:, np.flatnonzero(unsure)] - beside(mean[unsure], rows)
        reach = np.abs(gaps).max(axis=0).clip(1e-300)
        deviation[unsure] = to_host(reach * np.sqrt(np.average((gaps / reach) ** 2, 0, weights)))
    return Moments(weight, mean, deviation)


def merge_moments(one: Moments, other: Moments) -> Moments:
    if one.weight == 0 or other.weight == 0:
        return one if other.weight == 0 else other
    weight, gap = one.weight + other.weight, other.mean - one.mean
    a, b = one.weight / weight, other.weight / weight
    within = np.hypot(math.sqrt(a) * one.deviation, math.sqrt(b) * other.deviation)
    return Moments(weight, one.mean + b * gap, np.hypot(within, math.sqrt(a * b) * gap))


class Space(NamedTuple):
    """A row stands at (row - shift) * scale, brought to unit length if `spherical`."""

    shift: Doubles | None = None
    scale: Doubles | None = None
    spherical: bool = False
    # A power of two inside `scale` that keeps squares within float64. Reported figures undo it.
    unit: float = 1.0

    def enter(self, rows: Floats, out: Floats | None = None) -> Floats:
        """Rows or centres in this space: the same array if that changes nothing, else float64.

        A spherical space can write them to `out` instead.
        """
        if self.shift is not None and self.scale is not None:
            moved = np.empty(rows.shape, like=rows)
            rescale(read_only(rows), np.array(self.shift), np.array(self.scale), moved)
            rows, out = moved, moved if out is None else out
        if not self.spherical:
            return rows
        out = np.empty(rows.shape, like=rows) if out is None else out
        normalize(read_only(rows), out)
        return out

    def leave(self, centers: Doubles) -> Doubles:
        """Centres in the input's units."""
        if self.shift is None or self.scale is None:
            return centers
        return centers / self.scale + self.shift

    def report(self, inertia: float) -> float:
        return inertia / self.unit / self.unit


def choose_space(metric: Metric, moments: Moments | None, parts: Sequence[Floats]) -> Space:
    """`moments` are needed to standardise, and the rows in `parts` show the order of magnitude."""
    if moments is not None:
        return Space(moments.mean, _standard_scale(moments, parts), metric.cosine)
    if metric.cosine or (unit := _unit(parts)) == 1:
        return Space(spherical=metric.cosine)
    width = parts[0].shape[1]
    return Space(np.zeros(width), np.full(width, unit), unit=unit)


def _standard_scale(moments: Moments, parts: Sequence[Floats]) -> Doubles:
    """One over each deviation. A feature that is constant, but for rounding, is not scaled up."""
    deviations, sizes = moments.deviation, np.abs(moments.mean)
    scale = 1 / np.where(deviations > 0, deviations, 1.0)
    largest_residue = _RESIDUE * min(float((sizes + deviations).max()), 1.0)
    slight = (deviations > 0) & (deviations <= np.maximum(_NOISE_32 * sizes, largest_residue))
    for feature in np.flatnonzero(slight).tolist():
        values = np.concatenate([to_host(rows[:, feature]) for rows in parts], dtype=np.float64)
        if _is_rounding(values, deviations[feature], largest_residue):
            scale[feature] = min(1.0, _NEGLIGIBLE / deviations[feature])
    return scale


def _is_rounding(values: Doubles, deviation: float, largest_residue: float) -> bool:
    """Whether the values differ in their last bits only, or are what a cancellation left of 0."""
    size = float(np.abs(values).max())
    spread = max(deviation, float(np.ptp(values)) / 16)  # a few rows that truly differ count too
    if spread <= size * (_NOISE_32 if _have_bits(values, 24) else _NOISE_64):
        return True
    return deviation <= size <= largest_residue and _have_bits(values, _RESIDUE_BITS)


def _have_bits(values: Doubles, n_bits: int) -> bool:
    """Whether so many significant bits hold each value. A table may widen a float32 column."""
    return not (np.ldexp(np.frexp(values)[0], n_bits) % 1).any()


def _unit(parts: Sequence[Floats]) -> float:
    """A power of two that lifts rows whose squares would underflow."""
    first = parts[0]
    if first.dtype != np.float64 or abs(first[-1, -1]) > _TINY:
        return 1.0
    if np.abs(first[:: len(first) // 32 + 1]).max() > _TINY:
        return 1.0
    largest = max(max(float(rows.max()), -float(rows.min())) for rows in parts)
    return 2.0 ** min(-math.frexp(largest)[1], 1000) if largest < _TINY else 1.0
