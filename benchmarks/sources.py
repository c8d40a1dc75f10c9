"""Time `fit` and `predict` on each kind of source beside one plain read of it, or measure memory.

    python benchmarks/sources.py FOLDER [NAME ...] [--memory | --growth]

The files are written to FOLDER on the first run (about 9 GB).
"""

import argparse
import gc
import json
import subprocess
import sys
import threading
import time
import tracemalloc
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr
import zarr

import bimodal
from bimodal import write_labels

K, N_FEATURES, N_ROWS, N_TEXT_ROWS, BLOCK_ROWS = 10, 32, 8_000_000, 900_000, 200_000
COLUMNS = [f"x{j}" for j in range(N_FEATURES)]


def make_rows(n_rows):
    rng = np.random.default_rng(0)
    centers = rng.normal(scale=3, size=(30, N_FEATURES)).astype("f4")
    rows = rng.standard_normal((n_rows, N_FEATURES), "f4")
    rows += centers[rng.integers(30, size=n_rows)]
    return rows


def as_frame(rows):
    return pd.DataFrame(rows, columns=COLUMNS)


def as_image(rows):
    return xr.Dataset({"stack": (("band", "y", "x"), rows.T.reshape(N_FEATURES, -1, 2000))})


def write_lists(rows, path):
    table = pa.table({"embedding": pa.FixedSizeListArray.from_arrays(rows.ravel(), N_FEATURES)})
    pq.write_table(table, path, row_group_size=BLOCK_ROWS)


def write_image(rows, path):
    as_image(rows).to_zarr(path, encoding={"stack": {"chunks": (8, 200, 500)}}, zarr_format=2)


def write_text(rows, path):
    compression = {"method": "gzip", "compresslevel": 1} if path.suffix == ".gz" else None
    as_frame(rows).to_csv(path, index=False, float_format="%.4f", compression=compression)


WRITERS = {
    "rows.npy": lambda rows, path: np.save(path, rows),
    "rows.zarr": lambda rows, path: zarr.create_array(path, data=rows, chunks=(BLOCK_ROWS, 32)),
    "image.zarr": write_image,
    "image.nc": lambda rows, path: as_image(rows).to_netcdf(path),
    "columns.parquet": lambda rows, path: as_frame(rows).to_parquet(
        path, row_group_size=BLOCK_ROWS
    ),
    "lists.parquet": write_lists,
    "rows.csv": write_text,
    "rows.csv.gz": write_text,
}


def partitions(path):
    return dd.read_parquet(path, split_row_groups=True)


def load_image(path):
    with xr.open_dataset(path) as dataset:
        return dataset.load()


# Each source: its file, how to open it for bimodal, and its usual reader, given what was opened.
SOURCES = {
    "npy": ("rows.npy", str, np.load),
    "memmap": ("rows.npy", lambda path: np.load(path, mmap_mode="r"), np.array),
    "zarr": ("rows.zarr", str, lambda path: zarr.open_array(path, mode="r")[:]),
    "xarray-zarr": ("image.zarr", str, load_image),
    "netcdf": ("image.nc", str, load_image),
    "parquet": ("columns.parquet", str, pq.read_table),
    "parquet-lists": ("lists.parquet", str, pq.read_table),
    "dask-frame": ("columns.parquet", partitions, lambda frame: frame.compute()),
    "csv": ("rows.csv", str, pd.read_csv),
    "csv-gzip": ("rows.csv.gz", str, pd.read_csv),
    # Tables in memory hold columns, so reading one means copying it into rows.
    "pandas": ("columns.parquet", pd.read_parquet, np.ascontiguousarray),
    "arrow": ("columns.parquet", pq.read_table, lambda t: np.ascontiguousarray(t.to_pandas())),
}
IN_MEMORY = ("pandas", "arrow")


def prepare(folder, file, share=1.0):
    path = folder / f"{share:g}-{file}"
    n_rows = int((N_TEXT_ROWS if ".csv" in file else N_ROWS) * share)
    if not path.exists():
        WRITERS[file](make_rows(n_rows), partial := path.with_name(f"partial-{path.name}"))
        partial.rename(path)
    return path, n_rows


