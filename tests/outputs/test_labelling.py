"""A fit writes what `write_labels` makes of `predict`, whole or not at all."""

import itertools
import os
import threading
from contextlib import suppress

import dask.array as da
import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr

import bimodal
from bimodal import Labels, write_labels
from bimodal.outputs.sinks import recording
from bimodal.outputs.sinks.files import FileSink

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

N, K = 1200, 5
_rng = np.random.default_rng(0)
ROWS = _rng.normal(size=(N, 3)) + 9 * _rng.normal(size=(K, 3))[_rng.integers(K, size=N)]
ROWS[[0, 77, N - 1]] = np.nan
FRAME = pd.DataFrame(ROWS, columns=list("abc")).assign(
    id=2**60 + _rng.permutation(N), word=[None if i % 97 == 0 else f"w{i}" for i in range(N)]
)
INDEXED = FRAME.set_axis(pd.Index([f"r{i:04}" for i in range(N)], name="key"))
LAZY = da.from_array(ROWS, chunks=((0, 13, 700, 0, 1, 486), 3))
CUBE = xr.DataArray(
    ROWS.reshape(30, 40, 3),
    {"y": np.arange(30) / 2, "x": np.arange(40), "area": (("y", "x"), _rng.random((30, 40)))},
    ("y", "x", "band"),
)
TABLE, GRID = {"columns": list("abc")}, {"feature_dim": "band"}


def files(suffix, save, edges=(0, 500, 501, 501, N)):
    def make(folder):
        (folder := folder / "input").mkdir()
        for i, (start, stop) in enumerate(itertools.pairwise(edges)):
            save(slice(start, stop), folder / f"{8 + i}.{suffix}")
        return folder

    return make


def as_csv(rows, path):
    FRAME[rows].to_csv(path, index=False)


def as_netcdf(rows, path):
    xr.DataArray(ROWS[rows], dims=("row", "band"), name="v").to_netcdf(path)


PARQUET = files("parquet", lambda rows, path: FRAME[rows].to_parquet(path, index=False))
# Each input, its options and what it can keep.
SOURCES = {
    "array": (ROWS, {}, []),
    "uneven": (LAZY, {}, []),
    "unknown": (LAZY[da.ones(N, chunks=LAZY.chunks[:1]) > 0], {}, []),
    "pandas": (INDEXED, TABLE, ["id", "word"]),
    "index named label": (INDEXED.rename_axis("label"), TABLE, ["id"]),
    "arrow": (pa.table(FRAME), TABLE, ["word", "a"]),
    "polars": (pl.from_pandas(FRAME), TABLE, ["id"]),
    "lazy polars": (pl.from_pandas(FRAME).lazy(), TABLE, ["id", "word"]),
    "dask frame": (dd.from_pandas(INDEXED, npartitions=3), TABLE, ["id", "word"]),
    "cube": (CUBE, GRID, ["area"]),
    "lazy cube": (CUBE.chunk(y=(3, 20, 7), x=(39, 1)), GRID, ["area"]),
    "dataset": (
        xr.Dataset({"v": CUBE, "depth": CUBE.area.variable * 2}).chunk(y=17, x=21),
        GRID | {"variables": "v"},
        ["depth"],
    ),
    "parquet": (PARQUET, TABLE, ["id", "word"]),
    "indexed parquet": (
        files("parquet", lambda rows, path: INDEXED[rows].to_parquet(path, row_group_size=99)),
        TABLE,
        ["id"],
    ),
    "csv": (files("csv", as_csv, (0, 500, 501, N)), TABLE, ["id"]),
    "npy": (files("npy", lambda rows, path: np.save(path, ROWS[rows])), {}, []),
    "netcdf": (files("nc", as_netcdf, (0, 500, N)), GRID | {"variables": "v"}, []),
}


def opened(name, folder):
    X, options, keep = SOURCES[name]
    return X(folder) if callable(X) else X, options | {"random_state": 0}, keep


def read(path):
    if path.suffix != ".zarr":
        return pd.read_parquet(path)
    store = zarr.open(path, mode="r")
    return xr.DataArray(store[:]) if isinstance(store, zarr.Array) else xr.open_zarr(path).load()


