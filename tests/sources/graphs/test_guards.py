"""Zarr stores and NetCDF files that change, vanish or lie out of a worker's reach."""

import os
import shutil

import dask.array as da
import dask.dataframe as dd
import fsspec
import numpy as np
import pytest
import xarray as xr
import zarr
from source_helpers import B, W, blocks, first_and_all, fit, rows_of

from bimodal.sources import open_source
from bimodal.sources.files.file import File

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
OPENERS = {
    "path": lambda path: f"{path}/v",
    "group": lambda path: path,
    "zarr": lambda path: zarr.open(f"{path}/v", mode="r"),
    "dask": lambda path: da.from_zarr(f"{path}/v"),
    "inline": lambda path: da.from_zarr(f"{path}/v", inline_array=True),
    "computed": lambda path: da.from_zarr(f"{path}/v") * 2,
    "frame": lambda path: dd.from_dask_array(da.from_zarr(f"{path}/v")),
    "xarray": lambda path: xr.open_zarr(path),
    "anomaly": lambda path: (X := xr.open_zarr(path).v) - X.mean("row"),
    "unchunked": lambda path: xr.open_zarr(path, chunks=None).v,
}


def write(path, rows=B, n_rows=1000, **options):
    array = xr.DataArray(rows, dims=("row", "band")[: rows.ndim], name="v")
    array.chunk(row=n_rows).to_zarr(path, mode="w", **options)
    return str(path)


def assert_refused_after(change, X, message):
    source, results = open_source(X), first_and_all(X)
    change()
    with pytest.raises(OSError, match=message):
        list(blocks(source))
    for result in results:
        with pytest.raises(OSError, match=message):
            result.compute()


@pytest.mark.parametrize("opener", OPENERS)
def test_a_store_that_is_rewritten_or_removed_is_refused(tmp_path, opener):
    path = write(tmp_path / "a.zarr", zarr_format=2 + len(opener) % 2)
    assert_refused_after(lambda: write(path, B[:3000]), OPENERS[opener](path), "changed|is gone")
    assert_refused_after(lambda: write(path, -B[:3000]), OPENERS[opener](path), "has changed")
    assert_refused_after(lambda: shutil.rmtree(path), OPENERS[opener](path), "v' is gone")


@pytest.mark.parametrize("place", ["object", "memory://guards/a.zarr"])
def test_a_store_in_memory_that_shrinks_is_refused(place):
    array = zarr.create_array(
        {} if place == "object" else place, data=B, chunks=(1000, 2), overwrite=True
    )
    lazy = first_and_all(da.from_zarr(array))[0]
    zarr.create_array(array.store, data=B[:10], chunks=(1000, 2), overwrite=True)
    with pytest.raises(OSError, match="has changed"):
        lazy.compute()


@pytest.mark.parametrize("opener", ["zarr", "computed", "xarray"])
def test_an_object_that_is_older_than_its_store_is_refused(tmp_path, opener):
    path = write(tmp_path / "a.zarr")
    X = OPENERS[opener](path)
    before = rows_of(X)
    xr.open_zarr(path).to_zarr(path, append_dim="row")
    np.testing.assert_array_equal(rows_of(X), before)
    write(path, n_rows=2000)
    with pytest.raises(OSError, match="changed since it was opened"):
        rows_of(X)


@pytest.mark.parametrize("opener", ["zarr", "computed", "xarray"])
def test_weights_are_guarded(tmp_path, opener):
    weights = OPENERS[opener](path := write(tmp_path / "w.zarr", W))
    weights = weights.v if opener == "xarray" else weights
    source = open_source(da.from_array(B, (1000, 2)), sample_weight=weights)
    shutil.rmtree(path)
    with pytest.raises(OSError, match="is gone"):
        list(blocks(source))


def test_a_store_out_of_a_workers_reach_is_refused(tmp_path, monkeypatch, process_client):
    monkeypatch.chdir(tmp_path)
    assert str(tmp_path) not in process_client.run(os.getcwd).values()
    array = zarr.open(write("a.zarr") + "/v", mode="r")
    model = fit("a.zarr", client=process_client)
    assert model.counts.tolist() == [3000, 2000, 1000]
    for X in (array, da.from_zarr(array) * 2, xr.open_zarr(zarr.storage.LocalStore("a.zarr"))):
        with pytest.raises(OSError, match="out of this worker's reach"):
            fit(X, client=process_client)
        with pytest.raises(OSError, match="out of this worker's reach"):
            process_client.compute(model.predict(X)).result()


