"""Choose k for a Zarr store, and write its labels to another. Runs on this process's threads."""

import tempfile
from pathlib import Path

import numpy as np
import zarr

import bimodal


def write_rows(path):
    """300,000 rows of 12 features, stored one cluster after another."""
    rng = np.random.default_rng(0)
    store = zarr.create_array(path, shape=(0, 12), chunks=(50_000, 12), dtype="float32")
    for center in rng.uniform(-10, 10, size=(6, 12)):
        store.append(center + rng.normal(size=(50_000, 12)))


with tempfile.TemporaryDirectory() as folder:
    rows, labels = Path(folder, "rows.zarr"), Path(folder, "labels.zarr")
    write_rows(rows)

    models = bimodal.sweep(rows, range(2, 11), random_state=0)
    print(models)

    bimodal.write_labels(models.best.predict(rows), labels)
    print("rows per label:", np.bincount(zarr.open_array(labels, mode="r")[:]))
