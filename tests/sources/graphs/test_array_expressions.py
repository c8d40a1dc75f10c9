"""Dask's `array.query-planning`, which must be set before a process imports `dask.array`."""

import os
import subprocess
import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from scipy.spatial.distance import cdist

import bimodal


def use_every_kind_of_input():
    assert da.array_expr_enabled()
    rows = np.random.default_rng(0).random((600, 4))
    X, table = da.from_array(rows, (170, 3)), pd.DataFrame(rows, columns=list("abcd"))
    image = xr.DataArray(rows.reshape(20, 30, 4), dims=["y", "x", "band"], name="v")
    image = image.assign_coords(y=np.arange(20))
    np.save("rows.npy", rows)
    table.to_parquet("rows.parquet")
    table.to_csv("rows.csv", index=False)
    zarr.create_array("rows.zarr", data=rows, chunks=(100, 4))
    image.to_zarr("image.zarr")
    paths = ["rows.npy", "rows.parquet", "rows.csv", "rows.zarr"]
    inputs = [(given, {}) for given in (X, X + 0 * X.mean(0), dd.from_pandas(table, 3), *paths)]
    inputs += [(given, {"feature_dim": "band"}) for given in (image.chunk(y=7), "image.zarr")]
    for i, (given, options) in enumerate(inputs):
        model = bimodal.fit(given, 3, effort=0.05, random_state=0, **options)
        distances = cdist(rows, model.centers)
        np.testing.assert_allclose(model.inertia, (distances.min(axis=1) ** 2).sum())
        found = np.asarray(model.transform(given).compute())
        np.testing.assert_allclose(found.reshape(600, 3), distances, atol=1e-6)
        bimodal.write_labels(model.predict(given), path := f"labels-{i}.zarr")
        stored = xr.open_zarr(path, chunks=None).label if options else zarr.open_array(path)[:]
        np.testing.assert_array_equal(np.ravel(stored), distances.argmin(axis=1))

    model = bimodal.fit(X, 3, sample_weight=X[:, 0])
    np.testing.assert_allclose(model.weights.sum(), rows[:, 0].sum())
    labels = model.predict(X)
    assert isinstance(labels, da.Array)
    bimodal.write_labels(labels, "labels.parquet")
    np.testing.assert_array_equal(pd.read_parquet("labels.parquet").label, model.predict(rows))
    model = bimodal.fit(image.chunk(y=7), 3, feature_dim="band", sample_weight=image.y)
    assert model.weights.sum() == 30 * 190


def test_array_expressions_are_fitted_labelled_and_written(tmp_path):
    environment = os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"}
    subprocess.run([sys.executable, __file__], env=environment, cwd=tmp_path, check=True)


if __name__ == "__main__":
    use_every_kind_of_input()
