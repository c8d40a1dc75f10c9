"""Rows with gaps: labels and time, beside a fit with no gaps and beside imputing first.

python benchmarks/gaps.py ostia | coads FILE | time
"""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from peers import timed
from scipy.ndimage import gaussian_filter
from sklearn.cluster import KMeans
from sklearn.impute import KNNImputer, SimpleImputer

import bimodal

K = 12


def ours(rows, seed):
    return bimodal.fit(rows, K, missing="ignore", random_state=seed).predict(rows)


def imputing(imputer):
    def label(rows, seed):
        return KMeans(K, n_init=10, random_state=seed).fit(imputer().fit_transform(rows)).labels_

    return label


METHODS = {"bimodal": ours, "means": imputing(SimpleImputer), "KNN": imputing(KNNImputer)}


def inertia_of(labels, rows):
    """About each label's own means, over the values that the rows have."""
    table = pd.DataFrame(rows, dtype=float)
    return np.nansum((table - table.groupby(labels).transform("mean")) ** 2)


def clouds(shape, share, rng):
    """Patches some ten cells across, drawn anew for each date."""
    cover = gaussian_filter(rng.normal(size=shape), (0, 4, 4))
    return cover < np.quantile(cover, share)


def compare(name, cases):
    """Each case has rows with gaps, the rows to judge labels on, and the inertia to beat."""
    cells = []
    for method, label in METHODS.items():
        runs = []
        for seed, (rows, judged, least) in enumerate(cases[: 1 if method == "KNN" else None]):
            seconds, labels = timed(label, rows, seed)
            runs.append((100 * (inertia_of(labels, judged) / least - 1), seconds))
        excess, seconds = np.array(runs).T
        cells.append(f"{excess.mean():+.2f}%, {np.median(seconds):.3f} s")
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def ostia(n_seeds=10):
    with xr.open_dataset(Path(os.environ["BIMODAL_DATA"], "ostia_monthly.nc")) as file:
        maps = next(each for each in file.data_vars.values() if each.ndim == 3).values
    sea = ~np.isnan(maps).any(axis=0)
    whole = np.ascontiguousarray(maps[:, sea].T)
    ours(np.where(np.eye(*whole.shape), np.nan, whole), 0)  # loads the kernels
    dense = [timed(bimodal.fit, whole, K, random_state=seed) for seed in range(n_seeds)]
    print(f"A fit with no gaps: {np.median([seconds for seconds, _ in dense]):.3f} s")
    print(f"| Gaps | {' | '.join(METHODS)} |")
    for kind, share in ("random", 0.1), ("random", 0.3), ("random", 0.6), ("clouds", 0.3):
        cases = []
        for seed, (_, model) in enumerate(dense):
            rng = np.random.default_rng(seed)
            cloudy = kind == "clouds"
            gaps = clouds(maps.shape, share, rng) if cloudy else rng.random(maps.shape) < share
            cases.append((np.where(gaps[:, sea].T, np.nan, whole).copy(), whole, model.inertia))
        compare(f"{share:.0%}, {kind}", cases)


def coads(path, n_seeds=10):
    """`coads_climatology.cdf`, from Debian's ferret-datasets. Its gaps are real."""
    with xr.open_dataset(path, decode_times=False) as file:
        rows = file["SST"].values.reshape(12, -1).T
    rows = rows[~np.isnan(rows).all(axis=1)]
    print(f"{len(rows):,} cells, {np.isnan(rows).any(axis=1).mean():.0%} with gaps")
    least = min(inertia_of(ours(rows, seed), rows) for seed in range(n_seeds))
    compare("COADS", [(rows, rows, least)] * n_seeds)


def time(n_seeds=3):
    """On uneven Gaussian groups, with 30% of the values removed."""
    rng = np.random.default_rng(0)
    print("| Rows | k | No gaps | Gaps | Ratio | Inertia |")
    for n_rows, width, k in (100_000, 50, 20), (2_000_000, 16, 20), (100_000, 64, 1000):
        groups = rng.choice(2 * k, n_rows, p=rng.dirichlet(np.full(2 * k, 3)))
        whole = (rng.normal(size=(2 * k, width))[groups] + rng.normal(size=(n_rows, width))).astype(
            "f4"
        )
        rows, runs = np.where(rng.random(whole.shape) < 0.3, np.nan, whole), []
        for seed in range(n_seeds):
            before, dense = timed(bimodal.fit, whole, k, random_state=seed)
            after, model = timed(bimodal.fit, rows, k, missing="ignore", random_state=seed)
            runs.append((before, after, 100 * (model.evaluate(whole).inertia / dense.inertia - 1)))
        before, after, excess = np.median(runs, axis=0)
        times = f"{before:.2f} s | {after:.2f} s | {after / before:.1f}"
        print(f"| {n_rows:,} x {width} | {k} | {times} | {excess:+.2f}% |", flush=True)


if __name__ == "__main__":
    {"ostia": ostia, "coads": coads, "time": time}[sys.argv[1]](*sys.argv[2:])
