"""Write a Zarr store, start a local cluster, and find ten clusters in the store."""

import tempfile
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client

import bimodal


def write_rows(path):
    """Two million rows of 16 features, scattered around ten centres."""
    rng = da.random.default_rng(0)
    centers = np.random.default_rng(0).uniform(-10, 10, size=(10, 16))
    blocks = [center + rng.standard_normal((200_000, 16), chunks=100_000) for center in centers]
    da.concatenate(blocks).astype("float32").to_zarr(path)


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        Client(host="127.0.0.1", dashboard_address="127.0.0.1:0"),
    ):
        path = str(Path(folder, "rows.zarr"))
        write_rows(path)

        X = da.from_zarr(path)
        print("Fitting. The first fit on a machine also compiles the kernels.")
        model = bimodal.fit(X, k=10, random_state=0)

        print(f"inertia: {model.inertia:,.0f}")
        print(f"rows per cluster: {model.counts}")
        print(f"first labels: {model.predict(X)[:5].compute()}")


if __name__ == "__main__":
    main()
