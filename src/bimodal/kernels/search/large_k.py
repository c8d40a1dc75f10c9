"""The moves of the large-k search. Each works through the rows cluster by cluster."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bimodal.kernels.arrays import Counts, Doubles, Floats, Labels
from bimodal.kernels.assignment.nearest import squared_distance
from bimodal.kernels.jit import inlined, kernel, subroutine
from bimodal.kernels.simd.panels import pack_picks, squared_norms
from bimodal.kernels.simd.vector import (
    SLOTS,
    add_product,
    divide,
    first_slot,
    larger,
    load,
    multiply,
    prefetch,
    score_four,
    slots_not_less,
    smaller,
    splat,
    store,
    subtract,
    where_less,
)

# Rows move at once, so a light cluster must not look so cheap that all rows nearby join it.
MOST_GIVE = 0.5
EVEN_SHARE = 0.2  # of a seed's chance goes by weight alone, or one far row would take it all


class Grouping(NamedTuple):
    """Cluster c holds the rows order[starts[c]:starts[c + 1]], in rising order."""

    labels: Labels
    order: Labels
    starts: Counts


class Scratch(NamedTuple):
    """Working space for one cluster. There is room for the candidates and three more."""

    members: Labels  # (SLOTS,)
    panel: Floats  # (1, d, SLOTS)
    table: Floats  # (room, d): the candidates, less the cluster's own centre
    lines: Floats  # (3, room + SLOTS): their half squared norms, their give, a value for each slot
    picks: Labels  # (room,)


@inlined
def _fetch_ahead(rows: Floats, members: Labels, place: int) -> None:
    """Start loading a member's row. The processor prefetches the rest once it has begun."""
    if place < members.shape[0]:
        first = np.int64(members[np.uint64(place)]) * rows.shape[1]
        for offset in range(first, first + min(rows.shape[1], 1024) + 15, 16):
            prefetch(rows, offset)


@subroutine
def _list_candidates(
    centers: Floats, cluster: int, wanted: Labels, give: Doubles, scratch: Scratch
) -> int:
    count = 0
    for pick in wanted:
        if pick >= 0:
            line, running = np.uint32(pick), centers.dtype.type(0)
            for feature in range(centers.shape[1]):
                gap = centers[line, feature] - centers[cluster, feature]
                scratch.table[np.uint64(count), feature] = gap
                running += gap * gap
            scratch.lines[0, count], scratch.lines[1, count] = running / 2, give[line]
            scratch.picks[count] = pick
            count += 1
    for spare in range(count, (count + 3) & -4):
        scratch.lines[0, spare] = np.inf
    return count


