"""The first read: which batches it takes, and the pool that it keeps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bimodal.parallel import timing
from bimodal.parallel.executor import Handle
from bimodal.parallel.run import Run
from bimodal.parallel.tree import choose_fan_in
from bimodal.search.drawing import Drawing, draw_batch, merge_drawn
from bimodal.search.plan import choose_pool_size
from bimodal.search.polish import Measured
from bimodal.search.pool import (
    LEAST_RATE,
    Census,
    Pool,
    Sampling,
    merge_pools,
    pool_space,
    sample_batch,
)
from bimodal.search.space import Metric, Space
from bimodal.sources.source import Source

_MANY_ROWS = 10_000


class Pooled(NamedTuple):
    handle: Handle
    census: Census
    space: Space
    whole: bool  # whether the read saw every row


def choose_batches(run: Run) -> list[int]:
    """All, or a seeded share. Where the clock may cut the read short, in a seeded order."""
    n_batches, max_passes = len(run.source.batches), run.settings.max_passes
    share = 1 if max_passes is None else min(max_passes, 1)
    if share == 1 and run.deadline is None:
        return list(range(n_batches))
    order = np.random.default_rng(run.settings.seed).permutation(n_batches).tolist()
    order = order[: max(1, int(share * n_batches))]
    return sorted(order) if run.deadline is None else order


def read_pool(
    run: Run,
    size: int | None = None,
    visit: Callable[..., Pool] = sample_batch,
    merge: Callable[..., Pool] = merge_pools,
    **options: Any,
) -> Pooled:
    """Read the source once, or as much as the limits allow, and keep `size` of its rows."""
    source, settings, order = run.source, run.settings, choose_batches(run)
    if not order:
        check_census(Census(), settings.k)
    # With few rows it is worth a read to say how many are usable.
    if source.n_rows is not None and _MANY_ROWS < source.n_rows < settings.k:
        check_census(Census(source.n_rows), settings.k)
    n_rows = _count_rows(source, order)
    size = size or choose_pool_size(settings.k, source.n_features, source.itemsize, settings.effort)
    sampling = Sampling(size, n_rows, len(order), settings.metric, settings.seed, settings.k)
    small = source.in_memory and n_rows is not None and n_rows <= size
    if n_rows is None or n_rows * LEAST_RATE > size:  # the batches keep many pools' worth in all
        options.setdefault(
            "fan_in", choose_fan_in(size * (source.n_features + 2) * source.itemsize)
        )
    options.setdefault("deadline", timing.end_of_first_read(run))
    read = run.read(
        "read",
        "sample",
        visit,
        merge,
        (sampling,),
        order,
        makes_pool=True,
        small=small,
        **options,
    )
    census, space = run.executor.map("census", describe, [(read.handle, settings.metric)], True)[0]
    whole = read.complete and len(order) == len(source.batches)
    limit = None if whole else "max_passes" if read.complete else "time_limit"
    check_census(census, settings.k, limit)
    run.n_partial = census.n_partial
    return Pooled(read.handle, census, space, whole)


def read_reservoirs(
    run: Run, sizes: tuple[int, ...], by_weight: bool = False, number: int = 0
) -> Pooled:
    """Read the source once, and fill reservoirs. A fit's later reads have a `number` from 1."""
    known = run.source.n_rows is not None
    longest = max((batch.n_rows or 0 for batch in run.source.batches), default=0)
    drawing = Drawing(sizes, by_weight, number, longest if known else None)
    # A merge holds all of its inputs, and without lengths each may be a whole reservoir.
    options: dict[str, Any] = {"fan_in": 4 if known else 2}
    if number:  # cheaper to repeat than to save, and started only if there is time
        options |= {"resumable": False, "deadline": None}
    visit, merge = partial(draw_batch, drawing), partial(merge_drawn, drawing)
    return read_pool(run, min(sizes), visit, merge, **options)


def _count_rows(source: Source, order: Sequence[int]) -> int | None:
    lengths: list[Any] = [source.batches[index].n_rows for index in order]
    return None if None in lengths else int(sum(lengths))


def describe(pool: Pool, metric: Metric) -> tuple[Census, Space]:
    return pool.census, pool_space(pool, metric) if pool.parts else Space()


def check_census(census: Census, k: int, limit: str | None = None) -> None:
    """`limit` names what kept the read from seeing every row."""
    if census.n_usable < k:
        skipped = f" ({census.n_skipped:,} more are missing)" if census.n_skipped else ""
        among = f" in the blocks that {limit} let it read" if limit else ""
        raise ValueError(
            f"k={k} needs at least {k} rows, but there are {census.n_usable} usable rows{among}"
            f"{skipped}. Lower k or {f'relax {limit}' if limit else 'give more rows'}."
        )
    if census.weight == 0:
        raise ValueError("sample_weight is zero for all usable rows. Some weight must be positive.")


def extrapolate(run: Run, measured: Measured) -> Measured:
    """Scale the figures for the rows that were read up to estimates for the whole source."""
    tally = measured.tally
    n_read = int(tally.counts.sum()) + tally.n_skipped
    factor = (run.source.n_rows or n_read / run.share_read) / n_read
    if factor == 1:
        return measured
    # Rounding the running total keeps the sum right.
    ends = np.rint(np.append(tally.counts, tally.n_skipped).cumsum() * factor).astype(np.int64)
    counts = np.diff(ends, prepend=0)
    scaled = tally._replace(
        offsets=tally.offsets * factor,
        weights=tally.weights * factor,
        inertias=tally.inertias * factor,
        counts=counts[:-1],
        n_skipped=int(counts[-1]),
    )
    return measured._replace(tally=scaled)