def nearest(model):
    distances = np.linalg.norm(ROWS[:, None] - model.centers, axis=2)
    return np.where(np.isnan(ROWS[:, 0]), -1, distances.argmin(axis=1)), distances.min(axis=1)


@pytest.mark.parametrize(
    ("target", "full"),
    [("a.zarr", False), ("a.zarr", True), ("a.parquet", False), ("a", True)],
)
@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.filterwarnings("ignore:These results follow")
def test_a_fit_writes_what_predict_gives(tmp_path, name, target, full):
    X, options, keep = opened(name, tmp_path)
    keep = keep if full and (target == "a" or "feature_dim" in options) else []
    path, twin = tmp_path / target, tmp_path / f"twin-{target}"
    model = bimodal.fit(X, K, labels=Labels(path, keep=keep, distances=full), **options)
    write_labels(model.predict(X, keep=keep if full else None), twin)
    found, expected = read(path), read(twin)
    if isinstance(found, pd.DataFrame):
        assert pq.ParquetDataset(path).schema.names == pq.ParquetDataset(twin).schema.names
        pd.testing.assert_frame_equal(found, expected, check_dtype=False)
        assert {*keep, "label"} <= {*found}
    else:
        xr.testing.assert_allclose(found, expected, rtol=1e-12)
    labels, distances = nearest(model)
    values = found if isinstance(found, xr.DataArray) else found["label"]
    np.testing.assert_array_equal(np.ravel(values), labels.astype("i4"), strict=True)
    if full:
        np.testing.assert_allclose(np.ravel(found["distance"]), distances)
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("X", [CUBE, CUBE.chunk(y=(3, 20, 7), x=(39, 1))], ids=["held", "lazy"])
def test_a_map_is_a_geotiff_that_replaces_only_another(tmp_path, X):
    import rasterio

    bimodal.fit(X, 2, labels=(path := tmp_path / "map.tif"), **GRID)
    model = bimodal.fit(X, K, labels=Labels(path, distances=True, overwrite=True), **GRID)
    write_labels(model.predict(X, keep=[]), tmp_path / "twin.tiff")
    with rasterio.open(path) as found, rasterio.open(tmp_path / "twin.tiff") as twin:
        assert (found.descriptions, found.transform) == (("label", "distance"), twin.transform)
        np.testing.assert_allclose(found.read(), twin.read())
        np.testing.assert_array_equal(found.read(1, masked=True).filled(-1).flat, nearest(model)[0])
        profile = found.profile | {"driver": "GTiff"}
    rasterio.open(path, "w", **profile).close()
    with pytest.raises(FileExistsError, match="not replaced"):
        write_labels(model.predict(X), path, overwrite=True)


def test_only_kept_coordinates_become_columns(tmp_path):
    X = CUBE.assign_coords(day=3, other=CUBE.area.variable).chunk(y=7)
    bimodal.fit(X, K, labels=tmp_path / "a", keep=["day", "area"], **GRID)
    found = read(tmp_path / "a")
    assert list(found) == ["y", "x", "day", "area", "label"]
    np.testing.assert_array_equal(found.area, CUBE.area.values.ravel())
    bimodal.fit(X.stack(cell=("y", "x")).T, K, labels=tmp_path / "b", keep="area")
    np.testing.assert_array_equal(read(tmp_path / "b").area, found.area)


def test_pandas_reads_kept_lists_back(tmp_path):
    FRAME.assign(tags=[[1, 2]] * N).to_parquet(X := tmp_path / "rows.parquet")
    write_labels(bimodal.fit(X, K, **TABLE).predict(X, keep="tags"), tmp_path / "a")
    assert list(read(tmp_path / "a").tags[5]) == [1, 2]


def test_a_batch_of_many_chunks_is_put_back_on_its_grid(tmp_path):
    model = bimodal.fit(CUBE.chunk(y=3, x=3), K, labels=tmp_path / "a.zarr", **GRID)
    np.testing.assert_array_equal(read(tmp_path / "a.zarr").label.values.ravel(), nearest(model)[0])


def test_labels_that_go_by_position_warn_of_a_disputed_order(tmp_path):
    with pytest.warns(UserWarning, match="9.parquet before 10.parquet"):
        bimodal.fit(PARQUET(tmp_path), K, labels=tmp_path / "a.zarr", **TABLE)


