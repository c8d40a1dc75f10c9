"""Labels among few centres: in float32, and in float64 where rounding could matter."""

from __future__ import annotations

from typing import Any

import numpy as np

from bimodal.kernels.arrays import Doubles, Floats, Labels
from bimodal.kernels.gaps.exact import settle
from bimodal.kernels.jit import inlined, kernel
from bimodal.kernels.simd.panels import pack
from bimodal.kernels.simd.vector import (
    SLOTS,
    add_product,
    consider,
    first_slot,
    load,
    multiply,
    root,
    slots_not_less,
    splat,
    store,
    subtract,
    where_less,
    widen,
)

_ROUNDING = 2.0**-24


@inlined
def _add_square(running: Any, values: Any, signs: Any, narrow: Floats, at: tuple[int, int]) -> Any:
    gaps = add_product(values, signs, splat(narrow, narrow[np.uint64(at[0]), np.uint64(at[1])]))
    return add_product(running, gaps, gaps)


@inlined
def _nearest_two(panels: Floats, narrow: Floats) -> Any:
    """The first panel has values with 0 for gaps, and the second -1 for each value."""
    (k, width), zero, infinity = narrow.shape, splat(panels, 0), splat(panels, np.inf)
    state = (infinity, infinity, zero, zero)
    for first in range(0, k, 4):
        a = b = c = d = zero
        second, third, fourth = min(first + 1, k - 1), min(first + 2, k - 1), min(first + 3, k - 1)
        for feature in range(width):
            values, signs = load(panels, feature * SLOTS), load(panels, (width + feature) * SLOTS)
            a = _add_square(a, values, signs, narrow, (first, feature))
            b = _add_square(b, values, signs, narrow, (second, feature))
            c = _add_square(c, values, signs, narrow, (third, feature))
            d = _add_square(d, values, signs, narrow, (fourth, feature))
        state = consider(consider(state, a), b if first + 1 < k else infinity)
        state = consider(state, c if first + 2 < k else infinity)
        state = consider(state, d if first + 3 < k else infinity)
    return state[0], state[1], state[2]


@kernel
def label_rows(
    rows: Floats,
    centers: Doubles,
    origin: Floats,
    scale: Any,
    narrow: Floats,
    panels: Floats,
    two: Labels,
    squares: Doubles,
    labels: Labels,
    distances: Doubles,
    margins: Doubles,
) -> None:
    """Like `nearest.label_rows`, and with its bounds on rounding. `panels` has room for two."""
    n_rows, width = rows.shape
    zero, below, unit = splat(panels, 0), splat(panels, -1), splat(margins, 1 / np.float64(scale))
    for first in range(0, n_rows, SLOTS):
        pack(rows[first : first + SLOTS], origin, scale, panels)
        norms = counts = zero
        for feature in range(width):
            values = load(panels, feature * SLOTS)
            signs = where_less(below, multiply(values, values), below, zero)
            values = where_less(signs, zero, values, zero)
            store(panels, feature * SLOTS, values)
            store(panels, (width + feature) * SLOTS, signs)
            norms, counts = add_product(norms, values, values), subtract(counts, signs)
        best, second, label = _nearest_two(panels, narrow)
        slack = add_product(splat(panels, 1e-17), splat(panels, 6 * _ROUNDING), root(norms))
        low = multiply(root(second), splat(panels, 1 - (width + 16) * _ROUNDING))
        margin = subtract(subtract(low, root(best)), slack)
        unsure = slots_not_less(zero, margin) | slots_not_less(zero, counts)
        if centers.shape[0] > 1:
            unsure |= slots_not_less(second, splat(panels, np.inf))
        # Far from the origin, a label can be sure while rounding swallows the distance.
        unsure |= slots_not_less(multiply(slack, splat(panels, 16)), root(best))
        store(labels, first, label)
        store(distances, first, multiply(multiply(widen(best), unit), unit))
        store(margins, first, multiply(widen(margin), unit))
        while unsure:
            row = first + first_slot(unsure)
            unsure &= unsure - 1
            if row < n_rows:
                labels[row], distances[row], margins[row] = settle(rows, row, centers, two, squares)
