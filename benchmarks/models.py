"""Using a model, beside scikit-learn: `python benchmarks/models.py [methods fits commands]`."""

import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
import sklearn.cluster
from peers import inertia

import bimodal

# Rows, features, k, type.
SHAPES = [
    (1, 16, 10, "f8"),
    (1000, 16, 10, "f8"),
    (2_000_000, 3, 10, "f4"),
    (1_000_000, 32, 25, "f4"),
    (500_000, 32, 25, "f8"),
    (100_000, 128, 256, "f4"),
    (10_000, 768, 1024, "f4"),
    (10_000, 768, 256, "f8"),
]
PEER_SCRIPT = """
import numpy, sklearn.cluster, pickle
pickle.dump(sklearn.cluster.KMeans(10).fit(numpy.load("rows.npy")), open("peer", "wb"))
"""


def blobs(n_rows, n_features, k, dtype):
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(k, n_features)).astype(dtype)
    noise = rng.standard_normal((n_rows, n_features), dtype)
    return 2 * centers[rng.integers(k, size=n_rows)] + noise, 2 * centers


def best_time(call, budget=0.25):
    """The least of at least three runs, after a pause in which the other library's threads idle."""
    time.sleep(0.15)
    times = []
    while len(times) < 3 or sum(times) < budget:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return min(times)


def compare(ours, peer, budget=0.25):
    own, other = best_time(ours, budget), best_time(peer, budget)
    return f"{own * 1e3:.3g} ms, {other / own:.1f}x"


def methods():
    print("| Rows x features, k | `predict` | `transform` | `score` |\n|---|---|---|---|")
    for n_rows, n_features, k, dtype in SHAPES:
        rows, centers = blobs(n_rows, n_features, k, dtype)
        ours = bimodal.KMeans(k, effort=0.01).fit(centers)
        peer = sklearn.cluster.KMeans(k, init=ours.cluster_centers_, max_iter=1).fit(centers)
        cells = [
            compare(partial(getattr(ours, name), rows), partial(getattr(peer, name), rows))
            for name in ("predict", "transform", "score")
        ]
        print(f"| {n_rows:,} x {n_features}, {k}, {np.dtype(dtype)} | {' | '.join(cells)} |")


def fits():
    print("| Rows x features, k | `fit` | Inertia / scikit-learn's |\n|---|---|---|")
    for n_rows, n_features, k in [(150, 4, 3), (2000, 16, 10), (50_000, 16, 10), (10**6, 32, 25)]:
        rows, _ = blobs(n_rows, n_features, k, "f4")
        pair = [kind(k, random_state=0) for kind in (bimodal.KMeans, sklearn.cluster.KMeans)]
        cell = compare(*(partial(estimator.fit, rows) for estimator in pair))
        own, other = (inertia(rows, estimator.cluster_centers_) for estimator in pair)
        print(f"| {n_rows:,} x {n_features}, {k} | {cell} | {own / other:.3f} |")


def commands():
    print("| Command | Seconds |\n|---|---|")
    lines = [
        "--help",
        "fit rows.npy -k 10 -o model --overwrite",
        "show model",
        "predict model rows.npy -o labels.zarr --overwrite",
    ]
    runs = {f"`bimodal {line}`": ["-m", "bimodal", *line.split()] for line in lines}
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/rows.npy", blobs(100_000, 16, 10, "f4")[0])
        for name, words in (
            runs | {"scikit-learn's fit, as a script": ["-c", PEER_SCRIPT]}
        ).items():
            run = partial(subprocess.check_output, [sys.executable, *words], cwd=folder)
            print(f"| {name} | {best_time(run):.2f} |")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["methods", "fits", "commands"]:
        {"methods": methods, "fits": fits, "commands": commands}[part]()
