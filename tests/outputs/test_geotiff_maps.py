import fsspec
import numpy as np
import pytest
import rasterio
import rioxarray
import xarray as xr
from rasterio.control import GroundControlPoint
from rasterio.transform import Affine
from scenes import NORTH_UP, masked_read, pixels, save
from source_helpers import fit

from bimodal import write_labels
from bimodal.sources.files.file import File, resolve
from bimodal.sources.files.geotiff.raster import is_label_map

pytestmark = pytest.mark.filterwarnings(
    "ignore::rasterio.errors.NotGeoreferencedWarning", "ignore:.*partly missing", "ignore:Use `@`"
)
CORNERS = [GroundControlPoint(y, x, 10 + x / 90, 50 - y / 70, 0) for y in (0, 70) for x in (0, 90)]
ROTATED = Affine(27, 9, 6e5, 9, -27, 2e5)


def on_grid(values, **coords):
    y, x = (np.arange(length) + 0.5 for length in values.shape[-2:])
    return xr.DataArray(values, {"y": -y, "x": x, **coords}, (*coords, "y", "x"))


def place(path):
    with rasterio.open(path) as dataset:
        points, crs = dataset.gcps
        return dataset.transform, dataset.crs, [(p.row, p.col, p.x, p.y) for p in points], crs


@pytest.mark.parametrize("opened", [str, rioxarray.open_rasterio])
@pytest.mark.parametrize(
    "profile",
    [
        {},
        {"transform": ROTATED},
        {"transform": Affine(1e-5, 0, 170.1, 0, 1e-5, -45.3), "crs": "EPSG:4326"},
        {"transform": None, "gcps": CORNERS, "crs": "EPSG:4326"},
        {"transform": None, "crs": None},
    ],
)
def test_a_map_lies_where_its_scene_does(tmp_path, profile, opened):
    scene = save(tmp_path / "scene.tif", pixels(), nodata=41, **profile)
    model = fit(scene)
    write_labels(model.predict(opened(scene)), path := tmp_path / "map.tif")
    assert place(path) == place(scene)
    distances = ((masked_read(scene)[:, :, None] - model.centers) ** 2).sum(3)
    expected = np.where(np.isnan(distances[..., 0]), np.nan, distances.argmin(2))
    np.testing.assert_array_equal(masked_read(path)[..., 0], expected)
    with rasterio.open(path) as dataset:
        assert (dataset.dtypes, dataset.nodata) == (("uint8",), 255)
        assert dataset.profile["compress"] == "deflate"
    assert sorted(file.name for file in tmp_path.iterdir()) == ["map.tif", "scene.tif"]


@pytest.mark.parametrize("transform", [NORTH_UP, ROTATED])
def test_a_thinned_part_of_a_map_keeps_its_place(tmp_path, transform):
    scene = save(tmp_path / "scene.tif", pixels(), transform=transform)
    write_labels(fit(scene).predict(scene)[5::2, 7:40:3].T, tmp_path / "part.tif")
    with rasterio.open(scene) as whole, rasterio.open(tmp_path / "part.tif") as part:
        assert part.shape == (33, 11)
        np.testing.assert_allclose(part.xy(10, 4), whole.xy(25, 19), rtol=0, atol=1e-4)


@pytest.mark.parametrize(("most", "dtype"), [(254, "uint8"), (255, "uint16"), (65535, "int32")])
def test_any_chunks_give_tiles_of_the_narrowest_type(tmp_path, client, most, dtype):
    values = np.random.default_rng(0).integers(-1, 100, (2, 600, 530), np.int32)
    values[1, 599, 7] = most
    labels = on_grid(values, time=[3, 4]).chunk(time=1, y=(1, 300, 0, 299), x=(500, 30))
    with client.as_current():
        write_labels(labels, path := tmp_path / "map.tif")
    with rasterio.open(path) as dataset:
        assert dataset.dtypes == (dtype,) * 2
        assert dataset.profile["tiled"]
        assert dataset.descriptions == ("label[time=3]", "label[time=4]")
        np.testing.assert_array_equal(dataset.read(masked=True).astype(int).filled(-1), values)


def test_labels_and_distances_are_bands_of_one_file_in_a_store(tmp_path, s3_options):
    labels, distances = np.array([[0, -1, 300]]), np.array([[0.5, np.nan, 2]], np.float32)
    result = xr.Dataset({"label": on_grid(labels), "distance": on_grid(distances)})
    write_labels(result, "s3://bucket/maps/both.tif", storage_options=s3_options)
    fs = fsspec.filesystem("s3", **s3_options)
    assert fs.find("bucket/maps") == ["bucket/maps/both.tif"]
    assert is_label_map(File.at(fs, "bucket/maps/both.tif"))
    fs.get_file("bucket/maps/both.tif", str(tmp_path / "both.tif"))
    expected = [[[0, 0.5], [np.nan, np.nan], [300, 2]]]
    np.testing.assert_array_equal(masked_read(tmp_path / "both.tif"), expected)


def test_a_map_is_no_band_but_what_is_derived_from_it_is_data(tmp_path):
    for name, band in zip(("red", "nir"), pixels(), strict=False):
        save(tmp_path / f"{name}.tif", band[None])
    write_labels(fit(tmp_path).predict(tmp_path), tmp_path / "map.tif")
    assert fit(tmp_path).centers.shape == (3, 2)
    rioxarray.open_rasterio(tmp_path / "map.tif").rio.to_raster(tmp_path / "edited.tif")
    assert not is_label_map(File.at(*resolve(tmp_path / "edited.tif", None)))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.zeros(5, int), "lie on no grid"),
        (xr.DataArray(np.zeros((2, 3), int), dims=("station", "time")), "Name its two dimensions"),
        (on_grid(np.zeros((2, 3), int)).assign_coords(x=[0, 1, 3]), "'x' is not evenly spaced"),
    ],
)
def test_what_is_no_map_is_refused(tmp_path, labels, message):
    with pytest.raises(ValueError, match=message):
        write_labels(labels, tmp_path / "map.tif")
    assert not list(tmp_path.iterdir())