@pytest.mark.parametrize(("name", "target"), [("parquet", "out"), ("many csv", "out.parquet")])
def test_rows_of_several_files_join_back_from_many_small_parts(tmp_path, monkeypatch, name, target):
    monkeypatch.setattr(recording, "_PART_ROWS", 1)
    # So many files that a batch joins the rows of several.
    X = (PARQUET if name == "parquet" else files("csv", as_csv, (*range(0, N, 9), N)))(tmp_path)
    bimodal.fit(X, K, labels=tmp_path / target, keep="id", **TABLE)
    found = pq.read_table(tmp_path / target)
    assert found.column_names == ["id", "label", "file", "row"]
    assert found["file"].type == pa.large_string()
    assert pl.read_parquet(tmp_path / target)["file"].to_list() == found["file"].to_pylist()
    for file, rows in found.to_pandas().groupby("file"):
        stored = (pd.read_csv if name == "many csv" else pd.read_parquet)(X / file)
        assert rows.id.astype("int64").tolist() == stored.id.tolist()
        assert rows.row.tolist() == list(range(len(stored)))


@pytest.mark.parametrize("target", ["a.zarr", "a.parquet", "a"])
def test_worker_processes_write(tmp_path, process_client, target):
    model = bimodal.fit(LAZY, K, labels=tmp_path / target, client=process_client)
    np.testing.assert_array_equal(np.ravel(read(tmp_path / target)), nearest(model)[0])


def test_a_folder_has_a_part_for_each_task_and_the_client_reads_none(
    tmp_path, process_client, monkeypatch
):
    monkeypatch.setattr(recording.Part, "load", None)  # in this process only
    X = dd.from_pandas(FRAME, npartitions=12)
    bimodal.fit(X, K, labels=tmp_path / "out", keep="id", client=process_client, **TABLE)
    parts = [pq.read_table(path)["id"].to_numpy() for path in sorted((tmp_path / "out").iterdir())]
    np.testing.assert_array_equal(parts, FRAME.id.to_numpy().reshape(12, -1))


def test_shuffled_rows_keep_their_ids(tmp_path, any_client):
    X = dd.from_pandas(FRAME, npartitions=4).shuffle("id", shuffle_method="disk")
    model = bimodal.fit(X, K, labels=tmp_path / "out", keep=["id"], client=any_client, **TABLE)
    found = read(tmp_path / "out").sort_index()
    assert found.to_dict("list") == {"id": FRAME.id.tolist(), "label": nearest(model)[0].tolist()}
    with pytest.raises(ValueError, match="shuffle"):
        bimodal.fit(X, K, labels=tmp_path / "out.zarr", **TABLE)


def test_shuffled_rows_without_ids_need_an_index_that_tells_them_apart(tmp_path):
    X = dd.from_pandas(FRAME, npartitions=4)
    model = bimodal.fit(X.shuffle("id"), K, labels=tmp_path / "a", **TABLE)
    np.testing.assert_array_equal(read(tmp_path / "a").sort_index().label, nearest(model)[0])
    with pytest.raises(ValueError, match="keep="):
        bimodal.fit(X.reset_index(drop=True).shuffle("id"), K, labels=tmp_path / "b", **TABLE)
    assert os.listdir(tmp_path) == ["a"]


def test_a_killed_worker_loses_no_label(tmp_path, start_client):
    def die_once(block):
        if len(list(tmp_path.glob(".out*/*"))) > 1:  # parts are being written
            with suppress(FileExistsError):
                (tmp_path / "died").mkdir()
                os._exit(1)
        return block

    X = da.from_array(ROWS, chunks=(200, 3)).map_blocks(die_once, meta=ROWS[:0])
    with start_client(n_workers=1, processes=True) as client:
        model = bimodal.fit(X, K, labels=tmp_path / "out", client=client)
    assert sorted(os.listdir(tmp_path)) == ["died", "out"]
    np.testing.assert_array_equal(read(tmp_path / "out").label, nearest(model)[0])


