"""Lloyd in float64 on the coreset's own rows: the step from a search's centres to a model's."""

from __future__ import annotations

import math
import time
from typing import NamedTuple

import numpy as np

from bimodal.assignment.nearest import Finder
from bimodal.assignment.tally import (
    Tally,
    Update,
    apply_settled,
    merge_tallies,
    next_update,
    tally_blocks,
)
from bimodal.coreset.coreset import Census, Coreset
from bimodal.coreset.importance import WeightedRows, join
from bimodal.device import on_gpu
from bimodal.kernels.arrays import Counts, Doubles
from bimodal.rows.block import Block
from bimodal.rows.layout import row_ranges
from bimodal.rows.space import Space
from bimodal.search.leg import Incumbent
from bimodal.threads import thread_map

_MAX_ITERATIONS = 30
_CHEAP = 100_000  # rows x features x centres: an iteration this small costs less than its call


class Measured(NamedTuple):
    """Centres, in the space's units, and what they make of the rows."""

    centers: Doubles
    tally: Tally
    space: Space


def polish(
    coreset: Coreset,
    space: Space,
    centers: Doubles,
    tolerance: float | None,
    until: float = math.inf,
) -> Measured:
    """Iterate while that gains over `tolerance`, and leave no centre idle that could have a row.

    The tally is exact if the coreset is complete. Otherwise it estimates the source's, counts too.
    Without a tolerance, centres that have rows stay where they are. They also stay if another
    iteration would end after `until`, a `time.time()`.
    """
    if space.spherical:
        centers = on_sphere(centers)
    worth = 0.0 if coreset.census.n_kept * centers.size < _CHEAP else tolerance or 0.0
    for left in reversed(range(_MAX_ITERATIONS)):
        began = time.time()
        tally = _tally(coreset.parts, Finder(centers), space)
        update = next_update(centers, tally, space.spherical)
        if tolerance is None:
            update = Update(centers, np.zeros(len(centers)), settled=False)
        if left and not tally.weights.all():
            revived = revive(coreset, space, update.centers, tally.weights == 0)
            if not np.array_equal(revived, centers):
                centers = revived
                continue
        if update.settled:
            centers, tally = update.centers, apply_settled(tally, update)
            break
        late = 2 * time.time() - began > until
        if not left or late or update.gains.sum() <= worth * tally.inertia:
            break
        centers = update.centers
    if not coreset.census.complete:
        tally = tally._replace(counts=_estimate_counts(coreset, centers, space, tally))
    return Measured(
        centers, tally._replace(n_skipped=tally.n_skipped + coreset.census.n_skipped), space
    )


def presume(found: Incumbent, census: Census, space: Space) -> Measured | None:
    """A lane's own estimates, to save measuring the coreset ahead of an exact pass.

    None if the clusters are so tight that the rounding in a lane's centres would show.
    """
    centers, shares = found.centers, np.array(found.shares)
    inertia = found.inertia * space.unit * space.unit
    if math.sqrt(inertia / census.weight) <= 1e-6 * np.abs(centers).max():
        return None
    inertias = shares * inertia
    counts = whole_counts(shares, census.n_usable)
    offsets, margins = np.zeros(centers.shape), np.zeros(len(centers))
    tally = Tally(
        offsets, shares * census.weight, counts, inertias, margins, census.n_skipped, None
    )
    return Measured(on_sphere(centers) if space.spherical else centers, tally, space)


def shorten(estimate: Measured) -> Doubles:
    """The centres for a first exact pass, with few digits if it is likely to end at the means.

    From those it sums plain data, such as whole numbers, with no rounding at all.
    """
    centers, tally, space = estimate
    if space.spherical or not tally.margins.all() or tally.offsets.any():
        return centers
    radii = np.sqrt(tally.inertias / (tally.weights.clip(1e-300) * centers.shape[1]))[:, None]
    steps = np.ldexp(1.0, np.frexp(radii)[1] - 12)
    return np.where(radii > 1e-12 * np.abs(centers), np.round(centers / steps) * steps, centers)


def on_sphere(centers: Doubles) -> Doubles:
    lengths = np.linalg.norm(centers, axis=1, keepdims=True)
    anywhere = np.full(centers.shape, centers.shape[1] ** -0.5)  # for rows that cancel out
    np.divide(centers, lengths, out=anywhere, where=lengths > 0)
    return anywhere


def _tally(parts: list[WeightedRows], finder: Finder, space: Space) -> Tally:
    k, width = finder.centers.shape
    blocks = [Block(part.rows, part.masses) for part in parts]
    if len(blocks) == 1 and not on_gpu(blocks[0].rows):
        rows, masses = blocks[0]
        spans = row_ranges(len(rows), 10 + (k + 20) * width / 50)
        blocks = [Block(rows[span], None if masses is None else masses[span]) for span in spans]
    # Each tally is as large as the centres, so it should stand for many more rows than that.
    count = min(len(blocks), max(2, sum(len(part.rows) for part in parts) // (32 * k) & -2))
    tallies = thread_map(lambda i: tally_blocks(blocks[i::count], 0, finder, space), range(count))
    return merge_tallies(tallies)


def revive(coreset: Coreset, space: Space, centers: Doubles, idle: np.ndarray) -> Doubles:
    """Put idle centres on the worst-fitted rows. Once all rows are centres, double the first."""
    part = join(coreset.parts).on_host()
    rows, masses, centers = space.enter(part.rows), part.masses, centers.copy()
    labels = Finder(centers[~idle]).label(rows).labels
    gaps = np.nan_to_num(((rows - centers[~idle][labels]) ** 2).sum(axis=1))
    costs = gaps if masses is None else gaps * masses
    for center in np.flatnonzero(idle):
        if costs[row := costs.argmax()] == 0:
            centers[center:][idle[center:]] = centers[idle.argmin()]
            break
        centers[center] = rows[row]
        gaps = np.fmin(gaps, ((rows - centers[center]) ** 2).sum(axis=1))
        costs = gaps if masses is None else gaps * masses
    return centers


def _estimate_counts(coreset: Coreset, centers: Doubles, space: Space, tally: Tally) -> Counts:
    shares = tally.weights
    if any(part.weights is not None for part in coreset.parts):
        unweighted = [WeightedRows(part.rows, None, part.repeats) for part in coreset.parts]
        shares = _tally(unweighted, Finder(centers), space).weights
    return whole_counts(shares, coreset.census.n_usable)


def whole_counts(shares: Doubles, n_rows: int) -> Counts:
    # Rounding the running total keeps the sum right.
    ends = np.rint(shares.cumsum() * (n_rows / shares.sum())).astype(np.int64)
    counts: Counts = ends.copy()
    counts[1:] -= ends[:-1]
    return counts
