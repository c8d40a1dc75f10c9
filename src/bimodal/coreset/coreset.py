"""The pool: the weighted rows that one read keeps, batch by batch and merge by merge."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bimodal.coreset.importance import Part, join, thin
from bimodal.coreset.reservoir import Reservoir
from bimodal.kernels.arrays import Stream
from bimodal.kernels.random import make_stream
from bimodal.rows.block import BadRow, Piece
from bimodal.rows.checks import drop_missing
from bimodal.rows.space import (
    Metric,
    Moments,
    Space,
    choose_space,
    measure_moments,
    merge_moments,
)
from bimodal.search.plan import choose_slack

# A piece keeps at least this much, since all of the weight or all of the variety may lie in it.
LEAST_RATE, _LEAST_ROWS = 1 / 64, 256
_MOST_HOLDERS = 1024  # so many batches fill a pool with their least rows alone


class Census(NamedTuple):
    """What a read saw."""

    n_usable: int = 0
    n_skipped: int = 0
    n_partial: int = 0  # skipped rows that were only partly missing
    weight: float = 0.0  # of the usable rows
    n_kept: int = 0
    n_draws: int = 0  # how often rows were thinned

    @property
    def complete(self) -> bool:
        """Whether the pool holds every usable row."""
        return self.n_draws == 0


class Pool(NamedTuple):
    parts: list[Part]  # none is empty
    census: Census
    moments: Moments | None  # of all rows read, if they are to be standardised
    reservoirs: tuple[Reservoir, ...] = ()  # if it was drawn so; its rows are then the first's
    holders: tuple[int, ...] | None = None  # the batches that have weight, unless they are many


class Sampling(NamedTuple):
    """What a read is to keep."""

    size: int  # rows in the pool
    n_rows: int | None  # in all the batches to be read, if known
    n_batches: int
    metric: Metric
    seed: int
    k: int = 1  # the centres that the pool is to be searched for
    weight: float | None = None  # of all rows, if an earlier read has told

    @property
    def slack(self) -> float:
        """Up to this many times `size` rows are kept whole."""
        return choose_slack(self.k)


def survey(pieces: Iterable[Piece], metric: Metric) -> Iterator[Pool]:
    """Each piece as a pool of all its usable rows."""
    n_seen = 0
    for piece in pieces:
        try:
            (rows, weights), n_partial = drop_missing(
                piece, metric.cosine and not metric.standardize
            )
        except BadRow as error:
            raise error.moved(n_seen) from None
        n_seen += len(piece.rows)
        weight = float(len(rows))
        if weights is not None:
            with np.errstate(over="ignore"):
                weight = _checked_total(float(weights.sum()))
        moments = measure_moments(rows, weights) if metric.standardize else None
        census = Census(len(rows), len(piece.rows) - len(rows), n_partial, weight, len(rows))
        yield Pool([Part(rows, weights)] if len(rows) else [], census, moments)


def add_up(pools: Sequence[Pool]) -> Pool:
    """The pools' census and moments, without their rows."""
    census = Census(*map(sum, zip(*(pool.census for pool in pools), strict=True)))
    _checked_total(census.weight)
    measured = [pool.moments for pool in pools if pool.moments is not None]
    return Pool([], census, functools.reduce(merge_moments, measured) if measured else None)


def _checked_total(weight: float) -> float:
    if weight == np.inf:
        raise ValueError(
            "sample_weight adds up to more than float64 holds, 1.8e308. Divide it by a constant."
        )
    return weight


def sample_batch(pieces: Iterable[Piece], index: int, sampling: Sampling) -> Pool:
    """Read a batch's pieces once and keep its share of the pool."""
    stream = make_stream(sampling.seed, "batch", index)
    pools: list[Pool] = []
    n_seen = n_held = 0
    for pool in survey(pieces, sampling.metric):
        n_read = pool.census.n_usable + pool.census.n_skipped
        n_seen += n_read
        # Without lengths, suppose that every batch is half as long as this one has been so far.
        n_rows = sampling.n_rows or n_seen * max(sampling.n_batches / 2, 1)
        rate = max(sampling.size / max(n_rows, 1), LEAST_RATE)
        due = sampling.size * (pool.census.weight / (sampling.weight or np.inf))
        quota = max(min(round(max(rate * n_read, due)), sampling.size), _LEAST_ROWS)
        if pool.census.n_usable > sampling.slack * quota:
            pool = _thin(pool, quota, sampling, stream)
        pools.append(pool)
        n_held += pool.census.n_kept
        if n_held > 1.5 * sampling.slack * sampling.size:
            pools = [_merge(pools, sampling, stream)]
            n_held = pools[0].census.n_kept
    pool = _merge(pools, sampling, stream)
    return pool._replace(holders=(index,) if pool.census.weight else ())


def merge_pools(pools: Sequence[Pool], node: int, sampling: Sampling) -> Pool:
    merged = _merge(pools, sampling, make_stream(sampling.seed, "merge", node))
    known = [pool.holders for pool in pools if pool.holders is not None]
    few = len(known) == len(pools) and sum(map(len, known)) <= _MOST_HOLDERS
    return merged._replace(holders=tuple(sorted(itertools.chain(*known))) if few else None)


def sampling_noise(pool: Pool) -> float:
    """1 / n, for the number n of evenly drawn rows that would be as noisy as the pool."""
    noise = 0.0
    for part in pool.parts:
        if part.repeats is not None and (masses := part.masses) is not None:
            shares = masses / (pool.census.weight or 1)
            noise += float((shares * shares * (1 - 1 / part.repeats)).sum())
    return noise


def with_rows_of(pool: Pool, fuller: Pool) -> Pool:
    """`fuller` is a second draw from the batches that have weight."""
    return pool._replace(
        parts=fuller.parts, census=pool.census._replace(n_kept=fuller.census.n_kept)
    )


def pool_space(pool: Pool, metric: Metric) -> Space:
    return choose_space(metric, pool.moments, [part.rows for part in pool.parts])


def _merge(pools: Sequence[Pool], sampling: Sampling, stream: Stream) -> Pool:
    if len(pools) == 1 and pools[0].census.n_kept <= sampling.slack * sampling.size:
        return pools[0]
    merged, parts = add_up(pools), [part for pool in pools for part in pool.parts]
    crumbs = sum(part.rows.nbytes for part in parts) < len(parts) * 2**16
    too_many = merged.census.n_kept > sampling.slack * sampling.size
    if len(parts) > 1 and (crumbs or too_many or not merged.census.complete):
        parts = [join(parts)]
    merged = merged._replace(parts=parts)
    return _thin(merged, sampling.size, sampling, stream) if too_many else merged


def _thin(pool: Pool, size: int, sampling: Sampling, stream: Stream) -> Pool:
    (part,), census, metric = pool.parts, pool.census, sampling.metric
    # Directions from a mean that is not yet the final one would mislead, so those wait.
    local = Metric(metric.cosine and not metric.standardize, metric.standardize)
    kept = thin(part, size, choose_space(local, pool.moments, [part.rows]), stream, sampling.k)
    census = census._replace(n_kept=len(kept.rows), n_draws=census.n_draws + 1)
    return Pool([kept] if len(kept.rows) else [], census, pool.moments)
