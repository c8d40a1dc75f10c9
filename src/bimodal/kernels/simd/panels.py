"""Rows packed in panels, and the nearest centres of a panel's rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from bimodal.kernels.arrays import Floats, Labels, PackedRows
from bimodal.kernels.jit import inlined, subroutine
from bimodal.kernels.simd.vector import (
    SLOTS,
    add,
    add_product,
    consider,
    load,
    load_column,
    multiply,
    score_four,
    score_one,
    score_two,
    slot_of,
    splat,
    store,
    subtract,
    transpose,
)

DOT_WIDTH = 5  # from this many features, dot products beat differences


@subroutine
def pack(rows: Floats, origin: Floats, scale: Any, panels: Floats) -> None:
    """Write (rows - origin) * scale as panels[panel, feature, slot], padded with zeros.

    `origin` and `scale` have the rows' type, so float64 rows are centred before they are rounded.
    """
    n_rows, n_features = rows.shape
    for panel in range((n_rows + SLOTS - 1) // SLOTS):
        first = panel * SLOTS
        if n_features >= 8 and first + SLOTS <= n_rows:
            for feature in range(0, n_features, 8):
                if feature > n_features - 8:
                    feature = n_features - 8  # the last tile overlaps the one before it
                for slot in range(0, SLOTS, 8):
                    at = (panel * n_features + feature) * SLOTS + slot
                    transpose(rows, None, (first + slot, feature), origin, scale, panels, at)
        elif first + SLOTS <= n_rows:
            for feature in range(n_features):
                values = multiply(
                    subtract(load_column(rows, first, feature), splat(rows, origin[feature])),
                    splat(rows, scale),
                )
                store(panels, (panel * n_features + feature) * SLOTS, values)
        else:
            for feature in range(n_features):
                shift = origin[feature]
                for slot in range(SLOTS):
                    value = shift
                    if first + slot < n_rows:
                        value = rows[np.uint64(first + slot), feature]
                    panels[panel, feature, slot] = (value - shift) * scale


@subroutine
def pack_picks(
    rows: Floats, picks: Labels, origin: Floats, scale: Any, spare: Labels, panel: Floats
) -> None:
    """`pack` for up to `SLOTS` picked rows, padded with the last. `spare` (SLOTS,) is scratch."""
    n_features = rows.shape[1]
    for slot in range(SLOTS):
        spare[slot] = picks[np.uint64(min(slot, picks.shape[0] - 1))]
    if n_features < 8:
        for feature in range(n_features):
            for slot in range(SLOTS):
                value = rows[np.uint32(spare[slot]), feature]
                panel[0, feature, slot] = (value - origin[feature]) * scale
        return
    for slot in range(0, SLOTS, 8):
        for feature in range(0, n_features, 8):
            first = min(feature, n_features - 8)
            transpose(rows, spare, (slot, first), origin, scale, panel, first * SLOTS + slot)


@inlined
def nearest_two(panels: Floats, panel: int, centers: Floats, halves: Floats | None) -> Any:
    """Vectors of the least and second least score, and of the nearest centre.

    `halves` chooses the score, as in `score_four`. A caller that ignores the second least pays
    nothing for it.
    """
    k = centers.shape[0]
    state = (splat(panels, np.inf), splat(panels, np.inf), splat(panels, 0), splat(panels, 0))
    for center in range(0, k & -4, 4):
        a, b, c, d = score_four(panels, panel, centers, halves, center)
        state = consider(consider(consider(consider(state, a), b), c), d)
    if k & 2:
        a, b = score_two(panels, panel, centers, halves, k & -4)
        state = consider(consider(state, a), b)
    if k & 1:
        state = consider(state, score_one(panels, panel, centers, halves, k - 1)[0])
    return state[0], state[1], state[2]


@subroutine
def half_norms(centers: Floats, halves: Floats) -> None:
    for center in range(centers.shape[0]):
        running = 0.0
        for feature in range(centers.shape[1]):
            running += np.float64(centers[center, feature]) * centers[center, feature]
        halves[center] = running / 2


@inlined
def squared_norms(panels: Floats, panel: int) -> Any:
    width = panels.shape[1]
    even = odd = splat(panels, 0)  # two sums, since each addition waits for the one before
    for feature in range(width):
        values = load(panels, (panel * width + feature) * SLOTS)
        even, odd = odd, add_product(even, values, values)
    return add(even, odd)


@subroutine
def fill_panels(packed: PackedRows, zeros: Floats) -> None:
    """Fill in the panels and norms from the rows. `zeros` is a row of them."""
    pack(packed.rows, zeros, slot_of(splat(zeros, 1), 0), packed.panels)
    for panel in range(packed.panels.shape[0]):
        store(packed.norms, panel * SLOTS, squared_norms(packed.panels, panel))
