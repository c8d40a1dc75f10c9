"""Each feature's mean and deviation, block by block, and the scale that standardises it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bimodal.kernels.arrays import Doubles, Floats
from bimodal.rows.centering import middle
from bimodal.rows.operations import deviations, sum_powers
from bimodal.rows.rounding import find_rounding_noise

_UNDERFLOWS = 1e-280  # a smaller mean square may have lost terms below float64's range
_FAR_ORIGIN = 100  # deviations from the mean, at which the squares lose four digits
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
    deviation = moments.deviation
    scale = 1 / np.where(deviation > 0, deviation, 1.0)
    for feature in find_rounding_noise(moments.mean, deviation, blocks):
        scale[feature] = min(1.0, _NEGLIGIBLE / deviation[feature])
    return scale
