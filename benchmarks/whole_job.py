"""Fit with k=25 and write every label, beside one plain read of the same data.

python benchmarks/whole_job.py [mixed] [sorted] [parquet] [--cluster] [--rows N] [--seeds N]
"""

import argparse
import statistics
import tempfile
from contextlib import nullcontext
from pathlib import Path

import clusters
import dask.array as da
import numpy as np
import out_of_core
import peers
import pyarrow as pa
import pyarrow.parquet as pq
import remote

import bimodal
from bimodal.events import PhaseStarted

K, N_CHUNKS, N_FILES = 25, 80, 40


def make_files(n_rows):
    """The first half of the mixed store, as Parquet files with an id and 32 columns."""
    folder = Path.home() / ".cache" / "bimodal" / f"mixed-{n_rows // 2}-files"
    if not folder.exists():
        rows = da.from_zarr(remote.make_store(n_rows, n_rows // N_CHUNKS))
        (partial := folder.with_suffix(".partial")).mkdir(exist_ok=True)
        for i in range(N_FILES):
            block = rows.blocks[i].compute()
            ids = np.random.default_rng(i).integers(2**62, size=len(block))
            table = pa.table({"id": ids, **{f"x{j}": column for j, column in enumerate(block.T)}})
            pq.write_table(table, partial / f"{i:02}.parquet")
        partial.rename(folder)
    return folder


def jobs(name, n_rows):
    """For each job: a name, the input, the labels' options, and a function that times a read."""
    if name == "parquet":
        files = make_files(n_rows)
        yield "Parquet files", files, {"path": "labels/", "keep": ["id"]}, lambda: read_all(files)
        return
    mixed = name == "mixed"
    path = (
        remote.make_store(n_rows, n_rows // N_CHUNKS) if mixed else out_of_core.make_store(n_rows)
    )
    X = da.from_zarr(path)
    for how, given in ("a path", path), ("a Dask array", X):
        yield f"{name} Zarr, as {how}", given, {"path": "labels.zarr"}, lambda: sum_all(X)


def sum_all(X):
    return peers.timed(X.sum().compute)[0]


def read_all(folder):
    """The quicker of pyarrow's two ways."""
    whole = peers.timed(pq.read_table, folder)[0]
    by_file = peers.timed(lambda: [len(pq.read_table(file)) for file in folder.iterdir()])[0]
    return min(whole, by_file)


def count_reads(model):
    totals = [e.total for e in model.history if isinstance(e, PhaseStarted) and e.phase != "search"]
    return sum(totals) / max(totals)


def compare(title, X, target, read, seeds, folder):
    labels = bimodal.Labels(**target | {"path": f"{folder}/{target['path']}"}, overwrite=True)
    bimodal.fit(X, K, labels=labels)
    reads, ratios, models = [], [], []
    for seed in range(seeds):
        reads.append(read())
        took, model = peers.timed(bimodal.fit, X, K, random_state=seed, labels=labels)
        ratios.append(took / reads[-1])
        models.append(model)
    n_far = min((np.abs(model.centers).max(axis=1) > 500).sum() for model in models)
    print(
        f"| {title} | {statistics.median(reads):.2f} | {statistics.median(ratios):.2f} "
        f"| {max(map(count_reads, models)):.2f} "
        f"| {statistics.mean(model.inertia for model in models):.5g} | {n_far} |",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=["mixed", "sorted", "parquet"])
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cluster", action="store_true", help="on two workers of 1 GB")
    arguments = parser.parse_args()
    print("| Input | Plain read, s | Time over that | Reads | Inertia | Far groups |")
    print("|---|---|---|---|---|---|")
    with clusters.local_cluster() if arguments.cluster else nullcontext():
        for name in arguments.jobs:
            for job in jobs(name, arguments.rows):
                with tempfile.TemporaryDirectory() as folder:
                    compare(*job, arguments.seeds, folder)
