"""A fit and the writing of its labels hold a few blocks, never the input."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

SCRIPT = """
import json, sys, threading, time
import dask, numpy as np, psutil
import bimodal
from bimodal import write_labels

def run(path):
    model = bimodal.fit(path, 10, random_state=0, effort=0.05)
    write_labels(model.predict(path), path + ".labels.zarr")
    return int(model.counts.sum())

def watch():
    global peak
    while True:
        peak = max(peak, psutil.Process().memory_info().rss)
        time.sleep(0.002)

dask.config.set(num_workers=2)
peak, found = 0, {}
threading.Thread(target=watch, daemon=True).start()
for kind in ("zarr", "parquet", "npy"):
    peak = 0
    run(f"{sys.argv[1]}/small.{kind}")
    before = peak
    found[kind] = run(f"{sys.argv[1]}/large.{kind}"), peak - before
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def growth(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    block = np.random.default_rng(0).normal(size=(62_500, 32)).astype("f4")
    table = pa.table({f"x{j}": column for j, column in enumerate(block.T)})
    for name, n_blocks in [("small", 4), ("large", 40)]:
        shape = (n_blocks * len(block), 32)
        store = zarr.create_array(
            folder / f"{name}.zarr", shape=shape, chunks=block.shape, dtype="f4", compressors=None
        )
        mapped = np.lib.format.open_memmap(folder / f"{name}.npy", "w+", "f4", shape)
        options = {"use_dictionary": False, "compression": None}
        with pq.ParquetWriter(folder / f"{name}.parquet", table.schema, **options) as writer:
            for start in range(0, shape[0], len(block)):
                store[start : start + len(block)] = mapped[start : start + len(block)] = block
                writer.write_table(table)
    run = subprocess.run([sys.executable, "-c", SCRIPT, folder], capture_output=True, text=True)
    shutil.rmtree(folder)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


@pytest.mark.parametrize("kind", ["zarr", "parquet", "npy"])
def test_ten_times_the_rows_need_no_more_memory(growth, kind):
    n_rows, extra_bytes = growth[kind]
    assert n_rows == 2_500_000
    assert extra_bytes < 80e6  # of 320 MB; the allocator's own ups and downs
