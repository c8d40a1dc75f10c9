"""Fit and labels from a Zarr store behind a slow web server, beside one read of it by Dask.

python benchmarks/remote.py [--rows N] [--chunk-rows N] [--cluster]
"""

import argparse
import statistics
import tempfile
from contextlib import nullcontext
from pathlib import Path

import clusters
import dask.array as da
import numpy as np
import peers
import zarr
from slow_server import requests_to, slow_server

import bimodal

K, WIDTH, N_GAUSSIANS = 25, 32, 60
WRITTEN_ROWS = 250_000  # at a time


def make_store(n_rows, chunk_rows):
    """60 Gaussians in mixed order."""
    path = Path.home() / ".cache" / "bimodal" / f"mixed-{n_rows}-{chunk_rows}.zarr"
    if not path.exists():
        rng, partial = np.random.default_rng(0), path.with_suffix(".partial")
        means = 4 * rng.standard_normal((N_GAUSSIANS, WIDTH), np.float32)
        layout = {"shape": (n_rows, WIDTH), "chunks": (chunk_rows, WIDTH), "dtype": "f4"}
        store = zarr.create_array(partial, **layout, overwrite=True)
        for start in range(0, n_rows, WRITTEN_ROWS):
            centers = means[rng.integers(N_GAUSSIANS, size=min(WRITTEN_ROWS, n_rows - start))]
            noise = rng.standard_normal(centers.shape, np.float32)
            store[start : start + len(centers)] = centers + noise
        partial.rename(path)
    return path


def compare(path, seeds, client):
    with slow_server(path.parent) as server, tempfile.TemporaryDirectory() as folder:
        url, labels = f"{server}/{path.name}", bimodal.Labels(f"{folder}/a.zarr", overwrite=True)
        X = da.from_zarr(url)
        entries = {
            "X.sum().compute()": lambda _: X.sum().compute(),
            "fit and labels": lambda seed: bimodal.fit(url, K, random_state=seed, labels=labels),
        }
        # Loads the libraries and the kernels.
        bimodal.fit(X[: X.shape[0] // 40], K, labels=labels, client=client)
        runs = {name: [] for name in entries}
        for seed in range(seeds):
            for name, entry in entries.items():
                requests_to(server)
                runs[name].append((peers.timed(entry, seed)[0], requests_to(server)))
    n_bytes = sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
    print("| Entry | Seconds | Requests | Reads |\n|---|---|---|---|")
    for name, found in runs.items():
        seconds, log = statistics.median(seconds for seconds, _ in found), found[0][1]
        n_reads = sum(size for *_, size in log) / n_bytes
        print(f"| {name} | {seconds:.2f} | {len(log)} | {n_reads:.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--chunk-rows", type=int, default=250_000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cluster", action="store_true", help="on two workers of 1 GB")
    arguments = parser.parse_args()
    store = make_store(arguments.rows, arguments.chunk_rows)
    with clusters.local_cluster() if arguments.cluster else nullcontext(False) as client:
        compare(store, arguments.seeds, client)
