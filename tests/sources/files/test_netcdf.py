"""Groups, several files, and the coordinates that results keep."""

import netCDF4
import numpy as np
import pytest
import rioxarray  # noqa: F401 (adds `.rio`)
import xarray as xr
from source_helpers import first_and_all, fit, rows_of, weights_of

import bimodal

pytestmark = pytest.mark.filterwarnings("ignore:Use `@` matmul")
CUBE = xr.DataArray(
    np.random.default_rng(0).normal(size=(3, 4, 6)),
    {"t": [1, 2, 3], "y": [40.0, 30, 20, 10], "x": np.arange(6.0)},
    name="v",
)
ROWS = CUBE.values.reshape(3, -1).T
TABLE = xr.DataArray(ROWS, {"row": range(24)}, ("row", "t"), "v")


def write(folder, parts):
    for i, part in enumerate(parts):
        part.to_netcdf(folder / f"{i}.nc")
    return folder


@pytest.mark.parametrize(
    "parts",
    [
        [CUBE[2:], CUBE[:2]],
        [CUBE[1], CUBE[2], CUBE[0]],
        [CUBE[:, 3:], CUBE[:, :1], CUBE[:, 1:3]],
        [CUBE[:, y : y + 2, x : x + 3] for x in (3, 0) for y in (0, 2)],
        [CUBE[:, :1].drop_vars("y"), CUBE[:, 1:].drop_vars("y")],
        [CUBE[:, :2].drop_vars("y"), CUBE[:, 2:].drop_vars("y")],
        [TABLE[8:], TABLE[:0], TABLE[:8]],
        [TABLE[i : i + 8].assign_coords(row=range(8)) for i in (0, 8, 16)],
        [TABLE[:5], TABLE[5:].assign_coords(row=range(19))],
    ],
)
def test_files_are_joined_by_coordinate_or_else_in_their_order(tmp_path, parts):
    whole = first_and_all(write(tmp_path, parts), 3, feature_dim="t")[1]
    np.testing.assert_array_equal(whole.values.reshape(-1, 3), ROWS)


def test_maps_of_one_grid_are_stacked(tmp_path):
    first = first_and_all(write(tmp_path, [CUBE, CUBE + 1]), 3, feature_dim="t")[0]
    assert first.dims == ("file", "y", "x")
    np.testing.assert_array_equal(first, [CUBE[0], CUBE[0] + 1])


def test_files_of_different_variables_are_merged(tmp_path):
    write(tmp_path, [array[i : i + 1] for array in (CUBE, -CUBE.rename("u")) for i in range(3)])
    np.testing.assert_array_equal(rows_of(tmp_path, feature_dim="t"), np.c_[ROWS, -ROWS])
    np.testing.assert_array_equal(rows_of(tmp_path, feature_dim="t", variables="u"), -ROWS)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([CUBE[:1], CUBE[:1] + 1, CUBE[1:]], "repeat values of the feature_dim"),
        ([CUBE[:, y : y + 2, x : x + 3] for x in (0, 3, 3) for y in (0, 2)], "not the tiles"),
        ([CUBE[:1].drop_vars("t")] * 2, "more features or more rows"),
        ([TABLE.to_dataset().assign(id=TABLE.row), TABLE.row.rename("id")], "Only one of 0.nc"),
        ([CUBE, CUBE[0].rename(x="lon")], "differ in their dimensions"),
    ],
)
def test_files_that_do_not_fit_together_are_refused(tmp_path, parts, message):
    with pytest.raises(ValueError, match=message):
        rows_of(write(tmp_path, parts), feature_dim="t", variables="v")


def test_weights_cannot_follow_two_orders(tmp_path):
    write(tmp_path, [TABLE[8:], TABLE[:8]])
    with pytest.raises(ValueError, match="sample_weight could follow either"):
        weights_of(tmp_path, np.arange(24))
    np.testing.assert_array_equal(weights_of(tmp_path, TABLE.row), range(24))


def test_a_coordinate_may_be_a_feature_or_the_weights(tmp_path):
    options, y = {"variables": ["v", "y"], "feature_dim": "t"}, np.repeat(CUBE.y.values, 6)
    np.testing.assert_array_equal(rows_of(write(tmp_path, [CUBE]), **options), np.c_[ROWS, y])
    np.testing.assert_array_equal(weights_of(tmp_path, "y", **options), y)


def test_variables_inside_groups(tmp_path):
    path = tmp_path / "a.nc"
    CUBE.coords.to_dataset().to_netcdf(path)
    with netCDF4.Dataset(path, "a") as file:
        file.createVariable("/product/bands/v", "f8", CUBE.dims)[:] = CUBE.values
        file.createVariable("/quality/w", "f8", ["y"])[:] = [1, 2, 3, 4]
    options = {"variables": "product/bands/v", "feature_dim": "t"}
    np.testing.assert_array_equal(rows_of(path, **options), ROWS)
    np.testing.assert_array_equal(weights_of(path, "quality/w", **options)[::6], [1, 2, 3, 4])
    model = fit(path, **options)
    xr.testing.assert_equal(model.predict(path), fit(CUBE, feature_dim="t").predict(CUBE))
    assert model.labeled_centers()["product/bands/v"].t.values.tolist() == [1, 2, 3]
    for variables in (None, "v", "product/v", "other/v"):
        with pytest.raises(ValueError, match="among 'product/bands/v', 'quality/w'"):
            rows_of(path, variables=variables)


@pytest.mark.parametrize("name", ["crs", "spatial_ref"])
def test_a_label_map_keeps_its_coordinate_system(tmp_path, name):
    scene = CUBE.rio.write_crs(32633, grid_mapping_name=name)
    scene.to_netcdf(path := tmp_path / "a.nc")
    model = fit(scene, feature_dim="t")
    for X in (scene, scene.chunk() * 1, path, xr.load_dataset(path)):
        labels, distances = model.predict(X, return_distances=True)
        assert (labels.rio.crs, labels.rio.nodata) == (scene.rio.crs, -1)
        assert (distances.rio.crs, distances.rio.nodata) == (scene.rio.crs, None)
    labels.to_netcdf(tmp_path / "labels.nc")
    written = xr.load_dataarray(tmp_path / "labels.nc", decode_coords="all")
    assert (written.rio.crs, written.dtype) == (scene.rio.crs, np.int32)


def test_centers_over_stacked_cells_unstack(tmp_path):
    cells = CUBE.stack(cell=("y", "x"))
    fit(cells, 3, feature_dim="cell").save(tmp_path / "model")
    model = bimodal.load(tmp_path / "model")
    maps = model.labeled_centers().unstack("cell").sel(cluster=model.predict(cells))
    xr.testing.assert_allclose(maps.drop_vars("cluster"), CUBE)
