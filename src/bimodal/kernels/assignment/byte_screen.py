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
    LANES,
    add_product,
    consider,
    divide,
    first_lane,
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
_STEP, _NORM, _ERROR, _TERM, _LEAST, _PLACE = range(6)  # what a scratch table holds for each lane


class ByteCenters(NamedTuple):
    """Centres in panels, like rows. Lanes past the last centre have an infinite bias."""

    words: Words  # (n_panels, n_words, LANES)
    offsets: Words  # (n_panels, n_spans, LANES): two 16-bit sums that undo the rows' added 128
    coefficients: Floats  # (3, n_panels * LANES): bias, slope and step


class Scratch(NamedTuple):
    """Working space for one panel of rows."""

    panel: Floats  # (1, 4 * n_words, LANES), zero past the last feature
    words: Words  # (n_words, LANES)
    lanes: Floats  # (6, LANES)
    scores: Floats  # (n_panels * LANES, LANES)
    least: Floats  # (n_panels, LANES): the least score in each panel of centres
    seconds: Doubles  # (LANES,): the second least distance measured


@subroutine
def _round(panel: Floats, limits: tuple[float, float, float], words: Words, lanes: Floats) -> None:
    """Round a panel to bytes, and note each lane's step, squared norm and squared error."""
    n_words, zero = words.shape[0], splat(panel, 0)
    norm, peak, widest = zero, splat(panel, 1e-24), zero
    for span in range(0, n_words, SPAN):
        low = high = zero
        for word in range(span, min(span + SPAN, n_words)):
            at = 4 * word * LANES
            a, b = load(panel, at), load(panel, at + LANES)
            c, d = load(panel, at + 2 * LANES), load(panel, at + 3 * LANES)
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
            values = load(panel, (4 * word + byte) * LANES)
            whole = rounded(multiply(values, factor))
            gap = add_product(values, whole, back)
            errors = add_product(errors, gap, gap)
            packed = push_byte(packed, subtract(whole, splat(panel, -limits[2])))
        error = subtract(error, errors)
        store(words, word * LANES, packed)
    store(lanes, _STEP * LANES, step)
    store(lanes, _NORM * LANES, subtract(zero, norm))
    store(lanes, _ERROR * LANES, subtract(zero, error))


@kernel
def round_centers(
    centers: Floats, origin: Floats, panel: Floats, words: Words, offsets: Words, measures: Floats
) -> None:
    """Fill in `ByteCenters`, and `measures[panel]` with the steps, squared norms and errors."""
    for number in range(words.shape[0]):
        pack(centers[number * LANES : (number + 1) * LANES], origin, centers.dtype.type(1), panel)
        _round(panel, _CENTER_LIMITS, words[number], measures[number])
        for lane in range(LANES):
            for span in range(offsets.shape[1]):
                low = high = np.int64(0)
                for word in range(span * SPAN, min((span + 1) * SPAN, words.shape[1])):
                    bits = words[number, word, lane]
                    low -= 128 * (np.int8(bits) + np.int8(bits >> 8))
                    high -= 128 * (np.int8(bits >> 16) + np.int8(bits >> 24))
                offsets[number, span, lane] = (low & 0xFFFF) | (high << 16)


@inlined
def _finish(dots: Any, coefficients: Floats, center: Any, lanes: Floats, scores: Floats) -> Any:
    bias, slope = splat(scores, coefficients[0, center]), splat(scores, coefficients[1, center])
    steps = multiply(splat(scores, coefficients[2, center]), load(lanes, _STEP * LANES))
    base = add_product(bias, slope, load(lanes, _TERM * LANES))
    score = subtract(base, multiply(steps, to_floats(dots)))
    store(scores, np.int64(center) * LANES, score)
    return score


