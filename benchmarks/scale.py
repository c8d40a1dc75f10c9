"""Many rows, many blocks, many tasks and many fits, on two one-thread workers of 1 GB.

python benchmarks/scale.py [rows] [centred] [blocks] [tasks] [small] [fits]
"""

import argparse
import gc
import re
import time
import timeit
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
from clusters import CENTERS, cpu_seconds, local_cluster, planted

import bimodal
from bimodal.assignment.nearest import Finder
from bimodal.assignment.tally import merge_tallies, tally_blocks
from bimodal.execution.executor import open_executor
from bimodal.execution.reading import Reading
from bimodal.rows.space import Space
from bimodal.sources import open_source


def peak_megabytes():
    """From Linux's own record, since `getrusage` counts the peak of a worker's parent."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def megabytes():
    gc.collect()
    return psutil.Process().memory_info().rss / 1e6


def bytes_sent(dask_worker):
    return dask_worker.transfer_outgoing_bytes_total


def measure(client, function, *args, **options):
    """The result, and one line on what it cost."""
    scheduler = client.cluster.scheduler
    n_tasks, moved = scheduler.n_tasks, sum(client.run(bytes_sent).values())
    cpu, began = cpu_seconds(), time.perf_counter()
    result = function(*args, **options)
    seconds, (here, there) = time.perf_counter() - began, cpu_seconds() - cpu
    moved = sum(client.run(bytes_sent).values()) - moved
    return result, (
        f"{seconds:6.2f} s; CPU {here:6.2f} s client and scheduler, {there:6.2f} s workers; "
        f"{scheduler.n_tasks - n_tasks:,} tasks; {moved / 1e6:.1f} MB between workers; peak "
        f"{peak_megabytes():.0f} MB here, "
        f"{max(client.run(peak_megabytes).values()):.0f} MB a worker"
    )


def rows(client, options):
    for n_blocks in (25, 75, 250):
        X = planted(n_blocks, 4_000_000)
        model, cost = measure(client, bimodal.fit, X, 10, random_state=0)
        gap = np.abs(model.centers[:, None] - CENTERS).max(axis=2).min(axis=0).max()
        assert model.exact
        assert (model.counts == len(X) // 10).all()
        # A uniform unit square has a mean squared distance of 1/6.
        error = model.inertia / (len(X) / 6) - 1
        print(f"{len(X):>13,} rows: {cost}; centres off by {gap:.0e}, inertia by {error:.0e}")


def blocks(client, options):
    for n_blocks in options.fit_blocks:
        _, cost = measure(client, bimodal.fit, planted(n_blocks, 1000), 10, random_state=0)
        print(f"fit, {n_blocks:>7,} blocks: {cost}")
    for n_blocks in options.sum_blocks:
        _, cost = measure(client, planted(n_blocks, 1000).sum().compute)
        print(f"sum, {n_blocks:>7,} blocks: {cost}")


def in_large_blocks(n_blocks):
    """Blocks that are batched as those of 128 MB are, but take no time to read."""
    with mock.patch("bimodal.sources.graphs.batches._GROUP_BYTES", 0):
        return open_source(planted(n_blocks, 10))


def tasks(client, options):
    """An exact pass in which each block is a batch of its own."""
    args = (Finder(CENTERS.astype(float)), Space())
    for n_blocks in options.large_blocks:
        source, cost = measure(client, in_large_blocks, n_blocks)
        print(f"plan, {n_blocks:>7,} blocks: {cost}")
        with open_executor(client) as executor:
            reading = Reading(executor, source, "measure", tally_blocks, merge_tallies, args)
            _, cost = measure(client, reading.value)
        print(f"pass, {n_blocks:>7,} blocks: {cost}")


def small(client, options):
    """Medians of seven, in which waiting for the scheduler is most of the time."""

    def milliseconds(function):
        return 1e3 * np.median(timeit.repeat(function, number=1, repeat=7))

    for n_rows in (1000, 50_000, 1_000_000):
        X = planted(4, n_rows)
        model = bimodal.fit(X, 10, random_state=0)
        calls = {
            "sum": X.sum().compute,
            "fit": partial(bimodal.fit, X, 10, random_state=0),
            "fit on threads": partial(bimodal.fit, X, 10, random_state=0, client=False),
            "predict": lambda X=X, model=model: model.predict(X).compute(),
            "evaluate": partial(model.evaluate, X),
        }
        times = (f"{name} {milliseconds(call):.0f} ms" for name, call in calls.items())
        print(f"{len(X):>9,} rows: {', '.join(times)}")


def centred(client, options):
    X = planted(100, 4_000_000)
    _, cost = measure(client, bimodal.fit, X - X.mean(0, dtype=float).astype(X.dtype), 10)
    print(f"{X.nbytes / 1e9} GB less its mean: {cost}")


def fits(client, options):
    X, scheduler = planted(4, 50_000), client.cluster.scheduler
    for number in range(1, max(options.fits) + 1):
        bimodal.fit(X, 10, random_state=number)
        if number in options.fits:
            time.sleep(0.5)
            held = sum(map(len, client.has_what().values()))
            spans = scheduler.extensions["spans"].spans.values()
            print(
                f"after {number} fits: {len(scheduler.tasks)} tasks, {held} results, "
                f"{len(client.futures)} futures, {len(scheduler.task_prefixes)} prefixes, "
                f"{len(spans)} spans of {sum(len(span.groups) for span in spans)} groups, "
                f"{megabytes():.0f} MB here, {max(client.run(megabytes).values()):.0f} MB a worker"
            )


def main():
    parts = {part.__name__: part for part in (rows, centred, blocks, tasks, small, fits)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="|".join(parts))
    parser.add_argument("--fit-blocks", type=int, nargs="*", default=[10_000, 100_000])
    parser.add_argument("--sum-blocks", type=int, nargs="*", default=[10_000])
    parser.add_argument("--large-blocks", type=int, nargs="*", default=[4000, 16_000, 64_000])
    parser.add_argument("--fits", type=int, nargs="*", default=[100, 200, 600, 1000, 1400])
    options = parser.parse_args()
    for name in options.parts:
        with local_cluster() as client:
            workers = set(client.nthreads())
            parts[name](client, options)
            assert set(client.nthreads()) == workers, "a worker was restarted"


if __name__ == "__main__":
    main()
