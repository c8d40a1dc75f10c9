"""Distances from rows to centres, accurate at any offset."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from bimodal.kernels.arrays import Doubles, Floats, Labels
from bimodal.kernels.exact import squared_distance
from bimodal.kernels.jit import inlined, kernel, subroutine
from bimodal.kernels.vector import (
    LANES,
    add_product,
    first_lane,
    lanes_not_less,
    load,
    multiply,
    root,
    score_four,
    splat,
    store,
)

TILE = 64  # rows that are centred at a time
_DOT_WIDTH = 12  # from this many features, dot products pay for the distances that they spoil


class Targets(NamedTuple):
    """Centres as (centre - origin) * scale, in panels: one vector is a run of one row's results."""

    origin: Floats
    scale: float
    panels: Floats  # (ceil(k / LANES), d, LANES)
    norms: Floats  # squared, one for each lane of each panel


@kernel
def own_distances(rows: Floats, labels: Labels, centers: Doubles, out: Doubles) -> None:
    """Write each row's distance to the centre of its label, or NaN if it has none."""
    for row in range(rows.shape[0]):
        label: Any = np.int64(labels[row])
        out[row] = np.nan if label < 0 else math.sqrt(squared_distance(rows, row, centers, label))


@subroutine
def _redo(rows: Floats, row: int, centers: Doubles, first: int, lanes: int, out: Floats) -> None:
    while lanes:
        center = first + first_lane(lanes)
        lanes &= lanes - 1
        out[row, center] = math.sqrt(squared_distance(rows, row, centers, center))


@inlined
def _finish(
    squares: Any,
    least: Any,
    unit: Any,
    rows: Floats,
    row: int,
    centers: Doubles,
    first: int,
    out: Floats,
) -> None:
    """Store a run of distances, and redo in float64 those that rounding or overflow spoiled."""
    k = centers.shape[0]
    store(out, row * k + first, multiply(root(squares), unit))
    unsure = lanes_not_less(splat(out, least), squares) | lanes_not_less(squares, splat(out, 1e37))
    if k - first < LANES:
        unsure &= (1 << (k - first)) - 1
    if unsure and least == least and row < rows.shape[0]:  # a missing row is NaN already
        _redo(rows, row, centers, first, unsure, out)


@kernel
def all_distances(
    rows: Floats, centers: Doubles, targets: Targets, tile: Floats, halves: Floats, out: Floats
) -> None:
    """Write each row's distance to each centre, in the rows' type.

    `tile` (TILE, d) and `halves` (TILE,) are scratch. `out` has 3 + LANES spare rows for
    whole vectors to spill into: panels go last to first, so that what spills is written over later.
    """
    n_rows, width = rows.shape
    origin, panels = targets.origin, targets.panels
    scale, unit, two = rows.dtype.type(targets.scale), splat(out, 1 / targets.scale), splat(out, 2)
    dot = width >= _DOT_WIDTH
    # A square below this share of half the row's own has lost too many digits to cancellation.
    share = (0.125 if dot else 2e-3) if rows.itemsize == 4 else 1e-4
    for start in range(0, n_rows, TILE):
        count = min(TILE, n_rows - start)
        for row in range(count):
            norm = rows.dtype.type(0)
            for feature in range(width):
                value = (rows[np.uint64(start + row), feature] - origin[feature]) * scale
                tile[row, feature] = value
                norm += value * value
            halves[row] = norm / 2
        for panel in range(panels.shape[0] - 1, -1, -1):
            first = panel * LANES
            norms = load(targets.norms, first)
            for row in range(0, count, 4):
                if dot:
                    a, b, c, d = score_four(panels, panel, tile, halves, row)
                    a, b = add_product(norms, two, a), add_product(norms, two, b)
                    c, d = add_product(norms, two, c), add_product(norms, two, d)
                else:
                    a, b, c, d = score_four(panels, panel, tile, None, row)
                at = start + row
                _finish(a, halves[row] * share + 1e-30, unit, rows, at, centers, first, out)
                _finish(b, halves[row + 1] * share + 1e-30, unit, rows, at + 1, centers, first, out)
                _finish(c, halves[row + 2] * share + 1e-30, unit, rows, at + 2, centers, first, out)
                _finish(d, halves[row + 3] * share + 1e-30, unit, rows, at + 3, centers, first, out)
