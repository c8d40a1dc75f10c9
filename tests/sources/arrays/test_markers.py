"""Missing markers and packing, against netCDF4's and rioxarray's reading of the same files."""

import dask.array as da
import dask.dataframe as dd
import netCDF4
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import rasterio
import rioxarray
import xarray as xr
import zarr
from source_helpers import HOLES, B, assert_planted, first_and_all, fit, rows_of, weights_of

import bimodal
from bimodal.sources import open_source

pytestmark = pytest.mark.filterwarnings(
    "ignore:Consolidated metadata",
    "ignore:Failed to open Zarr store with consolidated",
    "ignore:variable .* has multiple fill",
    "ignore:Use `@` matmul",
)
ZEROS = np.array([[0, 1], [2, 3], [4, 0], [5, 6]])
NO_ZEROS = np.where(ZEROS == 0, np.nan, ZEROS)


def assert_rows(X, expected, **options):
    """Both ways of reading: for a fit, and for a result on each row."""
    found = rows_of(X, **options)
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)
    np.testing.assert_array_equal(
        np.asarray(first_and_all(X, found.shape[1], **options)[0]), found[:, 0]
    )


def write_netcdf(path, rng, shape=(40, 3)):
    """A variable with a random choice of attributes, and netCDF4's reading of it."""
    classic = rng.random() < 0.3
    dtype = np.dtype(rng.choice(["i2", "i4", "f4", "f8", *([] if classic else ["u2", "u4", "i8"])]))
    stored = rng.integers(1, 100, shape).astype(dtype)
    with netCDF4.Dataset(path, "w", format="NETCDF3_CLASSIC" if classic else "NETCDF4") as file:
        file.createDimension("row", rng.choice([None, shape[0]]))
        file.createDimension("band", shape[1])
        variable = file.createVariable(
            "v", dtype, ("row", "band"), fill_value=rng.choice([None, 7])
        )
        variable.set_auto_maskandscale(False)
        real = rng.choice([np.float32, np.float64])
        choices = {
            "scale_factor": real(rng.choice([0.01, -0.3])),
            "add_offset": real(273.15),
            "missing_value": np.array([11, 12], dtype),
            "valid_range": np.array([5, 90], dtype),
            "valid_min": dtype.type(9),
            "valid_max": dtype.type(95),
        }
        variable.setncatts({key: value for key, value in choices.items() if rng.random() < 0.4})
        variable[3:] = stored[3:]
    with netCDF4.Dataset(path) as file:
        return file["v"][:].astype("f8").filled(np.nan)


