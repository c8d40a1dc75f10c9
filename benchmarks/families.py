"""The default fit beside `KMeans(n_init=10)` and the planted centres, on uneven generated data.

Usage: python benchmarks/families.py [N_CASES]
"""

import sys
from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin

import bimodal

FAMILIES = ("zipf", "spreads", "one-hot", "near-duplicates", "weights", "cosine", "few rows")


class Case(NamedTuple):
    name: str
    rows: np.ndarray
    weights: np.ndarray | None
    k: int
    metric: str
    groups: np.ndarray  # the planted group of each row


def make_case(seed, most_work=1e8):
    """A family in turn, with some traits of the others. Work is rows x centres x features."""
    rng = np.random.default_rng(seed)
    family = FAMILIES[seed % len(FAMILIES)]

    def spread(low, high):
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    def has(trait, chance=0.2):
        return family == trait or rng.random() < chance

    k = round(spread(2, 1000) if rng.random() < 0.5 else spread(60, 1000))
    width = round(spread(2, 300))
    n_rows = k * (rng.uniform(1.5, 6) if has("few rows", 0.1) else spread(10, 3000))
    n_rows = int(max(min(n_rows, most_work / (k * (width + 8))), 2 * k))
    n_groups = max(2, min(int(k * rng.choice([1, 1, 1, 0.5, 1.3, 2])), n_rows))
    groups = rng.integers(n_groups, size=n_rows)
    if has("zipf", 0.5):
        groups = rng.zipf(rng.uniform(1.1, 2), n_rows) % n_groups
    n_even = n_groups * min(int(rng.integers(1, 11)), n_rows // n_groups)
    groups[:n_even] = np.arange(n_even) % n_groups

    centers, noise = rng.normal(size=(n_groups, width)), spread(1e-3, 0.5)
    if family == "one-hot":
        n_columns = int(rng.integers(1, 5))
        n_levels = max(width // n_columns, 2)
        levels = rng.zipf(1.2, (n_groups, n_columns)) % n_levels
        centers = np.eye(n_levels)[levels].reshape(n_groups, -1)
        noise *= 0.1
    radii = noise * (rng.lognormal(0, 1, n_groups) if has("spreads") else np.ones(n_groups))
    offsets = rng.normal(size=(n_rows, centers.shape[1]))
    if family == "near-duplicates":
        offsets = offsets[rng.integers(1, 6, n_rows)] + spread(1e-4, 0.1) * offsets
    rows = centers[groups] + radii[groups, None] * offsets
    metric = "cosine" if has("cosine", 0.05) else "euclidean"
    weights = rng.lognormal(0, rng.uniform(1, 3), n_rows) if has("weights") else None
    order = np.argsort(groups, kind="stable") if rng.random() < 0.3 else rng.permutation(n_rows)
    rows = rows[order].astype(rng.choice(["f4", "f8"]))
    name = f"{seed}: {family}, {n_rows} x {rows.shape[1]}, {n_groups} groups, k={k}, {metric}"
    return Case(
        name + ", weighted" * (weights is not None), rows, weights, k, metric, groups[order]
    )


def inertia(case, centers):
    rows = _in_space(case, case.rows)
    centers = _in_space(case, centers)
    gaps = rows - centers[pairwise_distances_argmin(rows, centers)]
    return float(np.average((gaps**2).sum(axis=1), weights=case.weights)) * (
        len(rows) if case.weights is None else case.weights.sum()
    )


def _in_space(case, rows):
    rows = rows.astype(np.float64)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True) if case.metric == "cosine" else rows


def best_known(case):
    """The lower of scikit-learn's inertia and, if k allows them all, the planted groups'."""
    rows = _in_space(case, case.rows)
    peer = KMeans(case.k, n_init=10, random_state=0).fit(rows, sample_weight=case.weights)
    found = inertia(case, peer.cluster_centers_)
    if (n_groups := case.groups.max() + 1) > case.k:
        return found
    weights = np.ones(len(rows)) if case.weights is None else case.weights
    sums = np.zeros((n_groups, rows.shape[1]))
    np.add.at(sums, case.groups, rows * weights[:, None])
    return min(found, inertia(case, sums / np.bincount(case.groups, weights)[:, None]))


def our_inertia(case, seed=0):
    options = {"sample_weight": case.weights, "metric": case.metric, "random_state": seed}
    return inertia(case, bimodal.fit(case.rows, case.k, **options).centers)


def main(n_cases):
    ratios = {}
    for seed in range(n_cases):
        case = make_case(seed)
        ratios[case.name] = our_inertia(case, seed) / best_known(case)
    values = np.array(list(ratios.values()))
    print(f"Median ratio {np.median(values):.4f}; {(values > 1.01).sum()} cases above 1.01. Worst:")
    for name in sorted(ratios, key=ratios.get, reverse=True)[:5]:
        print(f"  {ratios[name]:.4f}  {name}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