def test_a_task_checks_only_the_stores_that_it_reads(tmp_path, monkeypatch):
    stores = [zarr.create_array(tmp_path / str(i), data=B[:80], chunks=(1, 2)) for i in range(8)]
    X = da.concatenate([da.from_zarr(store) for store in stores])
    source = open_source(X)
    lazy = first_and_all(X.rechunk({0: 80}))[0]
    checks, check = [], File.check_unchanged
    monkeypatch.setattr(File, "check_unchanged", lambda file: checks.append(file) or check(file))
    list(blocks(source))
    assert len(checks) == len(source.batches) == 64
    shutil.rmtree(tmp_path / "5")
    np.testing.assert_array_equal(lazy[:400], np.tile(B[:80, 0], 5))
    for read in (lazy.compute, lambda: list(blocks(source))):
        with pytest.raises(OSError, match="'5' is gone"):
            read()


def overwrite(path, rows):
    """In place, as `cp` does."""
    xr.DataArray(rows, name="v").to_netcdf(new := path.with_suffix(".new"), engine="netcdf4")
    shutil.copyfile(new, path)
    new.unlink()


@pytest.mark.parametrize("kind", ["path", "folder", "lazy", "computed"])
def test_a_netcdf_file_that_is_rewritten_is_refused_and_then_read_anew(tmp_path, kind):
    overwrite(tmp_path / "0.nc", B)
    overwrite(path := tmp_path / "1.nc", B)
    X = {"path": path, "folder": tmp_path}.get(kind) or xr.open_dataarray(path)
    X = X.chunk(1000) * 2 if kind == "computed" else X
    kept = first_and_all(X)[0]
    kept.compute()
    assert_refused_after(lambda: overwrite(path, -B[:999]), X, "1.nc has changed")
    np.testing.assert_array_equal(rows_of(path), -B[:999])
    if kind in ("lazy", "computed"):
        with pytest.raises(OSError, match="open it again"):
            rows_of(X)


def test_workers_read_a_rewritten_netcdf_file_anew(tmp_path, process_client):
    overwrite(path := tmp_path / "a.nc", B)
    kept = process_client.persist(fit(path, client=process_client).predict(path))
    process_client.compute(kept).result()
    overwrite(path, np.tile(B[2000:] + 100, (2, 1)))
    assert fit(path, client=process_client).counts.tolist() == [4000, 2000, 2000]


def test_a_remote_netcdf_file_that_is_removed_is_refused(tmp_path):
    overwrite(tmp_path / "a.nc", B)
    fs = fsspec.filesystem("memory")
    fs.put_file(tmp_path / "a.nc", url := "memory://guards/a.nc")
    np.testing.assert_array_equal(rows_of(url), B)
    assert_refused_after(lambda: fs.rm(url), url, "is now gone")


@pytest.mark.parametrize("opener", ["path", "computed", "xarray"])
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_values_assigned_between_two_reads_are_refused(tmp_path, opener, zarr_format):
    path = write(tmp_path / "a.zarr", zarr_format=zarr_format)
    source = open_source(OPENERS[opener](path))
    list(blocks(source))
    zarr.open(f"{path}/v")[4500] = 99
    with pytest.raises(OSError, match="has changed"):
        list(blocks(source))


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_new_attributes_and_appended_rows_are_no_change(tmp_path, zarr_format):
    array = zarr.create_array(tmp_path, data=B[:2500], chunks=(1000, 2), zarr_format=zarr_format)
    source, lazy = open_source(tmp_path), first_and_all(tmp_path)[0]
    array.attrs["note"] = "clustered"
    array.append(B[2500:])
    np.testing.assert_array_equal(np.concatenate([b.rows for b in blocks(source)]), B[:2500])
    np.testing.assert_array_equal(lazy, B[:2500, 0])
    array.attrs["scale_factor"] = 2
    with pytest.raises(OSError, match="has changed"):
        lazy.compute()


@pytest.mark.parametrize("n_files", [1, 6])
def test_a_csv_file_that_grows_under_a_dask_frame_is_refused(tmp_path, n_files):
    for i in range(n_files):
        np.savetxt(path := tmp_path / f"{i}.csv", B[:100], delimiter=",")
    X = dd.read_csv(tmp_path / "*.csv", header=None, blocksize=3000)
    assert len(first_and_all(X)[0].compute()) == 100 * n_files
    assert_refused_after(lambda: np.savetxt(path, B[:200], delimiter=","), X, "csv has changed")
