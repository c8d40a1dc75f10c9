"""Screen many wide centres with 8-bit dot products, and measure only the few that survive.

Rows and centres are rounded to bytes, each on its own scale. Products add up in 16 bits over
spans of features, and the scales keep every true sum in range (by Cauchy-Schwarz), so it does no
harm that running sums wrap around. A centre's score for a row is

    bias[centre] + slope[centre] * term[row] - step[centre] * step[row] * (byte dot product)

and the caller chooses the coefficients.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bimodal.kernels.arrays import Doubles, Floats, Labels
from bimodal.kernels.assignment.nearest import UNSURE, comes_first, squared_distance
from bimodal.kernels.jit import inlined, kernel, subroutine
from bimodal.kernels.simd.byte_vector import (
    add_byte_products,
    add_pairs,
    push_byte,
    rounded,
    splat_pairs,
    to_floats,
)
from bimodal.kernels.simd.panels import pack
from bimodal.kernels.simd.vector import (
    SLOTS,
    add_product,
    consider,
    divide,
    first_slot,
    larger,
    load,
    multiply,
    root,
    smaller,
    splat,
    store,
    subtract,
)

Words = NDArray[np.int32]

SPAN = 32  # words whose products add up in 16 bits
# The largest byte, the largest norm of the bytes behind one 16-bit sum, and what is added to each.
# 2 * 255 * 64 fits the instruction's first sum. Rounding adds at most 4 to a norm: 218 * 150 fits.
_ROW_LIMITS, _CENTER_LIMITS = (127.0, 213.5, 128.0), (64.0, 145.5, 0.0)
_STEP, _NORM, _ERROR, _TERM, _LEAST, _PLACE = range(6)  # what a scratch table holds for each slot


class ByteCenters(NamedTuple):
    """Centres in panels, like rows. Slots past the last centre have an infinite bias."""

    words: Words  # (n_panels, n_words, SLOTS)
    offsets: Words  # (n_panels, n_spans, SLOTS): two 16-bit sums that undo the rows' added 128
    coefficients: Floats  # (3, n_panels * SLOTS): bias, slope and step


class Scratch(NamedTuple):
    """Working space for one panel of rows."""

    panel: Floats  # (1, 4 * n_words, SLOTS), zero past the last feature
    words: Words  # (n_words, SLOTS)
    slots: Floats  # (6, SLOTS)
    scores: Floats  # (n_panels * SLOTS, SLOTS)
    least: Floats  # (n_panels, SLOTS): the least score in each panel of centres
    seconds: Doubles  # (SLOTS,): the second least distance measured


@subroutine
def _round(panel: Floats, limits: tuple[float, float, float], words: Words, slots: Floats) -> None:
    """Round a panel to bytes, and note each slot's step, squared norm and squared error."""
    n_words, zero = words.shape[0], splat(panel, 0)
    norm, peak, widest = zero, splat(panel, 1e-24), zero
    for span in range(0, n_words, SPAN):
        low = high = zero
        for word in range(span, min(span + SPAN, n_words)):
            at = 4 * word * SLOTS
            a, b = load(panel, at), load(panel, at + SLOTS)
            c, d = load(panel, at + 2 * SLOTS), load(panel, at + 3 * SLOTS)
            low, high = (
                add_product(add_product(low, a, a), b, b),
                add_product(add_product(high, c, c), d, d),
            )
            first, second = (
                larger(multiply(a, a), multiply(b, b)),
                larger(multiply(c, c), multiply(d, d)),
            )
            peak = larger(peak, larger(first, second))
        widest = larger(widest, larger(low, high))
        norm = subtract(subtract(norm, low), high)
    step = larger(
        multiply(root(peak), splat(panel, 1 / limits[0])),
        multiply(root(widest), splat(panel, 1 / limits[1])),
    )
    factor, back, error = divide(splat(panel, 1), step), subtract(zero, step), zero
    for word in range(n_words):
        packed, errors = splat(words, 0), zero
        for byte in range(4):
            values = load(panel, (4 * word + byte) * SLOTS)
            whole = rounded(multiply(values, factor))
            gap = add_product(values, whole, back)
            errors = add_product(errors, gap, gap)
            packed = push_byte(packed, subtract(whole, splat(panel, -limits[2])))
        error = subtract(error, errors)
        store(words, word * SLOTS, packed)
    store(slots, _STEP * SLOTS, step)
    store(slots, _NORM * SLOTS, subtract(zero, norm))
    store(slots, _ERROR * SLOTS, subtract(zero, error))


