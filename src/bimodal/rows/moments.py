"""Each feature's mean and deviation, block by block, and the scale that standardises it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bimodal.kernels.arrays import Doubles, Floats
from bimodal.rows.centering import middle
from bimodal.rows.operations import dense, deviations, sum_powers

_UNDERFLOWS = 1e-280  # a smaller mean square may have lost terms below float64's range
_FAR_ORIGIN = 100  # deviations from the mean, at which the squares lose four digits
# The deviations, as shares of a value, that rounding leaves in a long sum of float32 or float64.
# float32 has few bits to spare, so true variation starts just above its last one.
_NOISE_32, _NOISE_64 = 0.8 * 2.0**-23, 64 * 2.0**-52
# What is left of `a + b - c` is tiny and has few bits, where a measurement in tiny units has many.
_RESIDUE, _RESIDUE_BITS = 1e-5, 12
# Rounding is scaled down to this deviation at most, since that of a huge constant is itself large.
_NEGLIGIBLE = 1e-4


class Moments(NamedTuple):
    weight: float
    mean: Doubles
    deviation: Doubles  # the population's standard deviation


def measure_moments(rows: Floats, weights: Doubles | None) -> Moments:
    """The rows must all be finite."""
    weight = float(len(rows) if weights is None else weights.sum())
    if weight == 0:
        return Moments(0.0, np.zeros(rows.shape[1]), np.zeros(rows.shape[1]))
    origin = middle(rows if weights is None or weights.all() else rows[weights > 0])
    shift, square = sum_powers(rows, weights, origin) / weight
    mean, deviation = origin + shift, np.sqrt((square - shift**2).clip(0))
    # Where the squares cancelled or underflowed, measure again about the mean.
    if (unsure := (square < _UNDERFLOWS) | (np.abs(shift) > _FAR_ORIGIN * deviation)).any():
        deviation[unsure] = deviations(rows, weights, np.flatnonzero(unsure), mean[unsure])
    return Moments(weight, mean, deviation)


def merge_moments(one: Moments, other: Moments) -> Moments:
    if one.weight == 0 or other.weight == 0:
        return one if other.weight == 0 else other
    weight, gap = one.weight + other.weight, other.mean - one.mean
    a, b = one.weight / weight, other.weight / weight
    within = np.hypot(math.sqrt(a) * one.deviation, math.sqrt(b) * other.deviation)
    return Moments(weight, one.mean + b * gap, np.hypot(within, math.sqrt(a * b) * gap))


def standard_scale(moments: Moments, blocks: Sequence[Floats]) -> Doubles:
    """One over each deviation. A feature that is constant, but for rounding, is not scaled up."""
    deviation, sizes = moments.deviation, np.abs(moments.mean)
    scale = 1 / np.where(deviation > 0, deviation, 1.0)
    largest_residue = _RESIDUE * min(float((sizes + deviation).max()), 1.0)
    slight = (deviation > 0) & (deviation <= np.maximum(_NOISE_32 * sizes, largest_residue))
    for feature in np.flatnonzero(slight).tolist():
        values = np.concatenate([dense(rows[:, feature]) for rows in blocks], dtype=np.float64)
        if _is_rounding(values, deviation[feature], largest_residue):
            scale[feature] = min(1.0, _NEGLIGIBLE / deviation[feature])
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