@kernel
def choose_clusters(
    rows: Floats,
    weights: Floats,
    grouping: Grouping,
    clusters: Counts,
    centers: Floats,
    candidates: Labels,
    give: Doubles,
    scratch: Scratch,
    labels: Labels,
) -> None:
    """Let each row of `clusters` choose between its own centre and that centre's candidates.

    `candidates` is (k, m), with -1 for none. A row of weight w at squared distance D costs
    D / (1 + w give) to join a cluster and D / (1 - w give) to stay. With `give` at one over its
    weight these are Hartigan's exact changes in inertia, and at zero Lloyd's distances.

    Everything is shifted to the cluster's own centre, so dot products do not cancel.
    """
    spare, panel, table, lines, picks = scratch
    halves, slots = lines[0], lines[2]
    zero, one, half = splat(rows, 0), splat(rows, 1), splat(rows, 0.5)
    most = splat(rows, MOST_GIVE)
    for cluster in clusters:
        count = _list_candidates(centers, cluster, candidates[cluster], give, scratch)
        for first in range(grouping.starts[cluster], grouping.starts[cluster + 1], SLOTS):
            size = min(SLOTS, grouping.starts[cluster + 1] - first)
            members = grouping.order[first : first + size]
            pack_picks(rows, members, centers[cluster], rows.dtype.type(1), spare, panel)
            for slot in range(size):
                slots[slot] = weights[np.uint32(members[slot])]
            own, weight = multiply(squared_norms(panel, 0), half), load(slots, 0)
            share = multiply(weight, splat(rows, give[cluster]))
            cost = divide(own, subtract(one, smaller(share, most)))
            choice = splat(rows, -1)
            for four in range(0, count, 4):
                for ahead in range(four * SLOTS // count, min((four + 4) * SLOTS // count, SLOTS)):
                    _fetch_ahead(rows, grouping.order, first + size + ahead)
                scores = score_four(panel, 0, table, halves, four)
                for step in range(4):
                    other = add_product(own, one, scores[step])
                    share = multiply(weight, splat(rows, lines[1, np.uint64(four + step)]))
                    other = divide(
                        larger(other, zero),
                        add_product(one, one, smaller(share, most)),
                    )
                    choice = where_less(other, cost, splat(rows, four + step), choice)
                    cost = smaller(other, cost)
            store(slots, 0, choice)
            moved = slots_not_less(choice, zero) & ((1 << size) - 1)
            while moved:
                slot = first_slot(moved)
                moved &= moved - 1
                labels[np.uint32(grouping.order[first + slot])] = picks[np.uint32(slots[slot])]


@kernel
def weigh_moves(
    rows: Floats, weights: Floats, labels: Labels, centers: Floats, give: Doubles, others: Labels
) -> float:
    """The same choice where each row has a candidate of its own. Returns what the moves gain.

    `others` holds the candidates, and then the choices.
    """
    gain = 0.0
    for row in range(rows.shape[0]):
        own, other, weight = labels[row], others[row], weights[row]
        if own != other:
            stay = squared_distance(rows, row, centers, own) / (
                1 - min(weight * give[own], MOST_GIVE)
            )
            join = squared_distance(rows, row, centers, other) / (
                1 + min(weight * give[other], MOST_GIVE)
            )
            if join < stay:
                gain += weight * (stay - join)
            else:
                others[row] = own
    return gain


@kernel
def draw_seeds(
    rows: Floats,
    weights: Floats,
    grouping: Grouping,
    clusters: Counts,
    means: Floats,
    masses: Doubles,
    inertias: Doubles,
    firsts: Counts,
    marks: Doubles,
    seeds: Counts,
) -> None:
    """Draw rows of each cluster, mostly by weight times squared distance from its mean.

    `marks[firsts[i]:firsts[i + 1]]` are rising points in [0, 1) of `clusters[i]`'s distribution.
    """
    for place in range(clusters.shape[0]):
        cluster, mark, running = clusters[place], firsts[place], 0.0
        far, even = (1 - EVEN_SHARE) / inertias[cluster], EVEN_SHARE / masses[cluster]
        last = grouping.starts[cluster + 1] - 1
        for member in range(grouping.starts[cluster], last + 1):
            row = grouping.order[member]
            _fetch_ahead(rows, grouping.order, member + 4)
            running += weights[row] * (even + far * squared_distance(rows, row, means, cluster))
            while mark < firsts[place + 1] and (marks[mark] < running or member == last):
                seeds[mark] = row
                mark += 1
            if mark == firsts[place + 1]:
                break


@subroutine
def _gather(
    rows: Floats,
    weights: Floats,
    members: Labels,
    labels: Labels,
    skip: int,
    sign: float,
    origin: Doubles,
    sums: Doubles,
) -> tuple[float, float]:
    """Sum the members not labelled `skip` about `origin`, and return their weight and inertia."""
    mass = inertia = 0.0
    for place in range(members.shape[0]):
        row = np.uint32(members[place])
        if place + 4 < members.shape[0] and labels[np.uint32(members[place + 4])] != skip:
            _fetch_ahead(rows, members, place + 4)
        if labels[row] != skip:
            weight, distance = sign * weights[row], 0.0
            for feature in range(rows.shape[1]):
                gap = rows[row, feature] - origin[feature]
                sums[feature] += weight * gap
                distance += gap * gap
            mass += weight
            inertia += weight * distance
    return mass, inertia


@kernel
def update_clusters(
    rows: Floats,
    weights: Floats,
    before: Grouping,
    after: Grouping,
    clusters: Counts,
    means: Floats,
    masses: Doubles,
    inertias: Doubles,
    scratch: Doubles,
) -> None:
    """Bring the clusters' means, weights and inertias from one grouping to the next, in place.

    Only the rows that moved are read, unless they were so much of the cluster that taking them out
    would cancel.
    """
    n_features, origin, sums = rows.shape[1], scratch[0], scratch[1]
    for cluster in clusters:
        members = after.order[after.starts[cluster] : after.starts[cluster + 1]]
        former = before.order[before.starts[cluster] : before.starts[cluster + 1]]
        if members.shape[0] == 0:
            masses[cluster] = inertias[cluster] = 0.0
            continue
        stayed = 0
        for row in former:
            stayed += after.labels[np.uint32(row)] == cluster
        mass = inertia = 0.0
        afresh = 2 * stayed <= former.shape[0]
        if not afresh:
            for feature in range(n_features):
                origin[feature], sums[feature] = means[cluster, feature], 0.0
            mass, inertia = _gather(
                rows, weights, former, after.labels, cluster, -1.0, origin, sums
            )
            afresh = mass < -0.75 * masses[cluster] or inertia < -0.75 * inertias[cluster]
            mass, inertia = mass + masses[cluster], inertia + inertias[cluster]
        if afresh:
            mass = inertia = 0.0
            for feature in range(n_features):
                origin[feature], sums[feature] = rows[members[0], feature], 0.0
        skip = -2 if afresh else cluster
        more = _gather(rows, weights, members, before.labels, skip, 1.0, origin, sums)
        mass, inertia = mass + more[0], inertia + more[1]
        for feature in range(n_features):
            step = sums[feature] / mass
            means[cluster, feature] = origin[feature] + step
            inertia -= step * sums[feature]
        masses[cluster], inertias[cluster] = mass, max(inertia, 0.0)


@kernel
def mark_changes(before: Labels, after: Labels, changed: NDArray[np.bool_]) -> None:
    """Flag the clusters that lose or gain a row. A label of -1 flags the last entry."""
    for row in range(before.shape[0]):
        if before[row] != after[row]:
            changed[before[row]] = changed[after[row]] = True
