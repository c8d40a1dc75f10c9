import dask
import dask.array as da
import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
import zarr

from bimodal import write_labels
from bimodal.sources import Output, map_rows

LABELS = (np.arange(2000, dtype="i4") % 7) - 1
LAZY = da.from_array(LABELS, chunks=((0, 13, 700, 0, 1, 1286),))
SERIES = pd.Series(LABELS, pd.Index([f"r{i:04}" for i in range(2000)], name="id"), name="label")
KINDS = {
    "array": LABELS,
    "irregular": LAZY,
    "tiny": da.from_array(LABELS, chunks=10),
    "unknown": LAZY[LAZY > -9],
    "series": SERIES,
    "dask series": dd.from_pandas(SERIES, npartitions=3),
    "arrow": pa.array(LABELS),
}


def read(path):
    if str(path).endswith(".zarr"):
        return zarr.open_array(path, mode="r")[:]
    return pd.read_parquet(path).to_numpy().squeeze()


@pytest.fixture(params=["labels.zarr", "labels.parquet"])
def path(request, tmp_path):
    return tmp_path / request.param


@pytest.mark.parametrize("kind", KINDS)
def test_every_label_arrives_in_order(path, kind):
    write_labels(KINDS[kind], path)
    np.testing.assert_array_equal(read(path), LABELS, strict=True)
    assert list(path.parent.iterdir()) == [path]


def test_distances_and_no_rows(path):
    distances = np.random.default_rng(0).random((50, 3))
    write_labels(da.from_array(distances, chunks=(7, 2)), path)
    np.testing.assert_array_equal(read(path), distances)
    write_labels(LABELS[:0], path, overwrite=True)
    assert len(read(path)) == 0


@pytest.mark.parametrize("kind", ["series", "dask series"])
def test_parquet_keeps_the_index(tmp_path, kind):
    write_labels(KINDS[kind], tmp_path / "a.parquet")
    assert pd.read_parquet(tmp_path / "a.parquet").label.to_dict() == SERIES.to_dict()


@pytest.mark.parametrize("chunks", [None, {"y": (3, 30, 7), "x": (49, 1)}])
def test_a_map_keeps_its_coordinates(tmp_path, chunks):
    coords = {"y": np.arange(40) / 2, "x": np.arange(50), "area": (("y", "x"), np.ones((40, 50)))}
    labels = xr.DataArray(LABELS.reshape(40, 50), coords, ("y", "x"), name="label")
    for name in ("a.zarr", "a.parquet"):
        write_labels(labels.chunk(chunks) if chunks else labels, tmp_path / name)
    stored = xr.open_zarr(tmp_path / "a.zarr").label
    xr.testing.assert_identical(stored, labels)
    assert stored.dtype == np.int32
    table = pd.read_parquet(tmp_path / "a.parquet").set_index(["y", "x"])
    np.testing.assert_array_equal(table.label.to_xarray(), labels)


def test_nothing_is_overwritten_unasked(path):
    write_labels(LABELS, path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write_labels(LABELS[:5], path)
    np.testing.assert_array_equal(read(path), LABELS)
    write_labels(LABELS[:5], path, overwrite=True)
    np.testing.assert_array_equal(read(path), LABELS[:5])


def test_a_folder_of_other_files_is_never_replaced(path):
    path.mkdir()
    (path / "thesis.tex").write_text("years of work")
    with pytest.raises(FileExistsError, match=r"thesis\.tex"):
        write_labels(LABELS, path, overwrite=True)
    assert (path / "thesis.tex").read_text() == "years of work"


def test_a_failure_leaves_what_was_there(path):
    failing = LAZY.map_blocks(lambda block: block + 1 // (len(block) - 1) * 0, meta=LABELS[:0])
    with pytest.raises(ZeroDivisionError):
        write_labels(failing, path)
    assert not list(path.parent.iterdir())
    write_labels(LABELS, path)
    with pytest.raises(ZeroDivisionError):
        write_labels(failing, path, overwrite=True)
    np.testing.assert_array_equal(read(path), LABELS)


def test_worker_processes_write(path, process_client):
    with process_client.as_current():
        write_labels(KINDS["unknown"], path)
    np.testing.assert_array_equal(read(path), LABELS)


def test_storage_without_renaming(path):
    url = f"memory://{path}"
    write_labels(LAZY, url)
    write_labels(LAZY[:20], url, overwrite=True)
    np.testing.assert_array_equal(read(url), LABELS[:20])
    assert len(fsspec.filesystem("memory").ls(str(path.parent))) == 1


def test_the_suffix_chooses_the_format(tmp_path):
    with pytest.raises(ValueError, match=r"\.zarr or \.parquet"):
        write_labels(LABELS, tmp_path / "labels.csv")


def test_each_block_is_labelled_before_many_more_are_read(tmp_path):
    events = []

    class Stored:
        shape, ndim, dtype = (2, 20, 5), 3, np.dtype(float)

        def __getitem__(self, index):
            events.append(1)
            return np.ones(self.shape)[index]

    def label(rows):
        events.append(-1)
        return (np.full(len(rows), -1),)

    X = xr.DataArray(da.from_array(Stored(), (2, 1, 5), name=False, meta=np.empty(0)))
    (labels,) = map_rows(X, label, [Output("label", "i4")], feature_dim="dim_0")
    with dask.config.set(num_workers=1):
        write_labels(labels, tmp_path / "a.zarr")
    assert len(events) == 40
    assert np.cumsum(events).max() <= 3


def test_labels_on_a_stacked_dimension(tmp_path):
    grid = xr.DataArray(LABELS.reshape(40, 50), {"y": range(40), "x": range(50)}, name="label")
    write_labels(grid.stack(cell=("y", "x")).chunk(300), tmp_path / "labels.zarr")
    found = xr.open_zarr(tmp_path / "labels.zarr")["label"].set_index(cell=["y", "x"])
    xr.testing.assert_equal(found.unstack(), grid)


def test_a_pair_of_results_is_refused(tmp_path):
    with pytest.raises(TypeError, match="one at a time"):
        write_labels((LABELS, LABELS / 2), tmp_path / "labels.parquet")


@pytest.mark.parametrize("protocol", ["file", "memory"])
@pytest.mark.parametrize("where", ["attrs", "encoding"])
def test_a_map_keeps_its_crs_and_reads_back_as_integers(tmp_path, protocol, where):
    crs = xr.Variable((), 0, {"crs_wkt": "a projection"})
    labels = xr.DataArray(LABELS.reshape(40, 50), {"crs": crs}, ("y", "x"), name="label")
    getattr(labels, where).update(grid_mapping="crs", _FillValue=-1)
    write_labels(labels, url := f"{protocol}://{tmp_path}/map.zarr")
    stored = xr.open_zarr(url, decode_coords="all").label
    assert stored[stored.encoding["grid_mapping"]].attrs == crs.attrs
    np.testing.assert_array_equal(stored.values, labels.values, strict=True)
    assert getattr(labels, where)["_FillValue"] == -1
