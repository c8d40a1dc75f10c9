import json
import os
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from source_helpers import HOLES, B, W, assert_planted, first_and_all, fit, rows_of, weights_of

from bimodal.sources import Features, open_source
from bimodal.sources.graphs import chunking

pytestmark = pytest.mark.filterwarnings(
    "ignore:Consolidated metadata", "ignore:variable .* has non", "ignore:The data type"
)


def image(rows=B):
    coords = {"band": ["red", "nir"], "y": np.arange(60) / 2, "x": np.arange(100) + 7}
    array = xr.DataArray(rows.T.reshape(2, 60, 100), coords, ("band", "y", "x"), name="stack")
    return array.assign_coords(area=(("y", "x"), W.reshape(60, 100)), nm=("band", [660, 850]))


def forbid_compute():
    return dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed"))


def test_labels_are_lazy_and_keep_coordinates_and_chunks(any_client):
    X = image().chunk({"band": 1, "y": 25, "x": 30})
    labels = assert_planted(X, feature_dim="band", client=any_client)
    assert labels.dims == ("y", "x")
    assert labels.chunks == X.chunks[1:]
    xr.testing.assert_identical(
        labels.coords.to_dataset(), X[0].drop_vars(["band", "nm"]).coords.to_dataset()
    )
    features = open_source(X, feature_dim="band").features
    with forbid_compute():
        _, whole = first_and_all(X, fitted=features)
    assert whole.dims == ("y", "x", "cluster")
    np.testing.assert_array_equal(whole.values.reshape(-1, 2), B)


@pytest.mark.parametrize("order", [("band", "y", "x"), ("y", "band", "x"), ("y", "x", "band")])
def test_an_array_in_memory_gives_labels_in_memory(order):
    assert assert_planted(image().transpose(*order), feature_dim="band").chunks is None


@pytest.mark.parametrize("chunks", [None, {"y": 7}])
@pytest.mark.parametrize("attribute", ["_FillValue", "missing_value"])
def test_fill_values_are_missing(chunks, attribute):
    X = image(np.nan_to_num(HOLES, nan=-9999)).assign_attrs({attribute: -9999})
    labels = assert_planted(X.chunk(chunks) if chunks else X, holes=True, feature_dim="band")
    assert (labels.chunks is None) == (chunks is None)
    assert X.attrs == {attribute: -9999}


@pytest.mark.parametrize("store", ["zarr2", "zarr3", "sharded", "netcdf"])
@pytest.mark.parametrize("packed", [False, True])
def test_stores_are_decoded(tmp_path, store, packed):
    path = tmp_path / ("a.nc" if store == "netcdf" else "a.zarr")
    encoding = {"_FillValue": -9999} | ({"dtype": "i2", "scale_factor": 0.01} if packed else {})
    dataset = image(HOLES).to_dataset()
    if store == "netcdf":
        dataset.to_netcdf(path, encoding={"stack": encoding})
        inputs = [path, xr.open_dataarray(path), xr.open_dataset(path, mask_and_scale=False)]
    else:
        encoding |= {"chunks": (1, 30, 100)} | (
            {"shards": (2, 60, 100)} if store == "sharded" else {}
        )
        dataset.to_zarr(
            path, encoding={"stack": encoding}, zarr_format=2 if store == "zarr2" else 3
        )
        inputs = [path, path / "stack", zarr.open(path, mode="r"), xr.open_zarr(path)]
    for X in inputs:
        np.testing.assert_allclose(rows_of(X, feature_dim="band"), HOLES, atol=0.0051 * packed)
        assert isinstance(first_and_all(X, feature_dim="band")[0].data, da.Array)


def test_a_variable_on_disk_is_not_loaded(tmp_path):
    image().to_netcdf(tmp_path / "a.nc")
    with xr.open_dataarray(tmp_path / "a.nc") as X:
        assert_planted(X, feature_dim="band")
        assert not X.variable._in_memory


