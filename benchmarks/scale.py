"""Many rows, many blocks, many tasks and many fits, on two one-thread workers of 1 GB.

python benchmarks/scale.py [rows] [blocks] [tasks] [fits]
"""

import argparse
import gc
import resource
import time

import numpy as np
import psutil
from clusters import CENTERS, cpu_seconds, local_cluster, planted

import bimodal
from bimodal.parallel.executor import open_executor
from bimodal.parallel.passes import Reading
from bimodal.search.nearest import Finder
from bimodal.search.space import Space
from bimodal.search.tally import merge_tallies, tally_pieces
from bimodal.sources import Source, open_source


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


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


def tasks(client, options):
    """An exact pass with one task for each block, as when blocks are large."""
    one = open_source(planted(1, 10))
    args = (Finder(CENTERS.astype(float)), Space())
    for n_batches in (2000, 8000):
        source = Source([*one.batches] * n_batches, 2, 4, False, one.graph)
        with open_executor(client) as executor:
            call = (executor, source, "measure", tally_pieces, merge_tallies, args)
            _, cost = measure(client, Reading(*call).value)
        print(f"pass, {n_batches:>6,} batches: {cost}")


def fits(client, options):
    X, scheduler = planted(4, 50_000), client.cluster.scheduler
    for number in range(1, 201):
        bimodal.fit(X, 10, random_state=number)
        if number % 50 == 0:
            time.sleep(0.5)
            held = sum(map(len, client.has_what().values()))
            print(
                f"after {number} fits: {len(scheduler.tasks)} tasks, {held} results, "
                f"{len(client.futures)} futures, {megabytes():.0f} MB here, "
                f"{max(client.run(megabytes).values()):.0f} MB a worker"
            )


def main():
    parts = {part.__name__: part for part in (rows, blocks, tasks, fits)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="|".join(parts))
    parser.add_argument("--fit-blocks", type=int, nargs="*", default=[10_000, 100_000])
    parser.add_argument("--sum-blocks", type=int, nargs="*", default=[3000])
    options = parser.parse_args()
    with local_cluster() as client:
        workers = set(client.nthreads())
        for name in options.parts:
            parts[name](client, options)
        assert set(client.nthreads()) == workers, "a worker was restarted"


if __name__ == "__main__":
    main()
