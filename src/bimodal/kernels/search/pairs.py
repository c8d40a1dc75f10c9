"""Hartigan's moves on a table of the squared distances between all rows.

A cluster's inertia is the sum of w₁w₂‖x₁ - x₂‖² over its pairs of rows, divided by its weight. So
no centre is needed, the number of features costs nothing, and a move touches two clusters only.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bimodal.kernels.arrays import Counts, Doubles, Floats, Labels, signed
from bimodal.kernels.jit import inlined, kernel, subroutine
from bimodal.kernels.simd.vector import (
    SLOTS,
    add_product,
    divide,
    first_slot,
    larger,
    load,
    load_labels,
    multiply,
    score_four,
    score_one,
    slots_not_less,
    smaller,
    splat,
    store,
    subtract,
    where_less,
)

# A cluster's marks. It is stale until the rows have seen it, and changed until it is copied.
STALE, CHANGED = 1, 2
_ALONE = 1e-9  # a row that leaves less of its cluster's weight to the others must stay
_CLEARLY = 1 - 1e-9  # so that rounding moves no row back and forth
# Measured work: to offer a cluster to a row, to offer a row to a cluster, and to begin a step.
_OFFER_WORK, _CLUSTER_WORK, _CALL_WORK = 2, 10, 150


class PairTable(NamedTuple):
    distances: Doubles  # (n, n padded to whole panels): squared
    weights: Doubles  # positive, and zero in the padding


class Division(NamedTuple):
    """The rows of a pair table, divided among clusters. Costs are for a unit of a row's weight."""

    labels: Labels  # -1 in the padding
    savings: Doubles  # what a row's cluster gains if the row leaves
    bounds: Doubles  # at most what it costs in any other cluster
    sums: Doubles  # (k, padded n or more): each row's weighted distances to a cluster's rows
    masses: Doubles  # (k,): zero for a cluster that is not in use
    inertias: Doubles  # (k,)
    marks: Counts  # (k,): `STALE` and `CHANGED`
    work: Counts  # (1,): a running count, in which adding one distance to a sum is 1


@kernel
def fill_table(panels: Floats, first_panel: int, rows: Floats, distances: Doubles) -> None:
    """Measure these panels against the rows up to their own, and fill in both halves of the table.

    Differences stay exact where dot products would cancel.
    """
    n_rows, size = distances.shape
    for panel in range(panels.shape[0]):
        first = (first_panel + panel) * SLOTS
        end = min(first + SLOTS, n_rows)
        for row in range(0, end & -4, 4):
            scores = score_four(panels, panel, rows, None, row)
            for step in range(4):
                store(distances, (row + step) * size + first, scores[step])
        for row in range(end & -4, end):
            store(distances, row * size + first, score_one(panels, panel, rows, None, row)[0])
        for column in range(first):
            for row in range(first, end):
                distances[np.uint64(row), column] = distances[column, np.uint64(row)]


@subroutine
def shift(table: PairTable, division: Division, row: int, sign: float, cluster: int) -> None:
    """Put a row into a cluster, or with a sign of -1 take it out."""
    sums, size, weight = division.sums, table.weights.shape[0], sign * table.weights[row]
    mass = division.masses[cluster]
    pair_sum = division.inertias[cluster] * mass + weight * sums[cluster, row]
    division.masses[cluster] = mass + weight
    division.inertias[cluster] = max(pair_sum / (mass + weight), 0.0)
    division.labels[row], division.marks[cluster] = cluster, STALE | CHANGED
    division.work[0] += size + _CALL_WORK
    line, factor = cluster * sums.shape[1], splat(sums, weight)
    for first in range(0, size, SLOTS):
        distances = load(table.distances, row * size + first)
        store(sums, line + first, add_product(load(sums, line + first), distances, factor))


@inlined
def empty(division: Division, cluster: int) -> None:
    sums = division.sums
    division.masses[cluster] = division.inertias[cluster] = 0.0
    for first in range(0, division.labels.shape[0], SLOTS):
        store(sums, cluster * sums.shape[1] + first, splat(sums, 0))


@subroutine
def best_other(table: PairTable, division: Division, row: int) -> tuple[int, float, float]:
    """The other cluster in which a row costs least, that cost, and the second least."""
    own, weight = signed(division.labels[row]), table.weights[row]
    target, least, second = own, np.inf, np.inf
    division.work[0] += _CLUSTER_WORK * division.masses.shape[0] + _CALL_WORK
    for cluster in range(division.masses.shape[0]):
        mass = division.masses[cluster]
        gap = division.sums[cluster, np.uint64(row)] - division.inertias[cluster]
        if gap < second * (mass + weight) and cluster != own and mass > 0:
            second = max(gap, 0.0) / (mass + weight)
            if second < least:
                target, least, second = cluster, second, least
    return target, least, second


@subroutine
def offer(table: PairTable, division: Division, cluster: int) -> None:
    """Show the rows a cluster as it is now, and move those that may then gain by moving."""
    sums, savings, bounds = division.sums, division.savings, division.bounds
    zero, one, number = splat(sums, 0), splat(sums, 1), splat(sums, cluster)
    division.marks[cluster] &= CHANGED
    division.work[0] += _OFFER_WORK * table.weights.shape[0] + _CALL_WORK
    for first in range(0, table.weights.shape[0], SLOTS):
        weights, mass = load(table.weights, first), splat(sums, division.masses[cluster])
        apart = subtract(load_labels(division.labels, first, sums), number)
        apart = multiply(apart, apart)
        after = add_product(mass, weights, where_less(apart, one, splat(sums, -1), one))
        gap = load(sums, cluster * sums.shape[1] + first)
        gap = larger(subtract(gap, splat(sums, division.inertias[cluster])), zero)
        cost = where_less(multiply(mass, splat(sums, _ALONE)), after, divide(gap, after), zero)
        saving, bound = where_less(apart, one, cost, load(savings, first)), load(bounds, first)
        bound = where_less(apart, one, bound, smaller(bound, cost))
        store(savings, first, saving)
        store(bounds, first, bound)
        movers = ~slots_not_less(bound, multiply(saving, splat(sums, _CLEARLY))) & (2**SLOTS - 1)
        while movers:
            row = first + first_slot(movers)
            movers &= movers - 1
            own = signed(division.labels[row])
            left = division.masses[own] - table.weights[row]
            target, bounds[row], second = best_other(table, division, row)
            savings[row] = 0.0
            if left > _ALONE * division.masses[own]:
                savings[row] = max(sums[own, row] - division.inertias[own], 0.0) / left
            if bounds[row] < savings[row] * _CLEARLY:
                shift(table, division, row, -1.0, own)
                shift(table, division, row, 1.0, target)
                savings[row], bounds[row] = bounds[row], second