def test_files_of_one_map_each_are_joined_and_read_in_bands(tmp_path, monkeypatch):
    wide = np.tile(B, 3) + np.arange(6)
    maps = xr.DataArray(wide.T.reshape(6, 60, 100), {"t": range(6)}, ("t", "y", "x"), name="v")
    for t in range(6):
        maps[t : t + 1].to_netcdf(tmp_path / f"{t}.nc")
    monkeypatch.setattr(chunking, "MAX_CHUNK_BYTES", 50_000)
    assert max(b.n_bytes for b in open_source(tmp_path, feature_dim="t").batches) <= 50_000
    np.testing.assert_array_equal(rows_of(tmp_path, feature_dim="t"), wide)


@pytest.mark.parametrize("chunks", [None, {"y": 25, "x": 30}])
def test_weights_broadcast_by_name(chunks):
    X = image().chunk(chunks) if chunks else image()
    by_y = 1 + X.y
    for weights, flat in [(by_y, np.repeat(by_y.values, 100)), (X.area.T, W), ("area", W)]:
        order = np.argsort(rows_of(X, feature_dim="band")[:, 0])
        found = weights_of(X, weights, feature_dim="band")
        np.testing.assert_array_equal(found[order], flat[np.argsort(B[:, 0])])
    with pytest.raises(ValueError, match="different coordinates along 'y'"):
        open_source(X, sample_weight=by_y[::-1], feature_dim="band")
    with pytest.raises(ValueError, match="has the dimension 'band'"):
        open_source(X, sample_weight=X.nm, feature_dim="band")


@pytest.mark.parametrize("lazy", [False, True])
def test_variables_with_their_own_dimensions_and_chunks(lazy):
    cube = np.random.default_rng(0).normal(size=(2, 3, 4, 5))
    dataset = xr.Dataset(
        {
            "u": (("t", "z", "y", "x"), cube),
            "h": (("x", "y"), cube[0, 0].T.astype("f4")),
            "lat": ("y", np.arange(4)),
        },
        {"z": [200, 500, 850]},
    )
    if lazy:
        dataset = dataset.assign(u=dataset.u.chunk(t=1, z=2, y=3), h=dataset.h.chunk(y=2))
    options = {"variables": ["u", "h", "lat"], "feature_dim": ["t", "z"]}
    expected = np.c_[cube.reshape(6, 20).T, cube[0, 0].astype("f4").ravel(), np.repeat(range(4), 5)]
    np.testing.assert_array_equal(rows_of(dataset, **options), expected)
    saved = json.dumps(open_source(dataset, **options).features.to_json())
    features = Features.from_json(json.loads(saved))
    assert features.names[-3:] == ("u[t=1, z=850]", "h", "lat")
    np.testing.assert_array_equal(rows_of(dataset[["lat", "h", "u"]], fitted=features), expected)
    centers = features.label(expected[:2])
    assert centers.u.sel(z=500, cluster=1)[1] == cube[1, 1, 0, 1]
    assert centers.lat.dims == ("cluster",)


def test_centers_carry_dates():
    dates = np.array(["2020-01-01", "2020-02-01T12"], "M8[ns]")
    features = open_source(xr.DataArray(B, {"time": dates}, ("row", "time"))).features
    saved = Features.from_json(json.loads(json.dumps(features.to_json())))
    np.testing.assert_array_equal(saved.label(B[:3]).time, dates)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (image(), {}, "Name the one that holds the features"),
        (image(), {"feature_dim": "time"}, "'time' is not a dimension"),
        (image(), {"columns": ["red"]}, "Use feature_dim"),
        (image().to_dataset(), {"variables": "u"}, "no variable 'u'"),
        (
            image().drop_vars("nm").to_dataset("band").assign(crs=0),
            {},
            r"'crs' has the dim.*\['red', 'nir'\]",
        ),
        (
            image().drop_vars("nm").to_dataset("band").assign(s=("y", ["a"] * 60)),
            {},
            "'s' has dtype",
        ),
    ],
)
def test_unclear_features_are_refused(X, options, message):
    with pytest.raises(ValueError, match=message):
        open_source(X, **options)


def test_features_in_another_order_are_refused():
    model = fit(image(), feature_dim="band")
    with pytest.raises(ValueError, match="their order in X is 'nir', 'red'"):
        model.predict(image().sel(band=["nir", "red"]))


