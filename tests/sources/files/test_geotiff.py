import shutil
import tarfile

import numpy as np
import pytest
import rasterio
import rioxarray
from rasterio.enums import ColorInterp
from rasterio.transform import Affine
from scenes import NORTH_UP, masked_read, pixels, save
from slow_server import requests_to, slow_server
from source_helpers import first_and_all, fit

pytestmark = pytest.mark.filterwarnings(
    "ignore::rasterio.errors.NotGeoreferencedWarning", "ignore:.*partly missing", "ignore:Use `@`"
)
TILES = {"tiled": True, "blockxsize": 32, "blockysize": 16}


def read(X, width=3, **options):
    return first_and_all(X, width, **options)[1].values


@pytest.fixture(autouse=True)
def _small_windows(monkeypatch):
    monkeypatch.setattr("bimodal.sources.graphs.chunking._CONTIGUOUS_BYTES", 2**14)


@pytest.mark.parametrize(
    ("dtype", "profile"),
    [
        ("uint8", {"nodata": 0, "blockysize": 7}),
        ("int16", {"nodata": -9999, "interleave": "band", "compress": "lzw", **TILES}),
        ("int16", {"nodata": -1, "interleave": "band", "endianness": "big", **TILES}),
        ("uint8", {"nodata": 7, "sparse_ok": True, **TILES}),
        ("uint32", {"nodata": 0, "compress": "deflate", "predictor": 2, "blockysize": 70}),
        ("float32", {"nodata": -3.4028234663852886e38, "endianness": "big", "bigtiff": "yes"}),
        ("float32", {"nodata": -9999.9, "driver": "COG", "blocksize": 32}),
        ("float64", {"nodata": np.nan, "transform": Affine(27, 9, 6e5, 9, -27, 2e5), **TILES}),
        ("uint16", {"nodata": 65535, "crs": None, "transform": None}),
    ],
)
@pytest.mark.parametrize("is_packed", [False, True])
def test_layouts_read_as_rasterio_reads_them(tmp_path, dtype, profile, is_packed):
    values = pixels(dtype=dtype)
    values[np.random.default_rng(1).random(values.shape) < 0.05] = profile["nodata"]
    values[:, 16:32] = profile["nodata"]  # whole tiles
    packing = {"scales": [0.5, 1, 2e-5], "offsets": [-3, 0, 0.2]} if is_packed else {}
    path = save(tmp_path / "SCENE.TIF", values, properties=packing, **profile)
    expected = masked_read(path)
    np.testing.assert_allclose(read(path), expected, rtol=1e-6)
    model = fit(path)
    rows = expected[~np.isnan(expected).any(axis=2)]
    assert model.n_skipped == 70 * 90 - len(rows) > 0
    inertia = ((rows[:, None] - model.centers) ** 2).sum(2).min(1).sum()
    np.testing.assert_allclose(model.inertia, inertia, rtol=1e-6)


@pytest.mark.parametrize("is_internal", [True, False])
def test_mask_bands_and_sidecars_hold_on_disk_on_a_server_and_in_an_archive(tmp_path, is_internal):
    (folder := tmp_path / "scene").mkdir()
    mask = np.random.default_rng(0).random((70, 90)) > 0.2
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=is_internal):
        # A baseline TIFF keeps its scales and its place in sidecars.
        profile = {"profile": "baseline", "tfw": "yes", **TILES}
        path = save(folder / "a.tif", pixels(), mask, {"scales": [2, 3, 4]}, **profile)
    (folder / "a.tif.ovr").write_bytes(path.read_bytes())
    expected = masked_read(path)
    assert np.isnan(expected).any()
    assert np.nanmax(expected) > 600
    with tarfile.open(tmp_path / "scene.tar", "w") as archive:
        archive.add(folder, "scene")
    with slow_server(folder, 0) as url:
        for X in (path, folder, f"{url}/a.tif", tmp_path / "scene.tar"):
            found = first_and_all(X, 3)[1]
            np.testing.assert_array_equal(found, expected)
            assert found.rio.transform() == NORTH_UP, X


def test_alpha_masks_unless_it_may_be_a_measurement(tmp_path):
    values = pixels((4, 70, 90), "uint8")
    infrared = save(tmp_path / "infrared.tif", values)  # GDAL calls its last band alpha
    with pytest.raises(ValueError, match=r"marked as alpha.*variables=\[1, 2, 3, 4\]"):
        fit(infrared)
    model = fit(infrared, variables=[1, 2, 3, 4])
    assert model.predict(infrared).values.min() == 0
    np.testing.assert_array_equal(
        read(infrared, 4, variables=[1, 2, 3, 4]), values.transpose(1, 2, 0)
    )
    values[3] = 255 * (values[3] > 100)
    colors = [ColorInterp.red, ColorInterp.green, ColorInterp.blue, ColorInterp.alpha]
    path = save(tmp_path / "rgba.tif", values, properties={"colorinterp": colors})
    np.testing.assert_array_equal(read(path), masked_read(path, [1, 2, 3]))


def test_nodata_replaces_the_marker(tmp_path):
    values = pixels()
    path = save(tmp_path / "a.tif", values, nodata=41)
    real = values.transpose(1, 2, 0)
    np.testing.assert_array_equal(read(path, nodata=False), real)
    np.testing.assert_array_equal(read(path, nodata=42), np.where(real == 42, np.nan, real))


