"""The published algorithms' pool: reservoirs filled batch by batch, and merged by their keys."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from bimodal.kernels.random import make_stream
from bimodal.search.piece import Piece
from bimodal.search.pool import Pool, Sampling, add_up, survey
from bimodal.search.reservoir import Filling, Reservoir, keep_largest


class Drawing(NamedTuple):
    """The reservoirs that one read fills."""

    sizes: tuple[int, ...]  # they are independent of each other
    by_weight: bool = False  # else every row that has weight is equally likely
    number: int = 0  # tells this read from a fit's others
    longest: int | None = None  # rows in the longest batch, if known


def draw_batch(drawing: Drawing, pieces: Iterable[Piece], index: int, sampling: Sampling) -> Pool:
    """Read a batch's pieces once, and offer every usable row to each reservoir."""
    filling: list[Filling] = []
    seen = add_up([])
    for pool in survey(pieces, sampling.metric):
        seen = add_up([seen, pool])
        for part in pool.parts:
            filling = filling or [
                Filling(
                    _quota(size, drawing.longest, sampling.n_rows, part.weights is not None),
                    part.rows,
                    drawing.by_weight,
                    make_stream(sampling.seed, "reservoir", drawing.number, index, place),
                )
                for place, size in enumerate(drawing.sizes)
            ]
            for reservoir in filling:
                reservoir.offer(part)
    return pool_of([reservoir.finish() for reservoir in filling], seen)


def merge_drawn(drawing: Drawing, pools: Sequence[Pool], node: int, sampling: Sampling) -> Pool:
    seen = add_up(pools)
    n_seen = seen.census.n_usable + seen.census.n_skipped
    groups = zip(*(pool.reservoirs for pool in pools if pool.reservoirs), strict=True)
    merged = [
        keep_largest(group, _quota(size, n_seen, sampling.n_rows, group[0].weights is not None))
        for group, size in zip(groups, drawing.sizes, strict=False)
    ]
    return pool_of(merged, seen)


def pool_of(reservoirs: Sequence[Reservoir], seen: Pool) -> Pool:
    """The pool of the first reservoir's rows, with the census and moments of `seen`."""
    n_kept = len(reservoirs[0].rows) if reservoirs else 0
    census = seen.census._replace(n_kept=n_kept, n_draws=int(n_kept < seen.census.n_usable))
    parts = [reservoirs[0].as_part(census.weight)] if n_kept else []
    return Pool(parts, census, seen.moments, tuple(reservoirs))


def _quota(size: int, n_seen: int | None, n_rows: int | None, weighted: bool) -> int:
    """How many keys to keep of `n_seen` rows: well over their share, so that merges stay small.

    Should that still fall short, the floor makes the whole sample smaller and leaves it fair.
    """
    if n_seen is None or not n_rows:
        return size
    share = size * n_seen / n_rows
    enough = max(int(1.25 * share + 8 * math.sqrt(share)), size // 16, 1024)
    return min(size, n_seen + 1, size if weighted else enough)  # any batch may hold all the weight
