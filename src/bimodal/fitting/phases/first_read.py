"""The first read: which batches it takes, and the coreset that it keeps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bimodal.coreset.coreset import (
    LEAST_RATE,
    Census,
    Coreset,
    Sampling,
    coreset_space,
    merge_coresets,
    sample_batch,
    sampling_noise,
    with_rows_of,
)
from bimodal.coreset.reservoir_sampling import Drawing, draw_batch, merge_drawn
from bimodal.coreset.size import choose_coreset_size
from bimodal.execution.executor import Handle
from bimodal.execution.tree import choose_fan_in
from bimodal.fitting import budget
from bimodal.fitting.phases.footprint import check_coreset_fits
from bimodal.fitting.run import Run
from bimodal.rows.space import Metric, Space
from bimodal.search.plan import worth_a_read
from bimodal.search.polish import Measured, whole_counts
from bimodal.sources.source import Source

_MANY_ROWS = 10_000


class CoresetHandle(NamedTuple):
    handle: Handle
    whole: bool  # whether the read saw every row
    census: Census
    space: Space
    noise: float  # see `sampling_noise`
    holders: tuple[int, ...] | None  # as in `Coreset`


def choose_batches(run: Run) -> list[int]:
    """All, or a seeded share. Where the clock may cut the read short, in a seeded order."""
    n_batches, max_passes = len(run.source.batches), run.settings.max_passes
    share = 1 if max_passes is None else min(max_passes, 1)
    if share == 1 and run.deadline is None:
        return list(range(n_batches))
    order = np.random.default_rng(run.settings.seed).permutation(n_batches).tolist()
    order = order[: max(1, int(share * n_batches))]
    return sorted(order) if run.deadline is None else order


def read_coreset(run: Run, size: int | None = None) -> CoresetHandle:
    """Keep `size` rows by importance.

    Reads the source once, or as much as the limits allow. A batch's share of the rows follows from
    its length, so where a few turn out to hold nearly all the weight, those are read again.
    """
    settings, source, order = run.settings, run.source, choose_batches(run)
    shape, n_rows = (source.n_features, source.itemsize), _count_rows(source, order)
    if not size:
        size = choose_coreset_size(settings.k, *shape, settings.effort, n_rows)
        check_coreset_fits(run.executor, source, order, size, settings.k)
    sampling = Sampling(size, n_rows, len(order), settings.metric, settings.seed, settings.k)
    deadline = budget.end_of_reading(run)
    held = _read(run, sample_batch, merge_coresets, sampling, order, deadline=deadline)
    if not (held.whole and _is_starved(run, held.noise, size)):
        return held
    sampling, seconds = sampling._replace(weight=held.census.weight), run.read_seconds
    call = ("sample", sample_batch, merge_coresets, (sampling,), held.holders)
    again = run.read("read", *call, fan_in=_coresets_per_merge(source, size), deadline=deadline)
    run.read_seconds, run.n_coreset_reads = seconds, 2
    if not again.complete:
        return held
    coreset = run.executor.submit("refill", with_rows_of, held.handle, again.handle, small=True)
    run.coreset = lambda: coreset
    return _describe(run, coreset, True)


def _is_starved(run: Run, noise: float, size: int) -> bool:
    """Whether a fuller coreset is worth a read, and the limits leave room for one and a pass."""
    settings = run.settings
    # At worst a full coreset equals size / 4 even rows, and n rows leave the inertia 2 k / n high.
    starved = noise * size > 5 and 2 * settings.k * noise > worth_a_read(settings.effort)
    allowed = (settings.max_passes or 3) >= 3
    return starved and allowed and budget.has_time_for(run, 3 * run.read_seconds)


def _read(
    run: Run,
    visit: Callable[..., Coreset],
    merge: Callable[..., Coreset],
    sampling: Sampling,
    order: list[int],
    **options: Any,
) -> CoresetHandle:
    source, settings, size, n_rows = run.source, run.settings, sampling.size, sampling.n_rows
    if not order:
        check_census(Census(), settings.k)
    # With few rows it is worth a read to say how many are usable.
    if source.n_rows is not None and _MANY_ROWS < source.n_rows < settings.k:
        check_census(Census(source.n_rows), settings.k)
    keeps_all = n_rows is not None and n_rows <= size
    if n_rows is None or n_rows * LEAST_RATE > size:  # the batches keep many coresets' worth in all
        options.setdefault("fan_in", _coresets_per_merge(source, size))
    read = run.read(
        "read",
        "sample",
        visit,
        merge,
        (sampling,),
        order,
        makes_coreset=True,
        keeps_all=keeps_all,
        small=source.in_memory and keeps_all,
        **options,
    )
    held = _describe(run, read.handle, read.complete and len(order) == len(source.batches))
    if run.first_read is not None:  # a later read, which the caller drops if it is not whole
        return held
    limit = None if held.whole else "max_passes" if read.complete else "time_limit"
    check_census(held.census, settings.k, limit)
    run.n_partial, run.first_read = held.census.n_partial, (held.census, held.space)
    run.scale = _scale(run, held.census.n_usable + held.census.n_skipped)
    return held


def _describe(run: Run, coreset: Handle, whole: bool) -> CoresetHandle:
    (facts,) = run.executor.map("census", describe, [(coreset, run.settings.metric)], True)
    return CoresetHandle(coreset, whole, *facts)


def read_reservoirs(
    run: Run, sizes: tuple[int, ...], by_weight: bool = False, number: int = 0
) -> CoresetHandle:
    """Read the source once, and fill reservoirs. A fit's later reads have a `number` from 1."""
    known = run.source.n_rows is not None
    longest = max((batch.n_rows or 0 for batch in run.source.batches), default=0)
    drawing = Drawing(sizes, by_weight, number, longest if known else None)
    # A merge holds all of its inputs, and without lengths each may be a whole reservoir.
    fan_in, order = 4 if known else 2, choose_batches(run)
    settings, n_rows = run.settings, _count_rows(run.source, order)
    sampling = Sampling(min(sizes), n_rows, len(order), settings.metric, settings.seed)
    visit, merge = partial(draw_batch, drawing), partial(merge_drawn, drawing)
    deadline = run.deadline if number else budget.end_of_reading(run)
    # A later read is cheaper to repeat than to save.
    return _read(
        run, visit, merge, sampling, order, fan_in=fan_in, resumable=not number, deadline=deadline
    )


