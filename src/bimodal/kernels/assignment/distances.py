"""Distances from rows to centres, accurate at any offset."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from bimodal.kernels.arrays import Doubles, Floats, Labels, signed
from bimodal.kernels.assignment.nearest import squared_distance
from bimodal.kernels.jit import inlined, kernel, subroutine
from bimodal.kernels.simd.vector import (
    SLOTS,
    add_product,
    first_slot,
    load,
    load_four,
    multiply,
    root,
    score_four,
    slots_not_less,
    splat,
    splat_four,
    store,
    subtract,
)

TILE = 48  # rows that are centred at a time: a multiple of four and of six
_DOT_WIDTH = 12  # from this width, dot products win even though some distances must be redone


class Targets(NamedTuple):
    """Centres as (centre - origin) * scale, in panels: one vector is a run of one row's results."""

    origin: Floats
    scale: float
    panels: Floats  # (ceil(k / SLOTS), d, SLOTS)
    norms: Floats  # squared, one for each slot of each panel


@kernel
def own_distances(rows: Floats, labels: Labels, centers: Doubles, out: Doubles) -> None:
    """Write each row's distance to the centre of each of its m labels, or NaN if it has none."""
    for row in range(rows.shape[0]):
        for rank in range(labels.shape[1]):
            label = signed(labels[row, rank])
            distance = np.nan if label < 0 else squared_distance(rows, row, centers, label)
            out[row, rank] = math.sqrt(distance)


@subroutine
def _redo(rows: Floats, row: int, centers: Doubles, first: int, slots: int, out: Floats) -> None:
    while slots:
        center = first + first_slot(slots)
        slots &= slots - 1
        out[row, center] = math.sqrt(squared_distance(rows, row, centers, center))


@inlined
def _score(panels: Floats, panel: int, tile: Floats, count: int, halves: Any, out: Floats) -> None:
    """Write the tile's scores against one panel, as `score_four` defines them."""
    for row in range(0, count, 4):
        a, b, c, d = score_four(panels, panel, tile, halves, row)
        store(out, row * SLOTS, a)
        store(out, (row + 1) * SLOTS, b)
        store(out, (row + 2) * SLOTS, c)
        store(out, (row + 3) * SLOTS, d)


@inlined
def _add_products(sums: Any, centers: Any, tile: Floats, row: int, feature: int) -> Any:
    value = splat_four(np.float64(tile[np.uint64(row), np.uint64(feature)]))
    return add_product(sums[0], centers[0], value), add_product(sums[1], centers[1], value)


@inlined
def _store_scores(sums: Any, halves: Floats, row: int, slot: int, out: Floats) -> None:
    half = splat_four(np.float64(halves[row]))
    store(out, row * SLOTS + slot, subtract(half, sums[0]))
    store(out, row * SLOTS + slot + 4, subtract(half, sums[1]))


@subroutine
def _score_doubles(
    panels: Floats, panel: int, tile: Floats, count: int, halves: Floats, out: Floats
) -> None:
    """`_score` by dot products in float64, where registers hold six rows by half a panel."""
    width = tile.shape[1]
    for row in range(0, count, 6):
        for slot in range(0, SLOTS, 8):
            a = b = c = d = e = f = splat_four(0.0), splat_four(0.0)
            for feature in range(width):
                at = (panel * width + feature) * SLOTS + slot
                centers = load_four(panels, at), load_four(panels, at + 4)
                a = _add_products(a, centers, tile, row, feature)
                b = _add_products(b, centers, tile, row + 1, feature)
                c = _add_products(c, centers, tile, row + 2, feature)
                d = _add_products(d, centers, tile, row + 3, feature)
                e = _add_products(e, centers, tile, row + 4, feature)
                f = _add_products(f, centers, tile, row + 5, feature)
            _store_scores(a, halves, row, slot, out)
            _store_scores(b, halves, row + 1, slot, out)
            _store_scores(c, halves, row + 2, slot, out)
            _store_scores(d, halves, row + 3, slot, out)
            _store_scores(e, halves, row + 4, slot, out)
            _store_scores(f, halves, row + 5, slot, out)


@kernel
def all_distances(
    rows: Floats,
    centers: Doubles,
    targets: Targets,
    tile: Floats,
    halves: Floats,
    scores: Floats,
    out: Floats,
) -> None:
    """Write each row's distance to each centre, and redo in float64 those that rounding spoiled.

    `tile` (TILE, d), `halves` (TILE,) and `scores` (TILE, SLOTS) are scratch. `out` has SLOTS spare
    rows for whole vectors to spill into: panels go last to first, so a spill is written over.
    """
    (n_rows, width), k = rows.shape, centers.shape[0]
    origin, panels = targets.origin, targets.panels
    scale, unit = rows.dtype.type(targets.scale), splat(out, 1 / targets.scale)
    two, most = splat(out, 2), splat(out, 1e37)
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
            if dot and rows.itemsize == 8:
                _score_doubles(panels, panel, tile, count, halves, scores)
            elif dot:
                _score(panels, panel, tile, count, halves, scores)
            else:
                _score(panels, panel, tile, count, None, scores)
            first = panel * SLOTS
            norms, real = load(targets.norms, first), (1 << min(k - first, SLOTS)) - 1
            for row in range(count):
                squares, least = load(scores, row * SLOTS), halves[row] * share + 1e-30
                if dot:
                    squares = add_product(norms, two, squares)
                store(out, (start + row) * k + first, multiply(root(squares), unit))
                unsure = slots_not_less(splat(out, least), squares) | slots_not_less(squares, most)
                if unsure & real and least == least:  # a missing row is NaN already
                    _redo(rows, start + row, centers, first, unsure & real, out)