def landsat(folder, scene, values, **profile):
    folder.mkdir()
    (folder / f"{scene}_MTL.txt").write_text("GROUP = LANDSAT_METADATA_FILE")
    bands = zip((2, 3, 10), values, strict=True)
    return [save(folder / f"{scene}_SR_B{n}.TIF", band[None], **profile) for n, band in bands]


def test_files_of_one_band_are_matched_by_name_in_the_next_scene(tmp_path):
    first, second = pixels(), pixels((3, 41, 33), seed=1)
    landsat(tmp_path / "a", "LC08_016035_20200101", first)
    files = landsat(tmp_path / "b", "LC09_017036_20210304", second, transform=Affine.scale(30, -30))
    np.testing.assert_array_equal(read(tmp_path / "a"), first.transpose(1, 2, 0))
    model = fit(tmp_path / "a")
    assert model.labeled_centers().band.values.tolist() == ["B2", "B3", "B10"]
    expected = model.predict(second.reshape(3, -1).T).reshape(41, 33)
    save(tmp_path / "b" / "LC09_017036_20210304_QA_PIXEL.TIF", pixels((1, 20, 16)))
    for X in (files, files[::-1], tmp_path / "b", save(tmp_path / "stack.tif", second)):
        np.testing.assert_array_equal(model.predict(X), expected)
    with pytest.raises(ValueError, match=r"QA_PIXEL.TIF may hold flags.*variables="):
        fit(tmp_path / "b")
    assert fit(tmp_path / "b", variables=["B10", "B2"]).centers.shape == (3, 2)
    with pytest.raises(ValueError, match="do not lie on one grid"):
        fit(tmp_path / "b", variables=["B2", "QA_PIXEL"])


def test_described_bands_are_matched_by_name_or_refused(tmp_path):
    values, names = pixels(), ["red", "green", "nir"]
    path = save(tmp_path / "a.tif", values, properties={"descriptions": names})
    model = fit(path)
    expected = model.predict(path)
    np.testing.assert_array_equal(model.predict(rioxarray.open_rasterio(path)), expected)
    turned = save(tmp_path / "b.tif", values[::-1], properties={"descriptions": names[::-1]})
    np.testing.assert_array_equal(model.predict(turned), expected)
    other = save(tmp_path / "c.tif", values[::-1], properties={"descriptions": list("cba")})
    with pytest.raises(ValueError, match=r"fitted on the bands 'red'.*variables="):
        model.predict(other)
    np.testing.assert_array_equal(model.predict(other, variables=[3, 2, 1]), expected)


def test_a_model_remembers_its_band_numbers(tmp_path):
    path = save(tmp_path / "a.tif", pixels())
    opened = rioxarray.open_rasterio(path).sel(band=[3, 1])
    for model in (fit(path, variables=[3, 1]), fit(opened, feature_dim="band")):
        np.testing.assert_array_equal(model.predict(path), model.predict(opened))
    with pytest.raises(ValueError, match="no band 4"):
        fit(path, variables=[4])


def test_files_of_several_bands_can_mean_two_things(tmp_path):
    june, july = pixels(), pixels(seed=1)
    files = [save(tmp_path / "june.tif", june), save(tmp_path / "july.tif", july)]
    with pytest.raises(ValueError, match=r"feature_dim=\['file', 'band'\]"):
        fit(files)
    stacked = read(files, 6, feature_dim=["file", "band"])
    np.testing.assert_array_equal(stacked, np.concatenate([june, july]).transpose(1, 2, 0))
    assert fit(files, feature_dim=["file", "band"]).predict(files).shape == (70, 90)
    model = fit(files, feature_dim="band")
    np.testing.assert_array_equal(model.predict(files)[1], model.predict(files[1]))


@pytest.mark.parametrize("profile", [{}, TILES, {"compress": "lzw"}])
def test_a_changed_or_damaged_file_is_named(tmp_path, profile):
    path = save(tmp_path / "a.tif", pixels())
    labels = fit(path).predict(path)
    shutil.move(save(tmp_path / "b.tif", pixels(seed=1), **profile), path)
    with pytest.raises(OSError, match=r"a\.tif has changed"):
        labels.compute()
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(ValueError, match=r"a\.tif is damaged"):
        fit(path)


@pytest.mark.parametrize("profile", [{"interleave": "band"}, {"driver": "COG", "compress": "none"}])
def test_a_remote_file_is_fetched_once_in_few_requests(tmp_path, monkeypatch, profile):
    monkeypatch.undo()
    values = pixels((3, 1024, 1024), "float32")
    path = save(tmp_path / "a.tif", values, **profile)
    with slow_server(tmp_path, 0) as url:
        np.testing.assert_array_equal(read(f"{url}/a.tif"), values.transpose(1, 2, 0))
        sent = [size for _, name, size in requests_to(url) if size]
    assert sum(sent) < 1.02 * min(path.stat().st_size, values.nbytes)
    assert len(sent) < 20


def test_workers_read_from_an_object_store(tmp_path, s3_options, process_client):
    import fsspec

    path = save(tmp_path / "a.tif", pixels(), nodata=41, **TILES)
    fsspec.filesystem("s3", **s3_options).put_file(str(path), "bucket/scenes/a.tif")
    remote = fit("s3://bucket/scenes", storage_options=s3_options, client=process_client)
    assert remote.centers.tobytes() == fit(path).centers.tobytes()