@pytest.mark.parametrize("keep", [None, "id"])
def test_the_estimator_writes_the_labels_of_its_best_run(tmp_path, keep):
    X = FRAME[[*"abc", "id"] if keep else list("abc")]
    options = {"algorithm": "lloyd", "n_init": 3, "random_state": 0}
    kmeans = bimodal.KMeans(9, labels=tmp_path / "a", keep=keep, **options).fit(X)
    assert kmeans.inertia_ == bimodal.KMeans(9, **options).fit(ROWS).inertia_
    np.testing.assert_array_equal(read(tmp_path / "a").label, kmeans.labels_)


@pytest.mark.parametrize(
    "options",
    [
        {"algorithm": "lloyd"},
        {"algorithm": "sosk"},
        {"algorithm": bimodal.BiModalClust(n_steps=3)},
        {"max_passes": 0.5},
        {"time_limit": 0.05},
        {"callback": lambda event: isinstance(event, bimodal.events.NewIncumbent)},
        {"init": ROWS[1 : K + 1]},
        {"sample_weight": np.arange(N) % 3},
    ],
    ids=lambda options: next(iter(options)),
)
def test_labels_are_those_of_the_returned_centres(tmp_path, options):
    model = bimodal.fit(LAZY, K, labels=tmp_path / "a.zarr", random_state=0, **options)
    np.testing.assert_array_equal(read(tmp_path / "a.zarr"), nearest(model)[0])


@pytest.mark.parametrize("k", [128, 129])
def test_the_last_cluster_fits_the_narrow_type(tmp_path, k):
    model = bimodal.fit(ROWS, k, labels=tmp_path / "a.zarr", effort=0.01, random_state=0)
    np.testing.assert_array_equal(read(tmp_path / "a.zarr"), nearest(model)[0])


def test_tasks_that_run_twice_at_once_write_each_row_once(tmp_path, monkeypatch):
    from bimodal.outputs import parquet

    def twice(function):
        def call(*args):
            (other := threading.Thread(target=function, args=args)).start()
            result = function(*args)
            other.join()
            return result

        return call

    monkeypatch.setattr(recording, "save_part", twice(recording.save_part))
    monkeypatch.setattr(parquet, "_write_task", twice(parquet._write_task))
    model = bimodal.fit(LAZY, K, labels=tmp_path / "out")
    np.testing.assert_array_equal(read(tmp_path / "out").label, nearest(model)[0])


@pytest.mark.parametrize("protocol", ["file", "memory"])
@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_a_failure_leaves_the_old_labels_even_if_a_task_runs_on(
    tmp_path, monkeypatch, protocol, error
):
    write_labels(np.arange(3), url := f"{protocol}://{tmp_path}/out")
    before, started = (fs := fsspec.filesystem(protocol)).find(str(tmp_path), withdirs=True), []

    def fail(self, recording, *_):
        started.append(recording)
        raise error

    monkeypatch.setattr(FileSink, "publish", fail)
    with pytest.raises(error):
        bimodal.fit(LAZY, K, labels=Labels(url, overwrite=True))
    late = started[0].record(0)
    late.add(bimodal.rows.block.Block(ROWS), np.zeros(N, "i4"), None)
    with pytest.raises(OSError, match="cannot be seen"):
        late.finish()
    assert fs.find(str(tmp_path), withdirs=True) == before


def test_a_resumed_fit_clears_up_after_the_killed_one(tmp_path, monkeypatch):
    options = {"labels": tmp_path / "a[1].zarr", "checkpoint": tmp_path / "fit"}

    def kill(*_):
        raise SystemExit

    with monkeypatch.context() as patch:
        patch.setattr("bimodal.storage.atomic._remove_folder", lambda *_: None)
        patch.setattr(FileSink, "publish", kill)
        with pytest.raises(SystemExit):
            bimodal.fit(LAZY, K, **options)
    assert len(os.listdir(tmp_path)) == 2
    (tmp_path / ".b.zarr.0123456789ab.partial").mkdir()  # another fit's
    model = bimodal.fit(LAZY, K, **options)
    np.testing.assert_array_equal(read(options["labels"]), nearest(model)[0])
    assert sorted(os.listdir(tmp_path)) == [".b.zarr.0123456789ab.partial", "a[1].zarr", "fit"]


def unreadable(*_):
    raise AssertionError("X was read")