@subroutine
def _score(rows: Words, table: ByteCenters, lanes: Floats, scores: Floats, least: Floats) -> None:
    """Score one panel of rows against all centres, and note the least of each panel of centres."""
    words, offsets, coefficients = table
    n_words = words.shape[1]
    for number in range(words.shape[0]):
        smallest = splat(scores, np.inf)
        for four in range(0, LANES, 4):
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
                    values, at = load(rows, word * LANES), np.uint64(word)
                    a = add_byte_products(a, values, words[number, at, p])
                    b = add_byte_products(b, values, words[number, at, q])
                    c = add_byte_products(c, values, words[number, at, r])
                    d = add_byte_products(d, values, words[number, at, s])
                to_a, to_b = add_pairs(to_a, a), add_pairs(to_b, b)
                to_c, to_d = add_pairs(to_c, c), add_pairs(to_d, d)
            first = np.uint64(number * LANES)
            smallest = smaller(_finish(to_a, coefficients, first + p, lanes, scores), smallest)
            smallest = smaller(_finish(to_b, coefficients, first + q, lanes, scores), smallest)
            smallest = smaller(_finish(to_c, coefficients, first + r, lanes, scores), smallest)
            smallest = smaller(_finish(to_d, coefficients, first + s, lanes, scores), smallest)
        store(least, number * LANES, smallest)


@subroutine
def _find_least(least: Floats, lanes: Floats) -> None:
    """Note each lane's least remaining score, and the panel of centres that holds it."""
    state = (splat(least, np.inf), splat(least, np.inf), splat(least, 0), splat(least, 0))
    for number in range(least.shape[0]):
        state = consider(state, load(least, number * LANES))
    store(lanes, _LEAST * LANES, state[0])
    store(lanes, _PLACE * LANES, state[2])


@inlined
def _strike(center: Any, lane: Any, scores: Floats, least: Floats) -> None:
    scores[np.uint64(center), lane] = smallest = np.float32(np.inf)
    for place in range(LANES):
        score = scores[np.uint64((center & -LANES) + place), lane]
        smallest = score if score < smallest else smallest
    least[np.uint64(center // LANES), lane] = smallest


@inlined
def _least_center(lanes: Floats, lane: Any, scores: Floats) -> int:
    first, found = np.int64(lanes[_PLACE, lane]) * LANES, 0
    for place in range(LANES):
        if scores[np.uint64(first + place), lane] == lanes[_LEAST, lane]:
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
    """Exact labels, squared distances and margins, for rows that `patience` distances settle."""
    panel, words, lanes, scores, least, seconds = scratch
    share, unit = (rows.shape[1] + 64) * 2.0**-23, 1 / np.float64(scale)
    for start in range(0, rows.shape[0], LANES):
        tile = rows[start : start + LANES]
        pack(tile, origin, scale, panel)
        _round(panel, _ROW_LIMITS, words, lanes)
        pending = 0
        for lane in range(tile.shape[0]):
            norm, error = math.sqrt(lanes[_NORM, lane]), math.sqrt(lanes[_ERROR, lane])
            lanes[_TERM, lane] = error + coarseness * (norm + error) + 2 * share * norm
            labels[start + lane], distances[start + lane], seconds[lane] = UNSURE, np.inf, np.inf
            pending |= (norm < 1e15) << lane  # false for NaN too
        _score(words, table, lanes, scores, least)
        for attempt in range(patience + 1):
            _find_least(least, lanes)
            todo = pending
            while todo:
                lane = first_lane(todo)
                todo &= todo - 1
                row, slot = start + lane, np.uint64(lane)
                bound = lanes[_NORM, slot] * (1 - share) + 2.0 * lanes[_LEAST, slot] - 1e-14
                floor, best = math.sqrt(max(bound, 0.0)) * unit, math.sqrt(distances[row])
                if floor > best:
                    margins[row] = min(floor, math.sqrt(seconds[slot])) - best
                    pending ^= 1 << lane
                elif attempt == patience:
                    labels[row] = UNSURE
                else:
                    center = _least_center(lanes, slot, scores)
                    _strike(center, slot, scores, least)
                    distance = squared_distance(rows, row, centers, center)
                    seconds[slot] = min(seconds[slot], max(distance, distances[row]))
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
    panel, words, lanes, scores, least, _ = scratch
    for start in range(0, rows.shape[0], LANES):
        tile = rows[start : start + LANES]
        pack(tile, origin, rows.dtype.type(1), panel)
        _round(panel, _ROW_LIMITS, words, lanes)
        store(lanes, _TERM * LANES, load(lanes, _NORM * LANES))
        _score(words, table, lanes, scores, least)
        for lane in range(tile.shape[0]):
            _strike(np.int64(labels[start + lane]), np.uint64(lane), scores, least)
        _find_least(least, lanes)
        for lane in range(tile.shape[0]):
            found = _least_center(lanes, np.uint64(lane), scores)
            others[start + lane] = found if lanes[_LEAST, lane] < np.inf else labels[start + lane]
