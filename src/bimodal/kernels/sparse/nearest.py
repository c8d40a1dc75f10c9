"""Exact distances from sparse rows to dense centres, in time that follows the stored values."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from bimodal.kernels.arrays import LARGEST, Counts, Doubles, Floats, Labels, signed
from bimodal.kernels.assignment.nearest import INFINITE, MISSING, comes_first
from bimodal.kernels.jit import inlined, kernel, subroutine
from bimodal.kernels.simd.vector import (
    SLOTS,
    add,
    add_product,
    load,
    slots_not_less,
    smaller,
    splat,
    store,
)
from bimodal.kernels.sparse.rows import Csr, entries, feature_at

_TILE = 32  # features that are transposed at a time


class Table(NamedTuple):
    """Centres by feature. Its columns are in the order in which they win ties."""

    centers: Doubles  # (k, d)
    order: Labels  # the centre in each column
    lines: Labels  # each feature's row of `values`; 0, a row of zeros, if no centre has it
    values: Doubles  # (1 + features that any centre has, k padded to whole vectors)
    norms: Doubles  # squared, by column; infinite in the padding
    support: Labels  # the features that any centre has, or the base
    base: Doubles  # as in `SparseRows`; empty for none
    pulls: Doubles  # each column's product with the base


class RowFacts(NamedTuple):
    """What is known of each row beside its entries."""

    norms: Doubles  # squared, base included; NaN for a row that cannot be measured
    factors: Doubles  # of the base
    floors: Doubles  # a squared distance below this has lost too many digits


@kernel
def wins_tie(centers: Doubles, one: int, other: int) -> bool:
    return comes_first(centers, one, other)


@kernel
def mark_used(centers: Doubles, used: Labels) -> None:
    for center in range(centers.shape[0]):
        for feature in range(centers.shape[1]):
            used[feature] |= centers[center, feature] != 0


@kernel
def fill_table(centers: Doubles, order: Labels, features: Labels, values: Doubles) -> None:
    for first in range(0, features.size, _TILE):
        for column in range(order.size):
            center = centers[order[column]]
            for line in range(first, min(first + _TILE, features.size)):
                values[line, column] = center[features[line]]


@subroutine
def _by_feature(
    rows: Csr, row: int, factor: float, table: Table, center: int, weight: float, sums: Doubles
) -> float:
    """The squared distance as a sum of squared gaps. Adds the weighted gaps to `sums`, if any."""
    entry, stop, place, distance = rows.starts[row], rows.starts[row + 1], 0, 0.0
    support, width = table.support, table.centers.shape[1]
    while entry < stop or place < support.size:
        stored = rows.features[entry] if entry < stop else width
        feature = min(stored, support[place] if place < support.size else width)
        value = factor * table.base[feature] if table.base.size else 0.0
        if stored == feature:
            value += rows.values[entry]
            entry += 1
        place += place < support.size and support[place] == feature
        gap = value - table.centers[center, feature]
        distance += gap * gap
        if weight:
            sums[center, feature] += weight * gap
    return distance


@subroutine
def _flaw(rows: Csr, row: int, norm: float) -> int:
    if not norm <= LARGEST * LARGEST:
        for entry in entries(rows, row):
            if abs(rows.values[entry]) > LARGEST:
                return INFINITE
    return MISSING if norm != norm else signed(0)


@inlined
def _measure(rows: Csr, row: int, known: RowFacts, table: Table, squares: Doubles) -> None:
    """Write the row's squared distance to the centre of each column."""
    room, factor, floor = squares.size, known.factors[row], known.floors[row]
    norm, least = splat(squares, known.norms[row]), splat(squares, np.inf)
    for column in range(0, room, SLOTS):
        dots = add_product(splat(squares, 0), splat(squares, factor), load(table.pulls, column))
        for entry in entries(rows, row):
            line = load(table.values, table.lines[feature_at(rows, entry)] * room + column)
            dots = add_product(dots, splat(squares, rows.values[entry]), line)
        found = add_product(add(norm, load(table.norms, column)), splat(squares, -2), dots)
        store(squares, column, found)
        least = smaller(found, least)
    if slots_not_less(splat(squares, floor), least):
        for column in range(table.order.size):
            if squares[column] < floor:
                center = signed(table.order[column])
                squares[column] = _by_feature(rows, row, factor, table, center, 0.0, table.values)


