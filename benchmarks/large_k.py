"""Thousands of clusters on wide rows, beside faiss and SuperKMeans.

python benchmarks/large_k.py fit fashion sentences blobs
python benchmarks/large_k.py predict
python benchmarks/large_k.py scale
"""

import argparse
import tempfile
import time
from pathlib import Path

import faiss
import numpy as np
import peers
import wide_datasets

import bimodal

SETS = {  # rows, k, whether the metric is cosine
    "fashion": (wide_datasets.fashion, 1024, False),
    "sentences": (wide_datasets.sentences, 1024, True),
    "blobs": (wide_datasets.blobs, 4096, False),
}
_QUICK = 3  # seconds: anything faster runs five times, and its median counts


def flat_search(rows, centers):
    index = faiss.IndexFlatL2(rows.shape[1])
    index.add(np.asarray(centers, np.float32))
    return index.search(rows, 1)[1][:, 0]


def inertia(rows, centers, labels):
    """In float64, from differences."""
    centers, blocks = np.asarray(centers, np.float64), range(0, len(rows), 4096)
    return sum(((rows[i : i + 4096] - centers[labels[i : i + 4096]]) ** 2).sum() for i in blocks)


def median_time(function, *args, **options):
    seconds, result = peers.timed(function, *args, **options)
    if seconds < _QUICK:
        seconds = np.median(
            [seconds, *(peers.timed(function, *args, **options)[0] for _ in range(4))]
        )
    return seconds, result


def run_faiss(rows, k, cosine):
    kmeans = faiss.Kmeans(rows.shape[1], k, spherical=cosine)
    kmeans.train(rows)
    return kmeans.centroids, kmeans.index.search(rows, 1)[1][:, 0]


def run_superkmeans(rows, k, cosine, hierarchical):
    from superkmeans import SuperKMeans

    kmeans = SuperKMeans(k, rows.shape[1], hierarchical=hierarchical, angular=cosine)
    centers = kmeans.train(rows)
    return centers, kmeans.assign(rows, centers)


def run_ours(rows, k, cosine, effort):
    metric = "cosine" if cosine else "euclidean"
    model = bimodal.fit(rows, k, effort=effort, metric=metric, random_state=0, progress=False)
    return model.centers, None


def fit(names, efforts):
    print("| Set | Library | Seconds | Inertia |\n|---|---|---|---|")
    for name in names or SETS:
        load, k, cosine = SETS[name]
        rows = load()
        run_ours(rows[:20_000], 256, cosine, 1)  # loads the kernels
        entries = {
            **{f"bimodal, effort={effort:g}": (run_ours, effort) for effort in efforts},
            "SuperKMeans, flat": (run_superkmeans, False),
            "SuperKMeans, hierarchical": (run_superkmeans, True),
            "faiss": (run_faiss,),
        }
        for label, (run, *args) in entries.items():
            seconds, (centers, labels) = median_time(run, rows, k, cosine, *args)
            labels = flat_search(rows, centers) if labels is None else labels
            print(
                f"| {name} | {label} | {seconds:.2f} | {inertia(rows, centers, labels):.4e} |",
                flush=True,
            )


def predict():
    print("| Rows | k | bimodal, ms | faiss, ms | Ratio |\n|---|---|---|---|---|")
    cases = [
        ("fashion", wide_datasets.fashion(), (16, 128, 1024, 4096)),
        ("sentences", wide_datasets.sentences(), (16, 128, 1024, 4096)),
        *(
            (f"blobs of {d}", wide_datasets.blobs(100_000, d), (16, 256, 4096))
            for d in (2, 16, 32, 128)
        ),
        ("blobs of 1536", wide_datasets.blobs(20_000, 1536), (16, 256, 1024)),
    ]
    for name, rows, ks in cases:
        for k in ks:
            model = bimodal.fit(
                rows[: max(16 * k, 4000)], k, effort=0.01, random_state=0, progress=False
            )
            model.predict(rows[:10_000])
            ours, theirs = (
                min(peers.timed(*call)[0] for _ in range(2))
                for call in ((model.predict, rows), (flat_search, rows, model.centers))
            )
            print(
                f"| {name} | {k} | {1e3 * ours:.0f} | {1e3 * theirs:.0f} | {theirs / ours:.1f} |",
                flush=True,
            )


def scale():
    """2M x 64 rows in 1000 blobs from Zarr, on two workers of 2 GB."""
    import zarr
    from distributed import Client, LocalCluster

    rows = wide_datasets.blobs(2_000_000, 64, 1000, spread=3.0)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": "2GB"}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        path = f"{folder}/rows.zarr"
        zarr.create_array(path, data=rows, chunks=(100_000, 64), compressors=None)
        bimodal.fit(path, 2048, effort=0.01, progress=False)  # loads the kernels
        print("| k | Seconds | CPU seconds | Inertia | Largest worker, MB |\n|---|---|---|---|---|")
        for k in (4096, 16_384, 65_536):
            before = sum(client.run(time.process_time).values())
            seconds, model = peers.timed(bimodal.fit, path, k, random_state=0, progress=False)
            used = sum(client.run(time.process_time).values()) - before
            peak = max(client.run(_peak_kilobytes).values()) // 1024
            print(
                f"| {k} | {seconds:.1f} | {used:.1f} | {model.inertia:.4e} | {peak} |", flush=True
            )


def _peak_kilobytes():
    # getrusage would count the parent's peak too.
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["fit", "predict", "scale"])
    parser.add_argument("sets", nargs="*", help=f"for fit: any of {', '.join(SETS)}")
    parser.add_argument("--efforts", type=float, nargs="+", default=[0.01, 0.1, 1])
    given = parser.parse_args()
    {"fit": lambda: fit(given.sets, given.efforts), "predict": predict, "scale": scale}[
        given.what
    ]()
