"""A sweep beside separate fits: its inertia, its suggestion and its time; and the displays' cost.

python benchmarks/sweep.py quality [SET ...] | speed | displays
"""

import contextlib
import io
import statistics
import sys
import time

import dask.array as da
import data
import numpy as np

import bimodal

# The largest k to try, and the number of clusters where the set has one.
SETS = {
    "s1": (30, 15),
    "r15": (30, 15),
    "d31": (40, 31),
    "unbalance": (20, 8),
    "a3": (60, 50),
    "d15112": (25, None),
    "pla85900": (25, None),
    "skin": (25, None),
    "shuttle": (25, None),
    "eeg": (25, None),
    "isolet": (25, None),
    "kddcup99": (20, None),
}


def timed(function, *args, **options):
    began = time.perf_counter()
    result = function(*args, **options)
    return time.perf_counter() - began, result


def quality(*names, n_seeds=3):
    print(
        "| Set | k from 2 to | Mean (%) | Worst (%) | Suggested k | True k |\n" + "|---" * 6 + "|"
    )
    for name in names or SETS:
        most, true_k = SETS[name]
        rows, excess, suggested = data.load(name)[0], [], set()
        for seed in range(n_seeds):
            models = bimodal.sweep(rows, range(2, most + 1), random_state=seed)
            suggested.add(models.suggested_k)
            for k, model in models.items():
                excess.append(model.inertia / bimodal.fit(rows, k, random_state=seed).inertia - 1)
        ks = f"{', '.join(map(str, sorted(suggested)))} | {true_k}" if true_k else "|"
        print(
            f"| {name} | {most} | {100 * np.mean(excess):+.3f} | {100 * max(excess):+.3f} | {ks} |"
        )


def speed(n_seeds=2):
    import out_of_core

    X = da.from_zarr(out_of_core.make_store(20_000_000))
    with out_of_core.start_cluster():
        bimodal.sweep(X.blocks[:4], [2, 20])
        for seed in range(n_seeds):
            one, model = timed(bimodal.fit, X, 20, random_state=seed)
            many, models = timed(bimodal.sweep, X, range(2, 21), random_state=seed)
            print(f"fit, k=20: {one:.1f} s; sweep, k=2..20: {many:.1f} s; ratio {many / one:.2f}")
            print(f"  inertia at k=20: {models[20].inertia / model.inertia - 1:+.3%}")


def displays():
    """The processor time of the thread that draws, which a fit's own noise would hide."""
    from bimodal.display import watching

    spent, run = [], watching._Drawer.run

    def timed_run(drawer):
        run(drawer)
        spent.append(time.thread_time())

    watching._Drawer.run = timed_run
    X = da.random.default_rng(0).random((4_000_000, 8), chunks=(50_000, 8))
    shares = []
    with contextlib.redirect_stderr(io.StringIO()):
        bimodal.fit(X.blocks[:4], 25, progress=True)
        for seed in range(5):
            whole, _ = timed(bimodal.fit, X, 25, effort=10, random_state=seed, progress=True)
            shares.append(spent[-1] / whole)
    print(f"the bar takes {statistics.median(shares):.2%} of a fit of about {whole:.1f} s")


if __name__ == "__main__":
    {"quality": quality, "speed": speed, "displays": displays}[sys.argv[1]](*sys.argv[2:])
