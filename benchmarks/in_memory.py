"""Quality and speed on the public sets, beside the peers."""

import statistics
from functools import partial

import data
import numpy as np
import peers

KS = (5, 10, 25)
ENTRIES = {
    "bimodal": peers.ours,
    "bimodal, effort=0.1": partial(peers.ours, effort=0.1),
    "bimodal, effort=0.01": partial(peers.ours, effort=0.01),
    "KMeans(n_init=10)": partial(peers.scikit_learn, n_init=10),
    "KMeans()": peers.scikit_learn,
    "MiniBatchKMeans()": peers.mini_batch,
    "faiss": peers.faiss,
}
MATCHES = [
    ("bimodal", "KMeans(n_init=10)"),
    ("bimodal, effort=0.1", "KMeans()"),
    ("bimodal, effort=0.01", "MiniBatchKMeans()"),
    ("bimodal, effort=0.01", "faiss"),
]


def run(name, k, seeds):
    """Each entry's median seconds and inertia. Entries take turns, so noise falls on all alike."""
    rows = data.load(name)[0]
    given = dict.fromkeys(ENTRIES, rows) | {"faiss": rows.astype(np.float32)}
    results = {entry: [] for entry in ENTRIES}
    for entry, fit in ENTRIES.items():
        fit(given[entry] if entry.startswith("bimodal") else given[entry][:1000], k, 0)
    for seed in range(seeds):
        for entry, fit in ENTRIES.items():
            seconds, centers = peers.timed(fit, given[entry], k, seed)
            results[entry].append((seconds, peers.inertia(rows, centers)))
    return {entry: np.median(found, axis=0) for entry, found in results.items()}


def summarize(name, ks, seeds, reference):
    """For each entry, the geometric mean of seconds and the mean error over k."""
    runs = {k: run(name, k, seeds) for k in ks}
    lowest = {k: reference(k, [found[1] for found in runs[k].values()]) for k in ks}
    return {
        entry: (
            statistics.geometric_mean(runs[k][entry][0] for k in ks),
            statistics.mean(100 * (runs[k][entry][1] / lowest[k] - 1) for k in ks),
        )
        for entry in ENTRIES
    }


def report(table):
    table["all"] = {
        entry: (
            statistics.geometric_mean(row[entry][0] for row in table.values()),
            statistics.mean(row[entry][1] for row in table.values()),
        )
        for entry in ENTRIES
    }
    for one, other in MATCHES:
        print(f"\n| Set | {one}: ms | error % | {other}: ms | error % | Speed ratio |")
        print("|---" * 6 + "|")
        for name, row in table.items():
            cells = [f"{1e3 * row[entry][0]:.1f} | {row[entry][1]:.3f}" for entry in (one, other)]
            print(f"| {name} | {' | '.join(cells)} | {row[other][0] / row[one][0]:.1f} |")
    return table


def paper_sets(seeds):
    """Error is above the best known inertia."""
    return report(
        {
            name: summarize(name, KS, seeds, lambda k, _, name=name: data.best_known(name, k))
            for name in data.paper_sets()
        }
    )


def other_sets(seeds):
    """These have no published inertia, so error is above the lowest of this run."""
    ks = {"a3": (50,), "unbalance": (8,), "birch1": (25,), "birch2": (25,), "kddcup99": (10,)}
    return report(
        {name: summarize(name, ks[name], seeds, lambda _, found: min(found)) for name in ks}
    )


def published(seeds):
    """Every fit against the lowest published inertia, counting a lower one as an error of zero."""
    sets = data.catalogue()
    names = [name for name, entry in sets.items() if "lower_reported" in entry]
    print("\n| Effort | k up to | Fits | Mean error % | Worst % |\n|---|---|---|---|---|")
    for effort, most, n_seeds in ((1, 30, seeds), (30, 50, max(seeds // 2, 1))):
        errors = []
        for name in names:
            rows = data.load(name)[0]
            for k in (k for k in map(int, sets[name]["best_known"]) if 10 <= k <= most):
                for seed in range(n_seeds):
                    found = peers.inertia(rows, peers.ours(rows, k, seed, effort=effort))
                    errors.append(max(100 * (found / data.lowest_published(name, k) - 1), 0))
        print(f"| {effort} | {most} | {len(errors)} | {np.mean(errors):.3f} | {max(errors):.2f} |")
