"""The published algorithms: BiModalClust's Table 3, and SOSK's scores, scaling and norm bound.

python benchmarks/papers.py [table3] [scores] [scaling] [bound]
"""

import argparse
import statistics

import data
import numpy as np
import peers

import bimodal
from bimodal.assignment.nearest import Finder
from bimodal.metrics import Scores, scores
from bimodal.search.published.norm_bound import NormFinder

KS = (2, 3, 5, 10, 15, 20, 25)
LABELLED = ("iris", "banknote", "seeds", "wifi", "plrx", "wine", "r15", "d31", "kddcup99")


def show(*cells):
    texts = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(texts) + " |", flush=True)


def heading(*names):
    print()
    show(*names)
    show(*["---"] * len(names))


def warm_up(rows):
    for algorithm in ("auto", "sosk", bimodal.BiModalClust(sample_size=100, n_steps=2)):
        bimodal.fit(rows, 25, algorithm=algorithm, random_state=0)
    peers.scikit_learn(rows[:1000], 2, 0)


def table3(options):
    """Percent above the best known inertia: the median over seeds, then the mean over k."""
    names = ("BiModalClust", "Big-means", "k-means++", "SOSK", "Default")
    heading("Set", "BiModalClust, published", "Big-means, published", *names)
    errors, seconds = [], {name: [] for name in names}
    for name in options.sets or data.paper_sets():
        rows, paper = data.load(name)[0], data.catalogue()[name]["paper"]
        warm_up(rows)
        size, limit = paper["sample_size"], paper["time_limit"] * options.time_share
        entries = (
            (
                peers.ours,
                {"algorithm": bimodal.BiModalClust(sample_size=size), "time_limit": limit},
            ),
            (peers.ours, {"algorithm": bimodal.BigMeans(sample_size=size), "time_limit": limit}),
            (peers.scikit_learn, {}),
            (peers.ours, {"algorithm": "sosk"}),
            (peers.ours, {}),
        )
        line = [paper["median_error_bimodalclust"], paper["median_error_bigmeans"]]
        # Where the paper's mean covers an eighth k, so does ours.
        best = {k: data.best_known(name, k) for k in KS}
        best |= {int(k): f for k, f in data.catalogue()[name].get("best_known_extra", {}).items()}
        for column, (fit, settings) in zip(names, entries, strict=True):
            medians = []
            for k, inertia in best.items():
                runs = [
                    peers.timed(fit, rows, k, seed, **settings) for seed in range(options.seeds)
                ]
                seconds[column] += [took for took, _ in runs]
                found = statistics.median(peers.inertia(rows, centers) for _, centers in runs)
                medians.append(100 * (found / inertia - 1))
            line.append(statistics.fmean(medians))
        errors.append(line)
        show(name, *line)
    show("Mean", *np.mean(errors, axis=0).tolist())
    show("Mean ms a fit", "", "", *(round(1e3 * statistics.fmean(s)) for s in seconds.values()))


def labelled(options):
    """Means over ten seeds. Each cell is SOSK's score, then k-means++'s."""
    heading("Set", *Scores._fields)
    table = []
    for name in LABELLED:
        rows, classes = data.load(name)
        k, line = data.catalogue()[name]["classes"], []
        for fit, settings in (peers.ours, {"algorithm": "sosk"}), (peers.scikit_learn, {}):
            centers = [fit(rows, k, seed, **settings) for seed in range(10)]
            line.append(np.mean([scores(classes, nearest(rows, c)) for c in centers], axis=0))
        table.append(line)
        show(name, *(f"{ours:.3f} / {peer:.3f}" for ours, peer in zip(*line, strict=True)))
    means = zip(*np.mean(table, axis=0), strict=True)
    show("Mean", *(f"{ours:.3f} / {peer:.3f}" for ours, peer in means))


def nearest(rows, centers):
    from scipy.cluster.vq import vq

    return vq(rows, centers)[0]


def scaling(options):
    """Ten overlapping Gaussians in 16 float32 features, in a Zarr store with no compression."""
    import tempfile

    import zarr

    heading(
        "Million rows", "Seconds", "Reads", "Seconds a read", "KMeans() in RAM", "Inertia ratio"
    )
    rng, chunk = np.random.default_rng(0), 500_000
    means = rng.normal(scale=2, size=(10, 16)).astype(np.float32)
    with tempfile.TemporaryDirectory() as folder:
        store = zarr.create_array(
            folder, shape=(0, 16), chunks=(chunk, 16), dtype="f4", compressors=None
        )
        for millions in range(5, 35, 5):
            while store.shape[0] < millions * 10**6:
                store.append(
                    means[rng.integers(10, size=chunk)] + rng.standard_normal((chunk, 16), "f4")
                )
            if millions == 5:
                warm_up(store[:200_000])
            took, model = peers.timed(bimodal.fit, folder, 10, algorithm="sosk", random_state=0)
            reads = 1 + sum(isinstance(e, bimodal.events.PassFinished) for e in model.history)
            peer = ("", "")
            if millions <= 10:
                rows = store[:]
                seconds, centers = peers.timed(peers.scikit_learn, rows, 10, 0)
                ratio = peers.inertia(rows, model.centers) / peers.inertia(rows, centers)
                peer = (seconds, f"{ratio:.3f}")
            show(millions, took, reads, took / reads, *peer)


def bound(options):
    """Nanoseconds to label a row on one thread, with the norm bound and without."""
    heading("Set", "Features", "k", "Distances computed", "Vector kernels", "Norm bound", "Chosen")
    for name, ks in {
        "skin": (10, 100, 1000),
        "birch2": (100, 400),
        "shuttle": (25, 400),
        "kddcup99": (23, 100, 400),
        "isolet": (26,),
    }.items():
        rows = data.load(name)[0]
        rows = rows[np.random.default_rng(0).permutation(len(rows))[:50_000]]
        for k in ks:
            centers = bimodal.fit(rows, k, effort=0.1, random_state=0).centers
            finders = Finder(centers), NormFinder(centers)
            times = [min(peers.timed(f.label, rows)[0] for _ in range(3)) for f in finders]
            share = finders[1].label_and_count(rows)[1] / len(rows) / k
            chosen = "bound" if finders[1].pays(rows[:2048]) else "vector"
            nanoseconds = (round(1e9 * took / len(rows)) for took in times)
            show(name, rows.shape[1], k, f"{share:.0%}", *nanoseconds, chosen)


PARTS = {"table3": table3, "scores": labelled, "scaling": scaling, "bound": bound}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--sets", nargs="+", help="Table 3: only these sets")
    parser.add_argument("--seeds", type=int, default=3, help="Table 3: runs for each k")
    parser.add_argument("--time-share", type=float, default=0.25, help="of the paper's time limits")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    for part in options.parts or PARTS:
        PARTS[part](options)