@kernel
def round_centers(
    centers: Floats, origin: Floats, panel: Floats, words: Words, offsets: Words, measures: Floats
) -> None:
    """Fill in `ByteCenters`, and `measures[panel]` with the steps, squared norms and errors."""
    for number in range(words.shape[0]):
        pack(centers[number * SLOTS : (number + 1) * SLOTS], origin, centers.dtype.type(1), panel)
        _round(panel, _CENTER_LIMITS, words[number], measures[number])
        for slot in range(SLOTS):
            for span in range(offsets.shape[1]):
                low = high = np.int64(0)
                for word in range(span * SPAN, min((span + 1) * SPAN, words.shape[1])):
                    bits = words[number, word, slot]
                    low -= 128 * (np.int8(bits) + np.int8(bits >> 8))
                    high -= 128 * (np.int8(bits >> 16) + np.int8(bits >> 24))
                offsets[number, span, slot] = (low & 0xFFFF) | (high << 16)


@inlined
def _finish(dots: Any, coefficients: Floats, center: Any, slots: Floats, scores: Floats) -> Any:
    bias, slope = splat(scores, coefficients[0, center]), splat(scores, coefficients[1, center])
    steps = multiply(splat(scores, coefficients[2, center]), load(slots, _STEP * SLOTS))
    base = add_product(bias, slope, load(slots, _TERM * SLOTS))
    score = subtract(base, multiply(steps, to_floats(dots)))
    store(scores, np.int64(center) * SLOTS, score)
    return score


@subroutine
def _score(rows: Words, table: ByteCenters, slots: Floats, scores: Floats, least: Floats) -> None:
    """Score one panel of rows against all centres, and note the least of each panel of centres."""
    words, offsets, coefficients = table
    n_words = words.shape[1]
    for number in range(words.shape[0]):
        smallest = splat(scores, np.inf)
        for four in range(0, SLOTS, 4):
            p, q, r, s = (
                np.uint64(four),
                np.uint64(four + 1),
                np.uint64(four + 2),
                np.uint64(four + 3),
            )
            to_a = to_b = to_c = to_d = splat(rows, 0)
            for span in range(offsets.shape[1]):
                a, b = splat_pairs(offsets[number, span, p]), splat_pairs(offsets[number, span, q])
                c, d = splat_pairs(offsets[number, span, r]), splat_pairs(offsets[number, span, s])
                for word in range(span * SPAN, min((span + 1) * SPAN, n_words)):
                    values, at = load(rows, word * SLOTS), np.uint64(word)
                    a = add_byte_products(a, values, words[number, at, p])
                    b = add_byte_products(b, values, words[number, at, q])
                    c = add_byte_products(c, values, words[number, at, r])
                    d = add_byte_products(d, values, words[number, at, s])
                to_a, to_b = add_pairs(to_a, a), add_pairs(to_b, b)
                to_c, to_d = add_pairs(to_c, c), add_pairs(to_d, d)
            first = np.uint64(number * SLOTS)
            smallest = smaller(_finish(to_a, coefficients, first + p, slots, scores), smallest)
            smallest = smaller(_finish(to_b, coefficients, first + q, slots, scores), smallest)
            smallest = smaller(_finish(to_c, coefficients, first + r, slots, scores), smallest)
            smallest = smaller(_finish(to_d, coefficients, first + s, slots, scores), smallest)
        store(least, number * SLOTS, smallest)


@subroutine
def _find_least(least: Floats, slots: Floats) -> None:
    """Note each slot's least remaining score, and the panel of centres that holds it."""
    state = (splat(least, np.inf), splat(least, np.inf), splat(least, 0), splat(least, 0))
    for number in range(least.shape[0]):
        state = consider(state, load(least, number * SLOTS))
    store(slots, _LEAST * SLOTS, state[0])
    store(slots, _PLACE * SLOTS, state[2])