@pytest.mark.parametrize("chunks", [None, {"y": 25, "x": 30}])
def test_a_bad_cell_is_named_by_its_position(chunks):
    X = image().copy()
    X[1, 43, 21] = np.inf
    X = X.chunk(chunks) if chunks else X
    with pytest.raises(ValueError, match=r"4321 \(y=43, x=21\), column 1"):
        fit(X, feature_dim="band")
    with pytest.raises(ValueError, match=r"4321 \(y=43, x=21\), column 1"):
        fit(image(), feature_dim="band").predict(X).compute()


def public(name):
    if "BIMODAL_DATA" not in os.environ:
        pytest.skip("BIMODAL_DATA does not name a folder of public data")
    return Path(os.environ["BIMODAL_DATA"], name)


def assert_brute_force(model, labels, rows, weights):
    usable = ~np.isnan(rows).any(axis=1)
    squares = ((rows[usable, None].astype("f8") - model.centers) ** 2).sum(axis=2)
    assert model.n_skipped == (~usable).sum()
    np.testing.assert_array_equal(labels.values.ravel() == -1, ~usable)
    np.testing.assert_array_equal(labels.values.ravel()[usable], squares.argmin(axis=1))
    np.testing.assert_allclose(model.inertia, squares.min(axis=1) @ weights[usable], rtol=1e-6)


def test_sea_temperatures_with_a_land_mask():
    path = public("ostia_monthly.nc")
    sst = xr.load_dataset(path).surface_temperature
    weights = np.cos(np.deg2rad(sst.latitude.astype("f8")))
    model = fit(path, 5, feature_dim="time", sample_weight=weights)
    assert model.n_skipped > 0
    rows = sst.values.reshape(54, -1).T
    assert_brute_force(model, model.predict(path), rows, np.repeat(weights.values, 432))
    np.testing.assert_array_equal(model.predict(sst), model.predict(path))
    np.testing.assert_array_equal(
        model.features.label(model.centers).surface_temperature.time, sst.time
    )


def test_packed_winds(process_client):
    path = public("eraint_uvz.nc")
    model = fit(path, 4, variables=["u", "v"], feature_dim="level", client=process_client)
    winds = xr.load_dataset(path).transpose(..., "level")
    rows = np.concatenate([winds.u, winds.v], axis=-1).reshape(-1, 6)
    labels = model.predict(path)
    assert labels.dims == ("month", "latitude", "longitude")
    assert_brute_force(model, labels, rows, np.ones(len(rows)))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_netcdf_cells_that_were_never_written_are_missing(tmp_path, dtype):
    import netCDF4

    with netCDF4.Dataset(tmp_path / "rows.nc", "w") as file:
        file.createDimension("row", 3)
        file.createDimension("band", 2)
        file.createVariable("stack", dtype, ("row", "band"))[:2] = [[1, 2], [3, 4]]
    for X in (tmp_path / "rows.nc", xr.load_dataset(tmp_path / "rows.nc")["stack"]):
        np.testing.assert_array_equal(rows_of(X), [[1, 2], [3, 4], [np.nan, np.nan]])


@pytest.mark.parametrize("names", [["t"], ["t", "rain"]])
def test_a_model_of_one_years_months_says_how_to_apply_it_to_the_next(names):
    def year(start):
        values = np.random.default_rng(0).random((len(names), 12, 5, 6))
        months = np.arange(start, 12, dtype="M8[M]").astype("M8[ns]")
        arrays = [xr.DataArray(v, {"time": months}, ("time", "y", "x")) for v in values]
        return xr.Dataset(dict(zip(names, arrays, strict=True)))

    model, later = fit(year("2020-01"), feature_dim="time"), year("2021-01")
    with pytest.raises(ValueError, match=r"pass X.drop_vars\(\['time'\]\)"):
        model.predict(later)
    labels = model.predict(later.drop_vars(["time"]))
    np.testing.assert_array_equal(labels, model.predict(year("2020-01")))
    with pytest.raises(ValueError, match="features"):
        model.predict(later.drop_vars(["time"]).isel(time=slice(11)))