def fit(name, X):
    options = {"feature_dim": "band"} if SOURCES[name][0].startswith("image") else {}
    return bimodal.fit(X, K, random_state=0, progress=False, **options)


def timed(repeats, *calls):
    """The least time of each call, taking turns so that they share any drift."""
    times = np.empty((repeats, len(calls)))
    for index in np.ndindex(times.shape):
        start = time.perf_counter()
        calls[index[1]]()
        times[index] = time.perf_counter() - start
    return times.min(axis=0)


def report_speed(folder, name, repeats):
    file, opener, read = SOURCES[name]
    model = fit(name, opener(prepare(folder, file, 0.1)[0]))  # loads the kernels
    path, n_rows = prepare(folder, file)
    X = opener(path)
    rows = np.load(prepare(folder, "rows.npy")[0], mmap_mode="r")[:n_rows]
    rows = np.array(rows, "f8" if ".csv" in file else "f4")
    plain = bimodal.fit(rows[:10_000], K, init=model.centers, progress=False)
    reading, assigning, fitting, predicting = timed(
        repeats,
        lambda: read(X),
        lambda: plain.predict(rows),
        lambda: fit(name, X),
        lambda: dask.compute(model.predict(X)),
    )
    base = reading + assigning
    print(
        f"| {name} | {reading:.2f} | {assigning:.2f} | {fitting:.2f} | {fitting / base:.2f} "
        f"| {predicting:.2f} | {predicting / base:.2f} |",
        flush=True,
    )


def measure_peak(folder, name, share):
    """The peak resident bytes of a fit and of writing its labels, above those at the start."""
    file, opener, _ = SOURCES[name]
    X = opener(prepare(folder, file, share)[0])
    bimodal.fit(make_rows(50_000), K, progress=False)
    process = psutil.Process()
    sizes = [process.memory_info().rss]

    def watch():
        while True:
            sizes.append(process.memory_info().rss)
            time.sleep(0.005)

    threading.Thread(target=watch, daemon=True).start()
    write_labels(fit(name, X).predict(X), folder / "labels.zarr", overwrite=True)
    return max(sizes) - sizes[0]


def report_memory(folder, name):
    peaks = []
    for share in (0.1, 1):
        prepare(folder, SOURCES[name][0], share)
        command = [sys.executable, __file__, folder, name, "--peak", str(share)]
        peaks.append(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))
    print(f"| {name} | {peaks[0] / 1e6:.0f} | {peaks[1] / 1e6:.0f} |", flush=True)


def report_growth(folder, name):
    """The peak of live NumPy and Python memory in a fit of one file listed many times."""
    file = SOURCES[name][0]
    fit(name, prepare(folder, file, 0.1)[0])
    peaks = []
    tracemalloc.start()
    for times in (1, 10, 30):
        tracemalloc.reset_peak()
        fit(name, [prepare(folder, file)[0]] * times)
        peaks.append(f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f}")
    gc.collect()
    left = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    print(f"| {name} | {' | '.join(peaks)} | {left / 1e6:.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=", ".join(SOURCES))
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--memory", action="store_true", help="peak memory at two sizes")
    parser.add_argument("--growth", action="store_true", help="live memory up to 30 times the rows")
    parser.add_argument("--peak", type=float, help=argparse.SUPPRESS)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    if args.peak:
        print(measure_peak(args.folder, args.names[0], args.peak))
    elif args.growth:
        print(
            "| Source | MB at full size | 10 times | 30 times | Left afterwards |\n"
            + "|---" * 5
            + "|"
        )
        for name in args.names or ["npy", "csv"]:
            report_growth(args.folder, name)
    elif args.memory:
        print("| Source | MB at a tenth | MB at full size |\n|---|---|---|")
        for name in args.names or [name for name in SOURCES if name not in IN_MEMORY]:
            report_memory(args.folder, name)
    else:
        print("| Source | Read | Assign | `fit` | Ratio | `predict` | Ratio |\n" + "|---" * 7 + "|")
        for name in args.names or SOURCES:
            report_speed(args.folder, name, args.repeats)


if __name__ == "__main__":
    main()