@pytest.mark.parametrize("seed", range(24))
def test_rows_are_those_of_netcdf4(tmp_path, seed):
    path = tmp_path / "a.nc"
    expected = write_netcdf(path, np.random.default_rng(seed))
    assert_rows(path, expected)
    with netCDF4.Dataset(path) as file:
        assert_rows(file["v"], expected)
    for masked in (True, False):
        with xr.open_dataset(path, mask_and_scale=masked) as dataset:
            for X in (dataset, dataset.v.chunk(row=7), dataset.v.compute()):
                np.testing.assert_allclose(rows_of(X), expected, rtol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_each_file_has_its_own_markers_and_packing(tmp_path, seed):
    rng = np.random.default_rng(seed)
    parts = [write_netcdf(tmp_path / f"{i}.nc", rng, (rng.integers(5, 30), 3)) for i in range(11)]
    assert_rows(tmp_path, np.concatenate(parts))


@pytest.mark.parametrize("seed", range(10))
def test_rows_are_those_of_rioxarray(tmp_path, seed):
    rng = np.random.default_rng(seed)
    dtype, marker = [("u1", 255), ("u2", 0), ("i2", -9999), ("f4", -3.4028235e38), ("f4", 0)][
        seed % 5
    ]
    stored = rng.integers(1, 99, (3, 9, 11)).astype(dtype)
    stored[rng.random(stored.shape) < 0.1] = marker
    path, place = tmp_path / "a.tif", rasterio.Affine(10, 0, 3e5, 0, -10, 5e6)
    with rasterio.open(
        path, "w", "GTiff", 11, 9, 3, "EPSG:32633", place, stored.dtype, marker
    ) as file:
        file.write(stored)
        if seed >= 5:
            file.scales, file.offsets = [0.25] * 3, [-2.0] * 3
    expected = rioxarray.open_rasterio(path, mask_and_scale=True).values.reshape(3, -1).T
    for options in ({}, {"masked": True}, {"mask_and_scale": True}):
        X = rioxarray.open_rasterio(path, **options)
        for form in (X, X.chunk(y=4, band=1), X.compute()):
            np.testing.assert_allclose(rows_of(form, feature_dim="band"), expected, rtol=1e-6)
        np.testing.assert_allclose(rows_of(X.to_dataset("band")), expected, rtol=1e-6)


@pytest.fixture
def kelvin(tmp_path):
    """Rows of 280 + ZEROS, apart from one flag that lies outside the valid range."""
    values = np.where(ZEROS == 6, -1, 280.0 + ZEROS)
    xr.DataArray(values, name="t", attrs={"valid_range": [150, 350]}).to_netcdf(tmp_path / "t.nc")
    return tmp_path / "t.nc", values


@pytest.mark.parametrize("chunks", [None, 2])
def test_a_valid_range_is_stale_after_arithmetic(kelvin, chunks):
    path, values = kelvin
    with xr.open_dataarray(path, chunks=chunks) as X:
        assert_rows(X[::-1], np.where(values < 0, np.nan, values)[::-1])
        assert_rows(X, values, nodata=False)
        assert_rows(X - 273, values - 273)
        X -= 273
        assert_rows(X, values - 273)


def test_a_valid_range_that_cannot_be_confirmed_must_be_settled(kelvin):
    X = xr.load_dataarray(kelvin[0])
    kelvin[0].unlink()
    with pytest.raises(ValueError, match=r"outside its valid range, such as -1.*nodata=False"):
        rows_of(X)


def test_a_packed_variable_may_give_its_range_in_real_units(tmp_path):
    attrs = {"scale_factor": 0.01, "add_offset": 477.66, "valid_range": [150.0, 350.0]}
    stored = np.array([[-20000, -19000], [-18000, 0]], "i2")
    xr.DataArray(stored, name="t", attrs=attrs).to_netcdf(tmp_path / "t.nc")
    for X in (tmp_path / "t.nc", xr.load_dataarray(tmp_path / "t.nc")):
        assert_rows(X, [[277.66, 287.66], [297.66, np.nan]])


def test_unsigned_bytes_in_netcdf_3(tmp_path):
    attrs = {"_Unsigned": "true", "_FillValue": np.int8(-1), "valid_max": np.int8(-3)}
    stored = np.array([[1, 200], [255, 254]], "u1").view("i1")
    xr.DataArray(stored, name="v", attrs=attrs).to_netcdf(path := tmp_path / "a.nc")
    for X in (path, xr.load_dataarray(path), xr.load_dataarray(path, mask_and_scale=False)):
        assert_rows(X, [[1, 200], [np.nan, np.nan]])


@pytest.mark.parametrize("chunks", [None, 2])
def test_packing_is_not_applied_twice(tmp_path, chunks):
    attrs = {"scale_factor": 0.3, "add_offset": 1}
    stored = xr.DataArray(ZEROS.astype("i2"), attrs=attrs).chunk(2)
    stored = stored if chunks else stored.compute()
    assert_rows(stored, ZEROS * 0.3 + 1)
    assert_rows((stored * 0.3 + 1).assign_attrs(attrs), ZEROS * 0.3 + 1)
    masked = stored.astype("f4").assign_attrs(attrs)
    masked.encoding["dtype"] = "int16"  # as rioxarray's masked=True leaves it
    assert_rows(masked, ZEROS * 0.3 + 1)
    masked *= 0.3
    assert_rows(masked, ZEROS * 0.3)


def assert_must_be_settled(X):
    for read in (rows_of, lambda X: np.asarray(first_and_all(X)[0])):
        with pytest.raises(ValueError, match=r"holds zeros.*nodata=0.*nodata=False"):
            read(X)
    assert_rows(X, ZEROS, nodata=False)
    assert_rows(X, NO_ZEROS, nodata=0)


@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_a_zero_marker_must_be_settled_after_arithmetic(tmp_path, dtype):
    stored = xr.DataArray((ZEROS + 1).astype(dtype), {"dim_0": range(4)}, ("dim_0", "f"), "v")
    stored.assign_attrs(nodata=0).to_netcdf(tmp_path / "a.nc")
    X = xr.load_dataarray(tmp_path / "a.nc")
    assert_rows((X + 1).assign_attrs(X.attrs), ZEROS + 2)
    assert_must_be_settled((X - 1).assign_attrs(X.attrs))
    assert_rows(xr.DataArray(ZEROS.astype("u2"), attrs={"nodata": 0}), NO_ZEROS)


@pytest.mark.parametrize("dtype", ["i2", "f8"])
def test_the_default_fill_of_zarr_2_must_be_settled(tmp_path, dtype):
    group = zarr.open_group(tmp_path, zarr_format=2)
    names = {"_ARRAY_DIMENSIONS": ["row", "band"]}
    array = group.create_array("v", data=ZEROS.astype(dtype), attributes=names)
    opened = [xr.open_zarr(tmp_path), xr.open_zarr(tmp_path, chunks=None, mask_and_scale=False)]
    for X in (tmp_path, tmp_path / "v", array, *opened):
        assert_must_be_settled(X)
    array.attrs["nodata"] = 0
    assert_rows(tmp_path, NO_ZEROS)


def test_zeros_that_xarray_masked_are_not_confused_with_nan(tmp_path):
    names = {"_ARRAY_DIMENSIONS": ["row", "band"]}
    group = zarr.open_group(tmp_path, zarr_format=2)
    group.create_array("v", data=np.array([[0, np.nan]]), attributes=names)
    with pytest.raises(ValueError, match="mask_and_scale=False"):
        rows_of(xr.open_zarr(tmp_path), nodata=False)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_attributes_of_a_bare_zarr_array(zarr_format):
    attrs = {"nodata": 1, "valid_max": 5, "scale_factor": 2}
    array = zarr.create_array({}, data=ZEROS, attributes=attrs, zarr_format=zarr_format)
    assert_rows(array, np.where((ZEROS == 1) | (ZEROS > 5), np.nan, ZEROS * 2))
    assert_rows(array, np.where((ZEROS == 2) | (ZEROS > 5), np.nan, ZEROS * 2), nodata=2)


def test_weights_are_decoded_as_rows_are(tmp_path):
    attrs = {"scale_factor": 0.5, "nodata": -9, "valid_max": 99}
    stored = np.array([2, -9, 100, 0], "i2")
    xr.Dataset({"v": (("r", "f"), ZEROS), "w": ("r", stored, attrs)}).to_netcdf(tmp_path / "a.nc")
    dataset = xr.load_dataset(tmp_path / "a.nc", mask_and_scale=False)
    in_zarr = zarr.create_array({}, data=stored, attributes=attrs)
    pairs = [(tmp_path / "a.nc", "w"), (dataset, "w"), (dataset.v.chunk(r=2), dataset.w)]
    pairs += [(X, w) for X in (ZEROS, da.from_array(ZEROS, 2)) for w in (dataset.w, in_zarr)]
    for X, weights in pairs:
        np.testing.assert_array_equal(weights_of(X, weights), [1, np.nan, np.nan, 0])
    with netCDF4.Dataset(tmp_path / "a.nc") as file:
        np.testing.assert_array_equal(weights_of(ZEROS, file["w"]), [1, np.nan, np.nan, 0])
    people = xr.DataArray([1.0, 0, 2, 0], attrs={"nodata": 0})
    np.testing.assert_array_equal(weights_of(ZEROS, people), people)


@pytest.mark.parametrize(
    ("dtype", "marker"),
    [("f4", -3.4028235e38), ("f4", -9999.9), ("f4", 99999999), ("f2", -9999), ("i8", -(2**63))],
)
def test_nodata_is_compared_in_the_stored_type(tmp_path, dtype, marker):
    stored = np.where(ZEROS == 0, np.array(marker).astype(dtype), ZEROS.astype(dtype))
    before = stored.copy()
    inputs = [stored, da.from_array(stored, 1), zarr.array(stored), xr.DataArray(stored)]
    if dtype != "f2":
        frame = pd.DataFrame(stored, columns=["a", "b"]).assign(c=1.5)
        frame.to_parquet(tmp_path / "a.parquet")
        for X in (frame, dd.from_pandas(frame, 2), pa.table(frame), tmp_path / "a.parquet"):
            assert_rows(X, np.c_[NO_ZEROS, frame.c], nodata=marker)
    for X in inputs:
        assert_rows(X, NO_ZEROS, nodata=marker)
    np.testing.assert_array_equal(stored, before)


def test_nodata_in_text_and_npy_files(tmp_path):
    stored = np.where(ZEROS == 0, -9999.9, ZEROS)
    np.save(tmp_path / "a.npy", stored.astype("f4"))
    pd.DataFrame(stored, columns=["a", "b"]).to_csv(tmp_path / "a.csv", index=False)
    for name in ("a.npy", "a.csv"):
        assert_rows(tmp_path / name, NO_ZEROS, nodata=-9999.9)


def test_nodata_names_a_stored_value_not_an_unpacked_one(tmp_path):
    xr.DataArray(ZEROS, name="v", attrs={"add_offset": -2.0}).to_netcdf(path := tmp_path / "a.nc")
    with netCDF4.Dataset(path) as file:
        for X in (path, xr.load_dataarray(path), file["v"]):
            assert_rows(X, NO_ZEROS - 2, nodata=0)


def test_a_marker_that_the_type_cannot_hold_marks_nothing():
    for marker in (-256, 0.5, 1e300):
        for X in (ZEROS.astype("u1"), xr.DataArray(ZEROS.astype("u1")), ZEROS.astype("f4")):
            assert_rows(X, ZEROS, nodata=marker)


@pytest.mark.parametrize("nodata", [True, "0", [0, 1], np.inf, 1j])
def test_nodata_must_be_one_finite_number(nodata):
    with pytest.raises((TypeError, ValueError), match="nodata is"):
        fit(B, nodata=nodata)


def test_a_model_remembers_nodata(tmp_path, any_client, both_devices):
    X = np.nan_to_num(HOLES, nan=-9999)
    assert_planted(da.from_array(X, (1000, 2)), True, nodata=-9999, client=any_client)
    fit(X, nodata=np.float32(-9999)).save(tmp_path / "model")
    model = bimodal.load(tmp_path / "model")
    assert model.evaluate(X, client=False).n_skipped == 600
    assert (model.predict(xr.DataArray(X)) == -1).sum() == 600
    assert (model.predict(X, nodata=False) >= 0).all()


@pytest.mark.parametrize("nodata", [False, 6])
def test_a_remembered_nodata_overrides_only_the_markers_that_the_fit_saw(tmp_path, nodata):
    for marker in (1, 2):
        xr.DataArray(ZEROS, name="v", attrs={"nodata": marker}).to_netcdf(tmp_path / f"{marker}.nc")
    rows = np.where((nodata or -1) == ZEROS, np.nan, ZEROS)
    for read in (str, xr.load_dataarray):
        fitted = open_source(read(tmp_path / "1.nc"), nodata=nodata).features
        assert_rows(read(tmp_path / "1.nc"), rows, fitted=fitted)
        assert_rows(read(tmp_path / "2.nc"), np.where(ZEROS == 2, np.nan, rows), fitted=fitted)


def test_a_checkpoint_compares_nodata(tmp_path):
    fit(B, nodata=0, checkpoint=tmp_path / "run")
    fit(B, nodata=0.0, checkpoint=tmp_path / "run")
    for other in (False, None):
        with pytest.raises(ValueError, match="nodata was"):
            fit(B, nodata=other, checkpoint=tmp_path / "run")
