"""A Zarr store larger than the workers' memory, beside one read of it and beside the peers."""

import statistics
from pathlib import Path

import dask.array as da
import numpy as np
import peers
import zarr
from distributed import Client

import bimodal

K, WIDTH, N_CHUNKS, N_GAUSSIANS = 25, 32, 80, 60
FAR = 3000 * np.eye(3, WIDTH)


def make_store(n_rows):
    """60 Gaussians sorted by cluster, and three far groups of ten rows scattered among them."""
    path = Path.home() / ".cache" / "bimodal" / f"sorted-{n_rows}.zarr"
    if not path.exists():
        rng, step = np.random.default_rng(0), n_rows // N_CHUNKS
        means, far_rows = 4 * rng.normal(size=(N_GAUSSIANS, WIDTH)), rng.choice(n_rows, 30, False)
        partial = path.with_suffix(".partial")
        store = zarr.create_array(
            partial, shape=(n_rows, WIDTH), chunks=(step, WIDTH), dtype="f4", overwrite=True
        )
        for start in range(0, n_rows, step):
            centers = means[np.arange(start, start + step) * N_GAUSSIANS // n_rows]
            for place in np.flatnonzero(far_rows // step == start // step):
                centers[far_rows[place] - start] = FAR[place % 3] * (n_rows / 2e7) ** 0.5 * 4
            store[start : start + step] = centers + rng.standard_normal((step, WIDTH), np.float32)
        partial.rename(path)
    return path


def start_cluster():
    return Client(
        n_workers=2,
        threads_per_worker=1,
        memory_limit="1GB",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    )


def compare(seeds, n_rows=20_000_000):
    X, small = (da.from_zarr(make_store(n)) for n in (n_rows, n_rows // 10))
    entries = {
        "X.sum().compute()": lambda _: X.sum().compute(),
        "bimodal": lambda seed: bimodal.fit(X, K, random_state=seed).centers,
        "bimodal, max_passes=1": lambda s: bimodal.fit(X, K, random_state=s, max_passes=1).centers,
    }
    runs = {name: [] for name in entries}
    with start_cluster() as client:
        workers = set(client.nthreads())
        bimodal.fit(small, K)
        X.sum().compute()
        for seed in range(seeds):
            for name, entry in entries.items():
                runs[name].append(peers.timed(entry, seed))
        restarted = set(client.nthreads()) != workers
        tenth = peers.timed(small.sum().compute)[0], peers.timed(peers.dask_ml, small, K, 0)[0]
    rows = X.compute(scheduler="threads")
    runs["KMeans(), in memory"] = [peers.timed(peers.scikit_learn, rows, K, 0)]
    runs["faiss, in memory"] = [peers.timed(peers.faiss, rows, K, 0)]

    read = statistics.median(seconds for seconds, _ in runs.pop("X.sum().compute()"))
    print(f"\nOne read takes {read:.2f} s. A worker restarted: {restarted}.")
    print("\n| Entry | Time over one read | Inertia | Far groups found |\n|---|---|---|---|")
    for name, found in runs.items():
        ratio, centers = statistics.median(seconds for seconds, _ in found) / read, found[0][1]
        n_far = min((np.abs(c).max(axis=1) > 500).sum() for _, c in found)
        print(f"| {name} | {ratio:.2f} | {peers.inertia(rows, centers):.5g} | {n_far} |")
    print(f"| dask-ml, on a tenth of the rows | {tenth[1] / tenth[0]:.0f} | | |")
