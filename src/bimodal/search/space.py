"""The space in which distances are measured: the input's units, standardised or normalised."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from bimodal.kernels.arrays import Doubles, Floats
from bimodal.kernels.scaling import add_moments, normalize, rescale
from bimodal.search.samples import middle, read_only, weights_or_ones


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
    unit = _unit(rows)
    if unit != 1:
        rows, origin = rows * unit, origin * unit
    sums = np.zeros((2, rows.shape[1]))
    add_moments(read_only(rows), weights_or_ones(weights), origin.astype(np.float64), sums)
    shift, square = sums / weight
    return Moments(weight, (origin + shift) / unit, np.sqrt((square - shift**2).clip(0)) / unit)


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

    def enter(self, rows: Floats) -> Floats:
        """Rows or centres in this space: the same array if that changes nothing, else float64."""
        if self.shift is not None and self.scale is not None:
            moved = np.empty(rows.shape)
            rescale(read_only(rows), np.array(self.shift), np.array(self.scale), moved)
        elif self.spherical:
            moved = rows.astype(np.float64)
        else:
            return rows
        if self.spherical:
            normalize(moved)
        return moved

    def leave(self, centers: Doubles) -> Doubles:
        """Centres in the input's units."""
        if self.shift is None or self.scale is None:
            return centers
        return centers / self.scale + self.shift

    def report(self, inertia: float) -> float:
        return inertia / self.unit / self.unit


def choose_space(metric: Metric, moments: Moments | None, rows: Floats) -> Space:
    """`moments` are needed to standardise, and `rows` show the order of magnitude."""
    if moments is not None:
        scale = 1 / np.where(moments.deviation > 0, moments.deviation, 1.0)
        return Space(moments.mean, scale, metric.cosine)
    if metric.cosine or (unit := _unit(rows)) == 1:
        return Space(spherical=metric.cosine)
    return Space(np.zeros(rows.shape[1]), np.full(rows.shape[1], unit), unit=unit)


def _unit(rows: Floats) -> float:
    if rows.dtype == np.float32 or len(rows) == 0:
        return 1.0
    exponent = math.frexp(np.abs(rows[:: len(rows) // 32 + 1]).max())[1]
    return 1.0 if abs(exponent) < 300 else 2.0 ** max(min(-exponent, 1000), -1000)
