"""Fits on an NVIDIA GPU beside flash-kmeans, on planted blobs. Needs CuPy, torch and flash-kmeans.

python benchmarks/gpu.py [--efforts 0.01 1] [--repeats 3]
"""

import argparse
import statistics
import time

import cupy
import cupyx
import torch
from flash_kmeans import batch_kmeans_Euclid

import bimodal

SHAPES = [(20_000_000, 32, 25), (4_000_000, 128, 1024), (2_000_000, 768, 4096)]


def make_blobs(n_rows, width, k, dtype):
    """Standard normal centres and noise. Returns the rows and their groups' means."""
    rng = cupy.random.default_rng(0)
    centers, groups = rng.standard_normal((k, width), "f4"), rng.integers(0, k, n_rows)
    rows = (centers[groups] + rng.standard_normal((n_rows, width), "f4")).astype(dtype)
    sums = cupy.zeros((k, width))
    cupy.add.at(sums, groups, rows.astype("f8"))
    return rows, sums / cupy.bincount(groups, minlength=k)[:, None]


def inertia(rows, centers):
    """In float64, with no code of ours or of the peer."""
    centers, total = cupy.asarray(centers, "f8"), 0.0
    halves, step = (centers**2).sum(axis=1) / 2, 2**27 // max(centers.shape)
    for start in range(0, len(rows), step):
        block = rows[start : start + step].astype("f8")
        total += ((block - centers[(halves - block @ centers.T).argmin(axis=1)]) ** 2).sum()
    return float(total)


def timed(function, repeats):
    """The median seconds of `function(seed)` after a call that compiles, and its results."""
    seconds, results = [], []
    for seed in range(repeats + 1):
        cupy.cuda.Device().synchronize()
        start = time.perf_counter()
        results.append(function(seed))
        cupy.cuda.Device().synchronize()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:]), results[1:]


def compare(shape, dtype, efforts, repeats):
    k, (rows, means) = shape[2], make_blobs(*shape, dtype)
    planted, name = inertia(rows, means), f"{shape[0]:,} x {shape[1]}, {k} | {dtype}"

    def report(who, seconds, solutions, base):
        ratios = [inertia(rows, centers) / planted for centers in solutions]
        quality = f"{statistics.median(ratios):.4f} | {max(ratios):.4f}"
        print(f"| {name} | {who} | {seconds:.3f} | {seconds / base:.2f} | {quality} |", flush=True)

    def flash(seed):
        torch.manual_seed(seed)
        found = batch_kmeans_Euclid(torch.from_dlpack(rows)[None], k, max_iters=25)
        return cupy.from_dlpack(found[1][0])

    def ours(X, **options):
        return timed(lambda seed: bimodal.fit(X, k, random_state=seed, **options).centers, repeats)

    peer, solutions = timed(flash, repeats)
    report("flash-kmeans", peer, solutions, peer)
    for effort in efforts:
        report(f"effort={effort:g}", *ours(rows, effort=effort), peer)

    host, pinned = rows.get(), cupyx.empty_pinned(rows.shape, dtype)
    pinned[:] = host
    twice = [2 * timed(lambda _, X=X: rows.set(X), repeats)[0] for X in (host, pinned)]
    print(f"| {name} | two copies: pageable, pinned | {twice[0]:.3f}, {twice[1]:.3f} | | | |")
    report("from the host", *ours(host, device="cuda"), twice[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--efforts", type=float, nargs="+", default=[0.01, 1.0])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(torch.cuda.get_device_name(), "| CuPy", cupy.__version__, "| torch", torch.__version__)
    print("| Rows x features, k | Type | Fit | Seconds | Ratio | Inertia / planted | Worst |")
    for shape in SHAPES:
        for dtype in "float32", "float16":
            compare(shape, dtype, options.efforts, options.repeats)
            cupy.get_default_memory_pool().free_all_blocks()
            torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