def _coresets_per_merge(source: Source, size: int) -> int:
    return choose_fan_in(size * (source.n_features + 2) * source.itemsize)


def _count_rows(source: Source, order: Sequence[int]) -> int | None:
    lengths: list[Any] = [source.batches[index].n_rows for index in order]
    return None if None in lengths else int(sum(lengths))


def describe(
    coreset: Coreset, metric: Metric
) -> tuple[Census, Space, float, tuple[int, ...] | None]:
    space = coreset_space(coreset, metric) if coreset.parts else Space()
    return coreset.census, space, sampling_noise(coreset), coreset.holders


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


def _scale(run: Run, n_read: int) -> float:
    return (run.source.n_rows or n_read / run.share_read) / n_read


def extrapolate(run: Run, measured: Measured) -> Measured:
    """Scale the figures for the rows that were read up to estimates for the whole source."""
    tally = measured.tally
    n_read = int(tally.counts.sum()) + tally.n_skipped
    if (factor := _scale(run, n_read)) == 1:
        return measured
    counts = whole_counts(np.append(tally.counts, tally.n_skipped), round(n_read * factor))
    scaled = tally._replace(
        offsets=tally.offsets * factor,
        weights=tally.weights * factor,
        inertias=tally.inertias * factor,
        counts=counts[:-1],
        n_skipped=int(counts[-1]),
    )
    return measured._replace(tally=scaled)