@inlined
def _insert(labels: Labels, squares: Doubles, label: int, square: float) -> None:
    """Into a sorted list, after its equals. The last entry drops out."""
    for place in range(labels.size - 1, 0, -1):
        if squares[place - 1] <= square:
            labels[place], squares[place] = label, square
            return
        labels[place], squares[place] = labels[place - 1], squares[place - 1]
    labels[0], squares[0] = label, square


@kernel
def rank_rows(
    rows: Csr, known: RowFacts, table: Table, squares: Doubles, labels: Labels, distances: Doubles
) -> None:
    """Each row's nearest few centres in order, and their squared distances. `squares` is scratch.

    Places beyond the number of centres get an infinite distance.
    """
    last = labels.shape[1] - 1
    for row in range(labels.shape[0]):
        flaw = _flaw(rows, row, known.norms[row])
        for place in range(last + 1):
            labels[row, place], distances[row, place] = flaw, np.inf
        if flaw:
            continue
        _measure(rows, row, known, table, squares)
        limit = np.inf
        for column in range(table.order.size):
            if squares[column] < limit:
                _insert(labels[row], distances[row], table.order[column], squares[column])
                limit = distances[row, last]


@kernel
def all_distances(rows: Csr, known: RowFacts, table: Table, squares: Doubles, out: Floats) -> None:
    for row in range(out.shape[0]):
        _measure(rows, row, known, table, squares)
        for column in range(table.order.size):
            out[row, table.order[column]] = math.sqrt(squares[column])


@kernel
def own_distances(
    rows: Csr, known: RowFacts, table: Table, columns: Counts, labels: Labels, out: Doubles
) -> None:
    """The distances to the centres that each row's labels name. `columns` inverts `table.order`."""
    for row in range(labels.shape[0]):
        factor = known.factors[row]
        for place in range(labels.shape[1]):
            center = signed(labels[row, place])
            if center < 0:
                out[row, place] = np.nan
                continue
            column = columns[center]
            dot = factor * table.pulls[column]
            for entry in entries(rows, row):
                dot += rows.values[entry] * table.centers[center, feature_at(rows, entry)]
            square = known.norms[row] + table.norms[column] - 2 * dot
            if square < known.floors[row]:
                square = _by_feature(rows, row, factor, table, center, 0.0, table.values)
            out[row, place] = math.sqrt(square)


@kernel
def tally_rows(
    rows: Csr,
    known: RowFacts,
    table: Table,
    weights: Doubles,
    labels: Labels,
    distances: Doubles,
    margins: Doubles,
    sums: Doubles,
) -> None:
    """Like the `tally_rows` of dense rows, but it leaves part of each offset to `pay_owed`.

    Two more columns of `sums` count how often the centre is yet to be subtracted, and the base to
    be added. A row very near its centre adds its whole offset at once, as that would round it away.
    """
    width = table.centers.shape[1]
    for row in range(labels.size):
        center = signed(labels[row])
        if center < 0:
            continue
        weight, factor = weights[row] if weights.size else 1.0, known.factors[row]
        if distances[row] >= known.floors[row]:
            for entry in entries(rows, row):
                sums[center, feature_at(rows, entry)] += weight * rows.values[entry]
            sums[center, width + 4] += weight
            sums[center, width + 5] += weight * factor
        elif distances[row] > 0:
            _by_feature(rows, row, factor, table, center, weight, sums)
        sums[center, width] += weight
        sums[center, width + 1] += 1.0
        sums[center, width + 2] += weight * distances[row]
        sums[center, width + 3] = min(sums[center, width + 3], margins[row])


@kernel
def pay_owed(table: Table, sums: Doubles) -> None:
    for center in range(sums.shape[0]):
        n_centers, n_bases = sums[center, -2], sums[center, -1]
        if n_centers:
            for feature in table.support:
                added = n_bases * table.base[feature] if table.base.size else 0.0
                sums[center, feature] += added - n_centers * table.centers[center, feature]
