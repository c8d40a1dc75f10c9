"""The space in which distances are measured: the input's units, standardised or normalised."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from bimodal.kernels.arrays import Doubles, Floats
from bimodal.rows.centering import centered, convert_blocks, middle
from bimodal.rows.metric import COSINE, EUCLIDEAN, Metric
from bimodal.rows.moments import Moments, standard_scale
from bimodal.rows.operations import allocate, rescale

_TINY = 1e-90  # rows below this are scaled up, or the squares of their differences could underflow


class SpaceOptions(NamedTuple):
    """What the user asked for. The rows then fix the `Space`."""

    cosine: bool = False
    standardize: bool = False

    @property
    def needs_direction(self) -> bool:
        """Whether rows are normalised as they are given, so that a row of zeros is unusable."""
        return self.cosine and not self.standardize


class Framed(NamedTuple):
    """A row of a space stands here at (row - origin) * scale."""

    rows: Floats
    weights: Floats
    origin: Doubles
    scale: float


class Space(NamedTuple):
    """A row stands at (row - shift) * scale, brought to unit length if `spherical`."""

    shift: Doubles | None = None
    scale: Doubles | None = None
    spherical: bool = False
    # A power of two inside `scale` that keeps squares within float64. Reported figures undo it.
    unit: float = 1.0

    @property
    def metric(self) -> Metric:
        return COSINE if self.spherical else EUCLIDEAN

    def enter(self, rows: Floats, out: Floats | None = None) -> Floats:
        """Rows or centres in this space: the same array if that changes nothing, else float64.

        A metric that moves rows writes them to `out`, if given.
        """
        if self.shift is not None and self.scale is not None:
            moved = allocate(rows, rows.shape)
            rescale(rows, np.array(self.shift), np.array(self.scale), moved)
            rows, out = moved, moved if out is None else out
        return self.metric.place(rows, out)

    def frame(self, blocks: Sequence[Floats], weights: Floats, dtype: DTypeLike) -> Framed:
        """The blocks in this space as one array to search. Rows with no direction are left out."""
        if not self.spherical:
            origin = middle(np.array([middle(block) for block in blocks]))
            rows, scale = centered(blocks, origin, dtype, self.scale)
            return Framed(rows, weights, self.enter(origin[None])[0].astype(np.float64), scale)
        # A search keeps its centres on the unit sphere, so the sphere must stay where it is.
        rows = allocate(blocks[0], (len(weights), blocks[0].shape[1]), dtype)
        convert_blocks(blocks, self.enter, rows)
        if (blank := np.isnan(rows[:, 0])).all():
            raise ValueError(
                "Every row equals the mean, so none has a direction once standardised."
            )
        if blank.any():
            rows, weights = rows[~blank], weights[~blank]
        return Framed(rows, weights, np.zeros(rows.shape[1]), 1.0)

    def leave(self, centers: Doubles) -> Doubles:
        """Centres in the input's units."""
        if self.shift is None or self.scale is None:
            return centers
        return centers / self.scale + self.shift

    def report(self, inertia: float) -> float:
        """An inertia in the units that users see."""
        return inertia / self.unit / self.unit


def choose_space(options: SpaceOptions, moments: Moments | None, blocks: Sequence[Floats]) -> Space:
    """`moments` are needed to standardise, and the rows in `blocks` show the order of magnitude."""
    if moments is not None:
        return Space(moments.mean, standard_scale(moments, blocks), options.cosine)
    if options.cosine or (unit := _unit(blocks)) == 1:
        return Space(spherical=options.cosine)
    width = blocks[0].shape[1]
    return Space(np.zeros(width), np.full(width, unit), unit=unit)


def _unit(blocks: Sequence[Floats]) -> float:
    """A power of two that lifts rows whose squares would underflow."""
    first = blocks[0]
    if first.dtype != np.float64 or abs(first[-1, -1]) > _TINY:
        return 1.0
    if np.abs(first[:: len(first) // 32 + 1]).max() > _TINY:
        return 1.0
    largest = max(max(float(rows.max()), -float(rows.min())) for rows in blocks)
    return 2.0 ** min(-math.frexp(largest)[1], 1000) if largest < _TINY else 1.0
