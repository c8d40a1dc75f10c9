"""Each container and option beside scikit-learn: `python benchmarks/interfaces.py [PART ...]`.

The parts are containers, options, cluster and metrics.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import sklearn.cluster
import sklearn.metrics
import xarray as xr
import zarr
from distributed import Client
from models import best_time, blobs, compare

import bimodal

K = 10
SMALL, TALL, WIDE = (100, 4), (200_000, 32), (500, 2000)
least = partial(best_time, budget=0.03)
beside = partial(compare, budget=0.03)


def as_columns(rows):
    return {f"x{j}": column.copy() for j, column in enumerate(rows.T)}


def as_frame(rows):
    return pd.DataFrame(as_columns(rows))


def saved(name, write):
    def save(rows, folder):
        write(rows, path := Path(tempfile.mkdtemp(dir=folder), name))
        return path

    return save


def held(make):
    return lambda rows, _: make(rows)


def same(X):
    return X


# How to make each, and what a user of scikit-learn does with it first.
CONTAINERS = {
    "NumPy": (held(same), same),
    "Fortran order": (held(np.asfortranarray), same),
    "uint8": (held(lambda rows: (8 * rows + 128).astype("u1")), same),
    "float16": (held(lambda rows: rows.astype("f2")), same),
    "float64": (held(lambda rows: rows.astype("f8")), same),
    "pandas": (held(as_frame), pd.DataFrame.to_numpy),
    "pandas, lists": (held(lambda rows: pd.DataFrame({"e": list(rows)})), lambda X: np.stack(X.e)),
    "Arrow": (held(lambda rows: pa.table(as_columns(rows))), np.asarray),
    "DataArray": (held(xr.DataArray), same),
    "Dask array": (held(lambda rows: da.from_array(rows, (len(rows) // 4, -1))), np.asarray),
    "Dask DataFrame": (
        held(lambda rows: dd.from_pandas(as_frame(rows), 4)),
        lambda X: X.compute().to_numpy(),
    ),
    "npy": (saved("rows.npy", lambda rows, path: np.save(path, rows)), np.load),
    "Zarr": (
        saved("rows.zarr", lambda rows, path: zarr.create_array(path, data=rows)),
        lambda path: zarr.open_array(path)[:],
    ),
    "Parquet": (
        saved("rows.parquet", lambda rows, path: as_frame(rows).to_parquet(path)),
        lambda path: np.asarray(pq.read_table(path)),
    ),
    "CSV": (
        saved("rows.csv", lambda rows, path: as_frame(rows.round(4)).to_csv(path, index=False)),
        lambda path: pd.read_csv(path).to_numpy(),
    ),
}


def make_rows(shape):
    return blobs(*shape, K, "f4")[0]


def table(*names):
    print(f"\n| {' | '.join(names)} |\n{'|---' * len(names)}|")


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def milliseconds(call):
    return f"{least(call) * 1e3:.3g} ms"


def computed(method, X):
    result = method(X)
    return result.compute() if dask.is_dask_collection(result) else result


def methods(X, read, names):
    """Each method of an estimator fitted on X, beside reading X and scikit-learn's method."""
    ours = bimodal.KMeans(K, effort=0.1, random_state=0).fit(X)
    centers = ours.cluster_centers_.astype("f4" if np.asarray(read(X)).dtype == "f4" else "f8")
    peer = sklearn.cluster.KMeans(K, init=centers, max_iter=1).fit(centers)
    return [
        beside(partial(computed, getattr(ours, name), X), lambda n=name: getattr(peer, n)(read(X)))
        for name in names
    ]


def containers(folder):
    table("Input", "`fit`", "`predict`", "`score`", "`transform`", "Small", "Wide")
    tall, small, wide = map(make_rows, (TALL, SMALL, WIDE))
    for name, (make, read) in CONTAINERS.items():
        X = make(tall, folder)
        row(
            name,
            milliseconds(partial(bimodal.fit, X, K, random_state=0)),
            *methods(X, read, ["predict", "score", "transform"]),
            *(methods(make(rows, folder), read, ["predict"])[0] for rows in (small, wide)),
        )


def options(_):
    table("Case", "`fit`", "`predict`", "`transform`", "`evaluate`")
    rows = make_rows(TALL)
    holed, weights = rows.copy(), np.random.default_rng(0).random(len(rows))
    holed[::10] = np.nan
    for name, X, given in [
        ("Plain", rows, {}),
        ("Weights", rows, {"sample_weight": weights}),
        ("A tenth of the rows missing", holed, {}),
        ("Cosine", rows, {"metric": "cosine"}),
        ("Standardised", rows, {"standardize": True}),
    ]:
        model = (fit := partial(bimodal.fit, X, K, random_state=0, **given))()
        evaluate = partial(model.evaluate, X, sample_weight=given.get("sample_weight"))
        calls = fit, partial(model.predict, X), partial(model.transform, X), evaluate
        row(name, *map(milliseconds, calls))


def cluster(folder):
    table("Input", "`fit`", "`predict`", "`evaluate`")
    rows = make_rows(TALL)
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        for name in ("NumPy", "pandas", "Dask array", "Dask DataFrame", "Zarr", "Parquet", "CSV"):
            X = CONTAINERS[name][0](rows, folder)
            model = (fit := partial(bimodal.fit, X, K, random_state=0))()
            calls = fit, partial(computed, model.predict, X), partial(model.evaluate, X)
            row(name, *map(milliseconds, calls))
        floor = milliseconds(CONTAINERS["Dask array"][0](rows, folder).sum().compute)
        print(f"\nThe Dask array's sum takes {floor}.")


def metrics(_):
    table("Rows", "Classes and clusters", "`scores`")
    for n_rows, k in [(100, 3), (2_000_000, 10), (500_000, 1000)]:
        sides = np.random.default_rng(0).integers(k, size=(2, n_rows))
        scorers = bimodal.metrics.scores, sklearn.metrics.adjusted_rand_score
        row(f"{n_rows:,}", f"{k:,}", beside(*(partial(scorer, *sides) for scorer in scorers)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (containers, options, cluster, metrics)}
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or parts:
            parts[part](scratch)
