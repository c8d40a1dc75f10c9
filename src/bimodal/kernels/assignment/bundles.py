"""The few nearest of many centres, skipping whole bundles of centres that lie too far away."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from bimodal.kernels.arrays import Counts, Doubles, Floats, Labels
from bimodal.kernels.assignment.nearest import UNSURE
from bimodal.kernels.jit import inlined, kernel, subroutine
from bimodal.kernels.simd.panels import pack, squared_norms
from bimodal.kernels.simd.vector import (
    LANES,
    add_product,
    consider,
    lane_of,
    lanes_not_less,
    larger,
    load,
    multiply,
    root,
    score_four,
    score_one,
    smaller,
    splat,
    store,
    subtract,
    where_less,
)

_ALL = (1 << LANES) - 1


class Bundles(NamedTuple):
    """Centres in bundles of near ones. Both tables of positions have three spare rows."""

    centers: Floats  # bundle by bundle
    numbers: Labels  # each one's place among the centres as given
    starts: Counts  # bundle b is centers[starts[b]:starts[b + 1]]
    middles: Floats
    radii: Floats  # no centre is farther from its bundle's middle


class Scratch(NamedTuple):
    """Working space for one panel of rows."""

    tile: Floats  # (LANES, d), in the rows' type
    panel: Floats  # (1, d, LANES)
    reach: Floats  # (n_bundles + 3, LANES): the distance to each middle
    waiting: Labels  # (n_bundles,): bundles neither scanned nor ruled out
    lists: Floats  # (m, 2, LANES): the least squared distances, rising, and their places


@inlined
def _insert(lists: Floats, distance: Any, place: Any) -> None:
    for rank in range(lists.shape[0]):
        at = 2 * rank * LANES
        held, holder = load(lists, at), load(lists, at + LANES)
        moved = where_less(distance, held, holder, place)
        # Sums and minimums, where a choice would become a masked store: some processors crawl.
        store(lists, at, smaller(distance, held))
        store(lists, at + LANES, subtract(holder, subtract(moved, place)))
        distance, place = larger(distance, held), moved


@subroutine
def _scan(bundles: Bundles, bundle: int, scratch: Scratch) -> None:
    lists, end = scratch.lists, bundles.starts[bundle + 1]
    last = 2 * (lists.shape[0] - 1) * LANES
    for four in range(bundles.starts[bundle], end, 4):
        scores = score_four(scratch.panel, 0, bundles.centers, None, four)
        for step in range(4):
            if four + step < end and lanes_not_less(scores[step], load(lists, last)) != _ALL:
                _insert(lists, scores[step], splat(lists, four + step))


@subroutine
def _scan_for_two(bundles: Bundles, bundle: int, scratch: Scratch) -> None:
    """`_scan` with the lists in registers. It does not keep the second place."""
    panel, lists = scratch.panel, scratch.lists
    start, end = bundles.starts[bundle], bundles.starts[bundle + 1]
    state = (load(lists, 0), load(lists, 2 * LANES), load(lists, LANES), splat(lists, start))
    for four in range(start, end - 3, 4):
        a, b, c, d = score_four(panel, 0, bundles.centers, None, four)
        state = consider(consider(consider(consider(state, a), b), c), d)
    for last in range(end - ((end - start) & 3), end):
        state = consider(state, score_one(panel, 0, bundles.centers, None, last)[0])
    store(lists, 0, state[0])
    store(lists, 2 * LANES, state[1])
    store(lists, LANES, state[2])


@subroutine
def _search(bundles: Bundles, budget: int, scratch: Scratch, for_two: np.bool_) -> bool:
    """Fill the panel's lists, nearest bundles first. False if `budget` centres were not enough."""
    _, panel, reach, waiting, lists = scratch
    count, last = bundles.radii.shape[0], 2 * (lists.shape[0] - 1) * LANES
    infinity, none = splat(lists, np.inf), splat(lists, -1)
    shrink = splat(lists, 1 - (panel.shape[1] + 16) * 2.0**-23)  # allows for rounding
    for rank in range(lists.shape[0]):
        store(lists, 2 * rank * LANES, infinity)
        store(lists, (2 * rank + 1) * LANES, none)
    for four in range(0, count, 4):
        scores = score_four(panel, 0, bundles.middles, None, four)
        for step in range(4):
            store(reach, (four + step) * LANES, multiply(root(scores[step]), shrink))
    for place in range(count):
        waiting[place] = place
    while count:
        limit, kept = root(load(lists, last)), 0
        least, nearest = infinity, none
        for place in range(count):
            bundle: Any = waiting[place]
            distance = load(reach, np.int64(bundle) * LANES)
            within = add_product(
                limit, splat(lists, 1), splat(lists, bundles.radii[np.uint32(bundle)])
            )
            distance = where_less(distance, within, distance, infinity)
            if lanes_not_less(distance, infinity) != _ALL:
                nearest = where_less(distance, least, splat(lists, bundle), nearest)
                least = where_less(distance, least, distance, least)
                waiting[kept] = bundle
                kept += 1
        count = kept
        if count and budget <= 0:
            return False
        for lane in range(LANES):
            bundle = np.int64(lane_of(nearest, lane))
            if bundle >= 0 and reach[bundle, lane] < np.inf:
                if for_two:
                    _scan_for_two(bundles, bundle, scratch)
                else:
                    _scan(bundles, bundle, scratch)
                store(reach, bundle * LANES, infinity)
                budget -= bundles.starts[bundle + 1] - bundles.starts[bundle]
    return True


@inlined
def _gather(rows: Floats, picks: Labels, origin: Floats, scale: Any, scratch: Scratch) -> None:
    for lane in range(LANES):
        row = np.uint32(picks[min(lane, picks.shape[0] - 1)])
        for feature in range(rows.shape[1]):
            scratch.tile[lane, feature] = rows[row, feature]
    pack(scratch.tile, origin, scale, scratch.panel)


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
    for start in range(0, order.shape[0], LANES):
        picks = order[start : start + LANES]
        _gather(rows, picks, origin, rows.dtype.type(1), scratch)
        _search(bundles, budget, scratch, np.bool_(False))
        for lane in range(picks.shape[0]):
            for rank in range(nearest.shape[1]):
                place = np.int64(scratch.lists[rank, 1, lane])
                nearest[picks[lane], rank] = bundles.numbers[place] if place >= 0 else -1
                distances[picks[lane], rank] = scratch.lists[rank, 0, lane]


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
    for start in range(0, order.shape[0], LANES):
        picks = order[start : start + LANES]
        _gather(rows, picks, origin, scale, scratch)
        complete, norms = (
            _search(bundles, budget, scratch, np.bool_(True)),
            root(squared_norms(scratch.panel, 0)),
        )
        for lane in range(picks.shape[0]):
            row, best, second = np.uint32(picks[lane]), lists[0, 0, lane], lists[1, 0, lane]
            slack = 1e-17 + 6 * 2.0**-24 * lane_of(norms, lane)
            margin = math.sqrt(second) * (1 - share) - math.sqrt(best) - slack
            labels[row] = UNSURE
            if complete and margin > 0 and second < np.inf:
                labels[row] = bundles.numbers[np.uint32(lists[0, 1, lane])]
                distances[row], margins[row] = best * unit * unit, margin * unit