NEVER = da.map_blocks(unreadable, chunks=((5, 5), (3,)), meta=np.empty((0, 0)))
NEVER_FRAME = dd.from_map(unreadable, [0], meta=FRAME.assign(label=1, distance=1)[:0])
NEVER_GRID = xr.DataArray(NEVER, {"label": ("row", range(10))}, ("row", "band"))


@pytest.mark.parametrize(
    ("X", "target", "options", "message"),
    [
        (NEVER, "a.csv", {}, "must end in"),
        (NEVER, "a.tif", {}, "no grid"),
        (NEVER, "taken.zarr", {}, "overwrite=True"),
        (NEVER, "a.parquet", {"keep": "id"}, "keep does not apply"),
        (NEVER, None, {"keep": "id"}, "needs labels="),
        (NEVER_FRAME, "a.parquet", {"keep": "label"}, "keep names 'label'"),
        (NEVER_FRAME, "a", {"keep": ["id", "distance"]}, "keep names 'distance'"),
        (NEVER_FRAME, "a", {"keep": "nope", **TABLE}, "nope"),
        (NEVER_FRAME, "a.zarr", {"keep": "id", **TABLE}, r"keep= names \('id'\).*Parquet"),
        (NEVER_GRID, "a.zarr", {}, "coordinate"),
    ],
)
def test_what_cannot_be_written_is_refused_before_any_read(tmp_path, X, target, options, message):
    write_labels(np.arange(3), tmp_path / "taken.zarr")
    with pytest.raises((ValueError, FileExistsError), match=message):
        bimodal.fit(X, 2, labels=target and tmp_path / target, **options)
    assert os.listdir(tmp_path) == ["taken.zarr"]


def test_keep_is_given_once_and_labels_are_no_classes(tmp_path):
    out = Labels(tmp_path / "a", keep="id")
    with pytest.raises(ValueError, match=r"keep=\['word'\] contradicts labels="):
        bimodal.fit(FRAME, K, labels=out, keep="word")
    with pytest.raises(TypeError, match="must be a path"):
        bimodal.fit(ROWS, K, labels=np.zeros(N))
    with pytest.raises(TypeError, match="fit"):
        bimodal.sweep(ROWS, [2, 3], labels=out)


def test_a_kept_column_is_no_feature_then_or_later(tmp_path):
    model = bimodal.fit(FRAME, K, labels=tmp_path / "a", keep=["id", "word"])
    assert model.feature_names == tuple("abc")
    for X in FRAME, FRAME[list("abc")]:
        np.testing.assert_array_equal(model.predict(X), nearest(model)[0])
    assert list(model.predict(FRAME, keep="word")) == ["word", "label", "distance"]
    assert list(model.predict(FRAME, keep="id", return_distances=False)) == ["id", "label"]


@pytest.mark.filterwarnings("ignore:These results follow")
@pytest.mark.parametrize("target", ["labels.zarr", "labels.parquet", "labels"])
def test_labels_inside_the_input_folder_are_never_read_as_rows(tmp_path, target):
    out = Labels((X := PARQUET(tmp_path)) / target, overwrite=True)
    for _ in range(2):
        model = bimodal.fit(X, K, labels=out, **TABLE)
        assert model.counts.sum() + model.n_skipped == len(read(out.path)) == N
    with pytest.raises(FileExistsError, match="not replaced"):
        bimodal.fit(X, K, labels=Labels(X, overwrite=True), **TABLE)


@pytest.mark.parametrize("target", ["a.zarr", "a"])
def test_workers_replace_labels_on_s3(s3_options, process_client, target):
    url = f"s3://bucket/fitted-{target}/{target}"
    write_labels(np.arange(3), url, storage_options=s3_options)
    out = Labels(url, overwrite=True, storage_options=s3_options)
    model = bimodal.fit(LAZY, K, labels=out, client=process_client)
    reader = zarr.open_array if target == "a.zarr" else pd.read_parquet
    found = reader(url, storage_options=s3_options)[:]
    np.testing.assert_array_equal(np.ravel(found), nearest(model)[0])
    assert (
        len(fsspec.filesystem("s3", **s3_options).ls(f"bucket/fitted-{target}", refresh=True)) == 1
    )
    assert "testing" not in repr(out)
