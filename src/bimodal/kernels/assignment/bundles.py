"""The few nearest of many centres, skipping whole bundles of centres that lie too far away."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from bimodal.kernels.arrays import Counts, Doubles, Floats, Labels, signed
from bimodal.kernels.assignment.lists import FEW, clear, doubtful_slots, scan, scan_for_few
from bimodal.kernels.assignment.nearest import UNSURE
from bimodal.kernels.jit import kernel, subroutine
from bimodal.kernels.simd.panels import pack_picks, squared_norms
from bimodal.kernels.simd.vector import (
    ALL_SLOTS,
    SLOTS,
    add_product,
    consider,
    load,
    multiply,
    root,
    score_four,
    score_one,
    slot_of,
    slots_not_less,
    splat,
    store,
    where_less,
)


class Bundles(NamedTuple):
    """Centres in bundles of near ones. Both tables of positions have three spare rows."""

    centers: Floats  # bundle by bundle
    numbers: Labels  # each one's place among the centres as given
    starts: Counts  # bundle b is centers[starts[b]:starts[b + 1]]
    middles: Floats
    radii: Floats  # no centre is farther from its bundle's middle


class Scratch(NamedTuple):
    """Working space for one panel of rows."""

    picks: Labels  # (SLOTS,)
    panel: Floats  # (1, d, SLOTS)
    reach: Floats  # (n_bundles + 3, SLOTS): the distance to each middle
    waiting: Labels  # (n_bundles,): bundles neither scanned nor ruled out
    lists: Floats  # (m, 2, SLOTS): the least squared distances, rising, and their places


@subroutine
def _scan_for_two(panel: Floats, centers: Floats, start: int, end: int, lists: Floats) -> None:
    """`scan` with the lists in registers. It does not keep the second place."""
    state = (load(lists, 0), load(lists, 2 * SLOTS), load(lists, SLOTS), splat(lists, start))
    for four in range(start, end - 3, 4):
        a, b, c, d = score_four(panel, 0, centers, None, four)
        state = consider(consider(consider(consider(state, a), b), c), d)
    for last in range(end - ((end - start) & 3), end):
        state = consider(state, score_one(panel, 0, centers, None, last)[0])
    store(lists, 0, state[0])
    store(lists, 2 * SLOTS, state[1])
    store(lists, SLOTS, state[2])


@subroutine
def _search(bundles: Bundles, budget: int, scratch: Scratch, two: Any, few: Any) -> bool:
    """Fill the panel's lists, nearest bundles first. False if `budget` centres were not enough.

    `two` or `few` is not None for lists of that length, so only the scan in use is compiled.
    """
    _, panel, reach, waiting, lists = scratch
    count, last = bundles.radii.shape[0], 2 * (lists.shape[0] - 1) * SLOTS
    infinity, none = splat(lists, np.inf), splat(lists, -1)
    shrink = splat(lists, 1 - (panel.shape[1] + 16) * 2.0**-23)  # allows for rounding
    clear(lists)
    for four in range(0, count, 4):
        scores = score_four(panel, 0, bundles.middles, None, four)
        for step in range(4):
            store(reach, (four + step) * SLOTS, multiply(root(scores[step]), shrink))
    for place in range(count):
        waiting[place] = place
    while count:
        limit, kept = root(load(lists, last)), 0
        least, nearest = infinity, none
        for place in range(count):
            bundle: Any = waiting[place]
            distance = load(reach, np.int64(bundle) * SLOTS)
            within = add_product(
                limit, splat(lists, 1), splat(lists, bundles.radii[np.uint32(bundle)])
            )
            distance = where_less(distance, within, distance, infinity)
            if slots_not_less(distance, infinity) != ALL_SLOTS:
                nearest = where_less(distance, least, splat(lists, bundle), nearest)
                least = where_less(distance, least, distance, least)
                waiting[kept] = bundle
                kept += 1
        count = kept
        if count and budget <= 0:
            return False
        for slot in range(SLOTS):
            bundle = np.int64(slot_of(nearest, slot))
            if bundle >= 0 and reach[bundle, slot] < np.inf:
                start, end = bundles.starts[bundle], bundles.starts[bundle + 1]
                if two is not None:
                    _scan_for_two(panel, bundles.centers, start, end, lists)
                elif few is not None:
                    scan_for_few(panel, signed(0), bundles.centers, start, end, lists)
                else:
                    scan(panel, signed(0), bundles.centers, start, end, lists)
                store(reach, bundle * SLOTS, infinity)
                budget -= end - start
    return True


@kernel
def list_nearest(
    rows: Floats,
    order: Labels,
    origin: Floats,
    bundles: Bundles,
    budget: int,
    scratch: Scratch,
    nearest: Labels,
    distances: Floats,
) -> None:
    """The m nearest centres of the rows in `order`, among about `budget` of them. -1 means none.

    Rows go sixteen at a time, so `order` should keep near rows together.
    """
    for start in range(0, order.shape[0], SLOTS):
        picks = order[start : start + SLOTS]
        pack_picks(rows, picks, origin, rows.dtype.type(1), scratch.picks, scratch.panel)
        _search(bundles, budget, scratch, None, None)
        for slot in range(picks.shape[0]):
            for rank in range(nearest.shape[1]):
                place = np.int64(scratch.lists[rank, 1, slot])
                nearest[picks[slot], rank] = bundles.numbers[place] if place >= 0 else -1
                distances[picks[slot], rank] = scratch.lists[rank, 0, slot]


@kernel
def prune_rows(
    rows: Floats,
    order: Labels,
    origin: Floats,
    scale: Any,
    bundles: Bundles,
    budget: int,
    scratch: Scratch,
    labels: Labels,
    distances: Doubles,
    margins: Doubles,
) -> None:
    """As `label_rows` for the rows in `order`, but near-ties and rows over budget stay unsure."""
    share, unit = (rows.shape[1] + 16) * 2.0**-23, 1 / np.float64(scale)
    lists = scratch.lists
    for start in range(0, order.shape[0], SLOTS):
        picks = order[start : start + SLOTS]
        pack_picks(rows, picks, origin, scale, scratch.picks, scratch.panel)
        complete, norms = (
            _search(bundles, budget, scratch, True, None),
            root(squared_norms(scratch.panel, 0)),
        )
        for slot in range(picks.shape[0]):
            row, best, second = np.uint32(picks[slot]), lists[0, 0, slot], lists[1, 0, slot]
            slack = 1e-17 + 6 * 2.0**-24 * slot_of(norms, slot)
            margin = math.sqrt(second) * (1 - share) - math.sqrt(best) - slack
            labels[row] = UNSURE
            if complete and margin > 0 and second < np.inf:
                labels[row] = bundles.numbers[np.uint32(lists[0, 1, slot])]
                distances[row], margins[row] = best * unit * unit, margin * unit


@kernel
def prune_ranks(
    rows: Floats,
    order: Labels,
    origin: Floats,
    scale: Any,
    bundles: Bundles,
    budget: int,
    scratch: Scratch,
    labels: Labels,
) -> None:
    """As `rank_rows` for the rows in `order`, but near-ties and rows over budget stay unsure."""
    lists, m = scratch.lists, labels.shape[1]
    for start in range(0, order.shape[0], SLOTS):
        picks = order[start : start + SLOTS]
        pack_picks(rows, picks, origin, scale, scratch.picks, scratch.panel)
        if m < FEW:
            complete = _search(bundles, budget, scratch, None, True)
        else:
            complete = _search(bundles, budget, scratch, None, None)
        if complete:
            unsure = doubtful_slots(scratch.panel, signed(0), lists, m, bundles.numbers.shape[0])
            for slot in range(picks.shape[0]):
                for rank in range(0 if unsure >> slot & 1 else m):
                    labels[picks[slot], rank] = bundles.numbers[np.uint32(lists[rank, 1, slot])]
