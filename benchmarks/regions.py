"""Fits by regions: python benchmarks/regions.py CASE FOLDER [--workers N] [--effort E]

The rows are written to Zarr in FOLDER on the first run. `glove` and `sentences` take the arrays of
wide_datasets.py, or a .npy file of that name in FOLDER.
"""

import argparse
import os
import time
from itertools import pairwise
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import scale
import wide_datasets
from distributed import Client

import bimodal
from bimodal.events import NewIncumbent, PhaseStarted

CHUNK_BYTES = 2**25


def real(name, folder):
    path = folder / f"{name}.npy"
    return np.load(path) if path.exists() else getattr(wide_datasets, name)()


def turned(rows, n_features):
    """The same distances, in more features."""
    normal = np.random.default_rng(0).normal(size=(n_features, rows.shape[1]))
    lazy = da.from_array(rows, (CHUNK_BYTES // (4 * n_features), -1))
    return lazy @ np.linalg.qr(normal)[0].T.astype("f4")


def blobs(n_rows, n_features, n_blobs):
    middles = 3 * np.random.default_rng(0).standard_normal((n_blobs, n_features), "f4")

    def block(noise, block_id=None):
        return noise + middles[np.random.default_rng(block_id).integers(n_blobs, size=len(noise))]

    chunks = (min(CHUNK_BYTES // (4 * n_features), n_rows // 16), -1)
    noise = da.random.default_rng(1).standard_normal((n_rows, n_features), chunks, dtype="f4")
    return noise.map_blocks(block, dtype="f4")


# Rows, k, a worker's memory, the region's size, and the same rows as one coreset can hold them.
CASES = {
    "glove": (lambda f: turned(real("glove", f), 768), 4096, "1.5GB", None, "glove"),
    "sentences": (
        lambda f: da.from_array(real("sentences", f), (2500, -1)),
        1024,
        "1.5GB",
        "8MB",
        "sentences",
    ),
    "wide": (lambda _: blobs(1_000_000, 768, 256), 20_000, "2GB", None, None),
    "many": (lambda _: blobs(8_000_000, 32, 1024), 262_144, "2GB", None, None),
    "speedup": (lambda _: blobs(2_000_000, 32, 4096), 65_536, "2GB", None, None),
}


def usage():
    """This worker's process, its seconds of CPU and its peak in MB."""
    return os.getpid(), time.process_time(), scale.peak_megabytes()


def warm_up():
    rows = np.random.default_rng(0).normal(size=(10_000, 32)).astype("f4")
    bimodal.fit(rows, 7000, strategy="inner", effort=0.1, client=False)


def fit(store, k, n_workers, memory, effort):
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=n_workers, memory_limit=memory, **options) as client:
        client.run(warm_up)
        before, began = client.run(usage), time.perf_counter()
        model = bimodal.fit(store, k, effort=effort, random_state=0, progress=False)
        seconds, after = time.perf_counter() - began, client.run(usage)
    assert after.keys() == before.keys(), "a worker was restarted"
    cpu = sum(after[worker][1] - before[worker][1] for worker in after)
    peak = max(each[2] for each in after.values())
    n_rounds = sum(isinstance(event, NewIncumbent) for event in model.history)
    starts = [event for event in model.history if isinstance(event, PhaseStarted)]
    phases = [
        f"{a.phase} {b.seconds - a.seconds:.1f}" for a, b in pairwise([*starts, model.history[-1]])
    ]
    print(
        f"k={k:,} on {n_workers} worker(s): {seconds:.1f} s ({', '.join(phases)}), {cpu:.0f} s of "
        f"workers' CPU, {n_rounds} rounds, peak {peak:.0f} MB in a "
        f"worker and {usage()[2]:.0f} MB in the client, inertia {model.inertia:.7g}",
        flush=True,
    )
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--workers", type=int, default=2, help="0 only writes the rows")
    parser.add_argument("--effort", type=float, default=1)
    options = parser.parse_args()
    make, k, memory, region_size, reference = CASES[options.case]
    if not (store := options.folder / f"{options.case}.zarr").exists():
        make(options.folder).to_zarr(store, compressors=None)
    if not options.workers:
        return
    with dask.config.set({"bimodal.region-size": region_size} if region_size else {}):
        model = fit(store, k, options.workers, memory, options.effort)
    if reference:
        single = bimodal.fit(real(reference, options.folder), k, random_state=0, progress=False)
        print(f"{model.inertia / single.inertia - 1:+.2%} against one coreset of the original rows")


if __name__ == "__main__":
    main()