@inlined
def _strike(center: Any, slot: Any, scores: Floats, least: Floats) -> None:
    scores[np.uint64(center), slot] = smallest = np.float32(np.inf)
    for place in range(SLOTS):
        score = scores[np.uint64((center & -SLOTS) + place), slot]
        smallest = score if score < smallest else smallest
    least[np.uint64(center // SLOTS), slot] = smallest


@inlined
def _least_center(slots: Floats, slot: Any, scores: Floats) -> int:
    first, found = np.int64(slots[_PLACE, slot]) * SLOTS, 0
    for place in range(SLOTS):
        if scores[np.uint64(first + place), slot] == slots[_LEAST, slot]:
            found = place
    return int(first + found)


@kernel
def screen_rows(
    rows: Floats,
    centers: Doubles,
    origin: Floats,
    scale: Any,
    table: ByteCenters,
    coarseness: float,
    patience: int,
    scratch: Scratch,
    labels: Labels,
    distances: Doubles,
    margins: Doubles,
) -> None:
    """Exact labels, squared distances and margins, for rows that need at most `patience` tries."""
    panel, words, slots, scores, least, seconds = scratch
    share, unit = (rows.shape[1] + 64) * 2.0**-23, 1 / np.float64(scale)
    for start in range(0, rows.shape[0], SLOTS):
        tile = rows[start : start + SLOTS]
        pack(tile, origin, scale, panel)
        _round(panel, _ROW_LIMITS, words, slots)
        pending = 0
        for slot in range(tile.shape[0]):
            norm, error = math.sqrt(slots[_NORM, slot]), math.sqrt(slots[_ERROR, slot])
            slots[_TERM, slot] = error + coarseness * (norm + error) + 2 * share * norm
            labels[start + slot], distances[start + slot], seconds[slot] = UNSURE, np.inf, np.inf
            pending |= (norm < 1e15) << slot  # false for NaN too
        _score(words, table, slots, scores, least)
        for attempt in range(patience + 1):
            _find_least(least, slots)
            todo = pending
            while todo:
                slot = first_slot(todo)
                todo &= todo - 1
                row, at = start + slot, np.uint64(slot)
                bound = slots[_NORM, at] * (1 - share) + 2.0 * slots[_LEAST, at] - 1e-14
                floor, best = math.sqrt(max(bound, 0.0)) * unit, math.sqrt(distances[row])
                if floor > best:
                    margins[row] = min(floor, math.sqrt(seconds[at])) - best
                    pending ^= 1 << slot
                elif attempt == patience:
                    labels[row] = UNSURE
                else:
                    center = _least_center(slots, at, scores)
                    _strike(center, at, scores, least)
                    distance = squared_distance(rows, row, centers, center)
                    seconds[at] = min(seconds[at], max(distance, distances[row]))
                    if distance < distances[row] or (
                        distance == distances[row]
                        and attempt
                        and comes_first(centers, center, labels[row])
                    ):
                        labels[row], distances[row] = center, distance
            if not pending:
                break


@kernel
def screen_others(
    rows: Floats,
    labels: Labels,
    origin: Floats,
    table: ByteCenters,
    scratch: Scratch,
    others: Labels,
) -> None:
    """Each row's best centre other than its own. A row's term is its squared norm."""
    panel, words, slots, scores, least, _ = scratch
    for start in range(0, rows.shape[0], SLOTS):
        tile = rows[start : start + SLOTS]
        pack(tile, origin, rows.dtype.type(1), panel)
        _round(panel, _ROW_LIMITS, words, slots)
        store(slots, _TERM * SLOTS, load(slots, _NORM * SLOTS))
        _score(words, table, slots, scores, least)
        for slot in range(tile.shape[0]):
            _strike(np.int64(labels[start + slot]), np.uint64(slot), scores, least)
        _find_least(least, slots)
        for slot in range(tile.shape[0]):
            found = _least_center(slots, np.uint64(slot), scores)
            others[start + slot] = found if slots[_LEAST, slot] < np.inf else labels[start + slot]
