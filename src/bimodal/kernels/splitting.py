"""Dividing groups of rows into cells."""

from __future__ import annotations

import numpy as np

from bimodal.kernels.arrays import Counts, Doubles, Floats, Labels, Partition, Sample, Stream
from bimodal.kernels.jit import kernel, subroutine
from bimodal.kernels.lloyd import move_centers, reassign
from bimodal.kernels.panels import pack_sample
from bimodal.kernels.seeding import add_centers, copy_row
from bimodal.kernels.vector import LANES


@kernel
def fill_sample(sample: Sample, zeros: Floats) -> None:
    pack_sample(sample, zeros)


@kernel
def group_rows(labels: Labels, starts: Counts, order: Labels) -> None:
    """Counting sort: the rows of group g become `order[starts[g] : starts[g + 1]]`.

    `starts` comes as zeros, two longer than there are groups.
    """
    for row in range(labels.shape[0]):
        starts[np.uint64(labels[row] + 2)] += 1
    for group in range(2, starts.shape[0]):
        starts[group] += starts[group - 1]
    for row in range(labels.shape[0]):
        slot = np.uint64(labels[row] + 1)
        order[np.uint64(starts[slot])] = row
        starts[slot] += 1


@subroutine
def _gather(
    rows: Floats, weights: Floats, picks: Labels, step: float, tile: Sample, zeros: Floats
) -> Sample:
    """Every `step`th of the picked rows, as many as fit in the tile."""
    count = min(picks.shape[0], tile.rows.shape[0])
    n_panels = (count + LANES - 1) // LANES
    for place in range(count):
        row = picks[np.uint64(place * step)]
        copy_row(rows, row, tile.rows, place)
        tile.weights[place] = weights[np.uint64(row)]
    for place in range(count, n_panels * LANES):
        tile.weights[place] = 0
    part = Sample(tile.rows[:count], tile.panels[:n_panels], tile.weights, tile.norms)
    pack_sample(part, zeros)
    return part


@kernel
def split_groups(
    rows: Floats,
    weights: Floats,
    order: Labels,
    starts: Counts,
    firsts: Counts,
    tile: Sample,
    partition: Partition,
    spare: Floats,
    stream: Stream,
    cells: Floats,
    totals: Doubles,
    labels: Labels,
) -> float:
    """Divide group g among `cells[firsts[g] : firsts[g + 1]]`, seeded by k-means++.

    Writes each cell's mean, its weight and its inertia about its seed (`totals`), and each row's
    cell. A cell may stay empty. Rows pass through `tile`, and a larger group is seeded from one
    tile's worth. `spare` is two rows of zeros. Returns the inertia about the means.
    """
    width, size, zeros = rows.shape[1], tile.rows.shape[0], spare[1]
    inertia = 0.0
    for group in range(firsts.shape[0] - 1):
        members, first = order[starts[group] : starts[group + 1]], firsts[group]
        seeds, n_members = cells[first : firsts[group + 1]], members.shape[0]
        if n_members == 0:
            continue
        for cell in range(seeds.shape[0]):
            for column in range(width + 2):
                partition.sums[cell, column] = 0.0
        part = _gather(rows, weights, members, max(1.0, n_members / size), tile, zeros)
        add_centers(part, seeds, 0, partition.distances, spare[:1], stream)
        for start in range(0, n_members, size):
            if n_members > size:
                part = _gather(rows, weights, members[start:], 1.0, tile, zeros)
            for place in range(part.panels.shape[0] * LANES):
                partition.labels[place] = -1
            inertia += reassign(part, seeds, partition)
            for place in range(part.rows.shape[0]):
                cell = first + partition.labels[place]
                labels[np.uint64(members[np.uint64(start + place)])] = cell
                totals[np.uint64(cell), 1] += part.weights[place] * partition.distances[place]
        inertia -= move_centers(partition.sums, seeds, partition.means, 0.0, False)
        for cell in range(seeds.shape[0]):
            totals[first + cell, 0] = partition.sums[cell, width]
    return max(inertia, 0.0)
