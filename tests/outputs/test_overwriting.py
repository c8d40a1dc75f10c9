"""An overwrite deletes only earlier labels, and leaves the old or the new whatever fails."""

import itertools
import os
import uuid
from contextlib import suppress

import dask.array as da
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner
from fsspec.implementations.memory import MemoryFileSystem

import bimodal
from bimodal import write_labels
from bimodal.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

OLD, NEW = np.random.default_rng(0).integers(-1, 9, (2, 12), dtype="i4")


def as_map(labels):
    coords = {"y": labels[:3] + 0.5, "band": labels[0]}
    return xr.DataArray(labels.reshape(3, 4), coords, ("y", "x"), name="label")


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def zarr_data(path, **options):
    zarr.create_array(path, data=np.ones((4, 3)), **options)


def labels_and_then(change, labels=OLD):
    def make(path):
        write_labels(labels, path)
        change(path)

    return make


def table_from_labels(path):
    write_labels(OLD / 2, path)
    pq.write_table(pq.read_table(path).append_column("x", pa.array(NEW)), path)


def link_to_data(path):
    zarr_data(path.with_name("data"))
    path.symlink_to("data")


def folder_with(name):
    def make(path):
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame({"label": OLD}).to_parquet(path / name)

    return make


NOT_LABELS = {
    "array.zarr": zarr_data,
    "gaps.zarr": lambda path: zarr_data(path, fill_value=np.nan),
    "format 2.zarr": lambda path: zarr_data(path, zarr_format=2),
    "classes.zarr": lambda path: zarr.create_array(path, data=OLD),
    "truth.zarr": lambda path: zarr.create_array(path, data=OLD, fill_value=-1),
    "truth map.zarr": lambda path: as_map(OLD).to_zarr(
        path, encoding={"label": {"fill_value": -1}}
    ),
    "truth.parquet": lambda path: pd.DataFrame({"label": OLD}, index=NEW).to_parquet(path),
    "dataset.zarr": lambda path: xr.Dataset({"label": ("row", OLD), "x": ("row", NEW)}).to_zarr(
        path, encoding={"label": {"fill_value": -1}}
    ),
    "notes.zarr": labels_and_then(folder_with("notes.txt")),
    "hidden notes.zarr": labels_and_then(folder_with("c/.notes")),
    "added array.zarr": labels_and_then(lambda path: zarr_data(path / "x"), as_map(OLD)),
    "added variable.zarr": labels_and_then(
        lambda path: xr.open_zarr(path).assign(z=1)[["z"]].to_zarr(path, mode="a"), as_map(OLD)
    ),
    "link.zarr": link_to_data,
    "text.zarr": lambda path: path.write_text("years of work"),
    "text.parquet": lambda path: path.write_text("years of work"),
    "table.parquet": lambda path: pd.DataFrame({"x": NEW, "label": OLD}).to_parquet(path),
    "matrix.parquet": lambda path: pd.DataFrame(np.eye(2), columns=["0", "1"]).to_parquet(path),
    "derived.parquet": table_from_labels,
    "parts.parquet": folder_with("part.0.parquet"),
    "log.parquet": folder_with("_log/0.json"),
}


@pytest.mark.parametrize("name", NOT_LABELS)
def test_only_labels_are_replaced(tmp_path, name):
    NOT_LABELS[name](tmp_path / name)
    before = contents(tmp_path)
    as_remote = {"path": str(tmp_path), "target_protocol": "file"}
    for url, options in (tmp_path / name, None), (f"dir://{name}", as_remote):
        with pytest.raises(FileExistsError, match="is not replaced"):
            write_labels(NEW, url, overwrite=True, storage_options=options)
    assert contents(tmp_path) == before


RESULTS = [
    OLD.astype("i8"),
    np.ones((12, 3)),
    as_map(OLD),
    as_map(OLD).rename("distance") / 2,
    pd.DataFrame(np.ones((3, 2)), list("abc")),
    NEW,
]


@pytest.mark.parametrize("suffix", ["zarr", "parquet"])
@pytest.mark.parametrize("protocol", ["file", "memory", "simplecache::memory"])
def test_every_kind_of_result_replaces_another_and_leaves_nothing_of_it(tmp_path, protocol, suffix):
    url = f"{protocol}://{tmp_path}/labels.{suffix}"
    for result in RESULTS:
        write_labels(result, url, overwrite=True)
    url = url.removeprefix("simplecache::")
    assert read(url) == NEW.tolist()
    assert len(fsspec.url_to_fs(url)[0].find(str(tmp_path))) == 1 + (suffix == "zarr")


@pytest.mark.parametrize("name", ["labels[1].zarr", "labels[1].parquet"])
def test_replacing_keeps_the_mode_and_what_a_link_led_to(tmp_path, name):
    write_labels(NEW, path := tmp_path / name)
    path.chmod(0o710)
    write_labels(OLD, path, overwrite=True)
    assert path.stat().st_mode & 0o777 == 0o710
    (link := tmp_path / f"latest{path.suffix}").symlink_to(path)
    write_labels(NEW, link, overwrite=True)
    assert (read(path), read(link)) == (OLD.tolist(), NEW.tolist())
    assert set(tmp_path.iterdir()) == {path, link}


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
@pytest.mark.parametrize("failing", [{0}, {1}, {1, 2}])
def test_a_failed_rename_never_deletes_the_old_store(tmp_path, monkeypatch, error, failing):
    write_labels(OLD, path := tmp_path / "labels.zarr")
    calls, rename = itertools.count(), os.rename

    def flaky(source, target):
        if os.path.isdir(source) and next(calls) in failing:
            raise error
        rename(source, target)

    monkeypatch.setattr(os, "rename", flaky)
    monkeypatch.setattr(os, "replace", flaky)
    with pytest.raises(error) as raised:
        write_labels(NEW, path, overwrite=True)
    (kept,) = tmp_path.iterdir()
    assert zarr.open_array(kept)[:].tolist() == OLD.tolist()
    assert kept == path or str(kept) in raised.value.__notes__[0]


def read(url, options=None):
    """The labels, after checking that a map's coordinates are those written with them."""
    if str(url).endswith(".parquet"):
        fs, path = fsspec.url_to_fs(str(url), **options or {})
        return pq.read_table(pa.BufferReader(fs.cat_file(path)))["label"].to_pylist()
    store = zarr.open(str(url), mode="r", storage_options=options)
    if isinstance(store, zarr.Array):
        return store[:].tolist()
    found = xr.open_zarr(str(url), storage_options=options, chunks=None).label.load()
    xr.testing.assert_identical(found, as_map(found.values.ravel()))
    return found.values.ravel().tolist()


class Faults:
    """Fails the requests from the one numbered `first`: that one alone, or all if `lasting`."""

    def __init__(self):
        self.arm(np.inf)

    def arm(self, first, lasting=False):
        self._count, self._first, self._lasting = itertools.count(), first, lasting
        self.struck = False

    def request(self):
        number = next(self._count)
        if number == self._first or (self._lasting and number > self._first):
            self.struck = True
            raise OSError("the connection dropped")

    def each_in_turn(self, call, lasting):
        for step in itertools.count():
            self.arm(step, lasting)
            with suppress(OSError):
                call()
            struck = self.struck
            self.arm(np.inf)
            yield
            if not struck:
                return


@pytest.mark.parametrize("lasting", [False, True])
@pytest.mark.parametrize("suffix", ["zarr", "parquet"])
def test_s3_has_the_old_labels_or_the_new_whichever_write_fails(
    s3_options, monkeypatch, suffix, lasting
):
    from s3fs import S3FileSystem

    faults, call_s3 = Faults(), S3FileSystem._call_s3

    async def flaky(self, method, *args, **options):
        if not method.startswith(("get", "head", "list")):
            faults.request()
        return await call_s3(self, method, *args, **options)

    def write(labels):
        write_labels(labels, url, overwrite=True, storage_options=s3_options)

    monkeypatch.setattr(S3FileSystem, "_call_s3", flaky)
    url = f"s3://bucket/{uuid.uuid4()}/labels.{suffix}"
    write(OLD)
    for _ in faults.each_in_turn(lambda: write(NEW), lasting):
        found = read(url, s3_options)
        assert found in (OLD.tolist(), NEW.tolist())
        if found == NEW.tolist():
            write(OLD)
    assert found == NEW.tolist()


def test_workers_write_a_map_to_s3(s3_options, process_client):
    with process_client.as_current():
        write_labels(as_map(NEW).chunk(2), "s3://bucket/map.zarr", storage_options=s3_options)
    assert read("s3://bucket/map.zarr", s3_options) == NEW.tolist()


@pytest.fixture
def faults(monkeypatch):
    """Makes each request to `memory://` for anything but a hidden folder one that can fail."""
    faults = Faults()

    def make_flaky(name, position=0):
        method = getattr(MemoryFileSystem, name)

        def flaky(self, *args, **options):
            if ".partial" not in args[position]:
                faults.request()
            return method(self, *args, **options)

        monkeypatch.setattr(MemoryFileSystem, name, flaky)

    for name in ("info", "ls", "cat_file", "rm_file"):
        make_flaky(name)
    make_flaky("cp_file", 1)
    return faults


@pytest.mark.parametrize("lasting", [False, True])
def test_a_map_keeps_its_own_coordinates_whichever_request_fails(tmp_path, faults, lasting):
    write_labels(as_map(OLD), url := f"memory://{tmp_path}/map.zarr")
    for _ in faults.each_in_turn(lambda: write_labels(as_map(NEW), url, True), lasting):
        if (found := read(url)) != OLD.tolist():
            assert found == NEW.tolist()
            write_labels(as_map(OLD), url, overwrite=True)


def test_a_failed_request_is_never_taken_for_an_empty_place(tmp_path, faults):
    zarr_data(url := f"memory://{tmp_path}/data.zarr")
    for _ in faults.each_in_turn(lambda: write_labels(NEW, url, overwrite=True), lasting=False):
        assert read(url) == np.ones((4, 3)).tolist()


@pytest.fixture
def torn_writes(monkeypatch):
    """Makes `memory://` a store that can neither copy nor rename, and whose writes can tear."""
    faults, pipe_file = Faults(), MemoryFileSystem.pipe_file

    def tear(self, path, content, **options):
        if ".partial" not in path:
            pipe_file(self, path, content[:5])
            faults.request()
        pipe_file(self, path, content, **options)

    monkeypatch.setattr(MemoryFileSystem, "cp_file", fsspec.AbstractFileSystem.cp_file)
    monkeypatch.setattr(MemoryFileSystem, "pipe_file", tear)
    return faults


@pytest.mark.parametrize("suffix", ["zarr", "parquet"])
def test_a_store_without_copy_or_rename_undoes_a_torn_write(tmp_path, torn_writes, suffix):
    write_labels(OLD, url := f"memory://{tmp_path}/labels.{suffix}")
    outcomes = [
        read(url) for _ in torn_writes.each_in_turn(lambda: write_labels(NEW, url, True), False)
    ]
    assert outcomes == [OLD.tolist()] * (len(outcomes) - 1) + [NEW.tolist()]
    assert len(fsspec.filesystem("memory").ls(str(tmp_path))) == 1


def test_a_torn_write_that_cannot_be_undone_names_the_whole_copy(tmp_path, torn_writes):
    bimodal.fit(OLD[:, None], 2).save(url := f"memory://{tmp_path}/model")
    torn_writes.arm(0, lasting=True)
    with pytest.raises(OSError, match="new contents are whole at") as raised:
        bimodal.fit(OLD[:, None], 3).save(url)
    (copy,) = fsspec.filesystem("memory").glob(f"{tmp_path}/.*/new")
    assert copy in str(raised.value)
    assert bimodal.load(f"memory://{copy}").k == 3


@pytest.mark.parametrize("command", ["fit rows.npy -k 2", "sweep rows.npy -k 2-3"])
@pytest.mark.parametrize("protocol", ["file", "memory"])
def test_the_command_line_replaces_only_a_model(tmp_path, monkeypatch, command, protocol):
    def run(name, more=""):
        line = f"{command} -o {protocol}://{tmp_path}/{name} --overwrite {more}"
        return CliRunner().invoke(main, line)

    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", np.arange(9.0)[:, None] ** 2)
    np.savez("arrays.npz", centers=OLD)
    fs = fsspec.filesystem(protocol)
    for name in ("rows.npy", "arrays.npz"):
        fs.pipe_file(f"{tmp_path}/{name}", content := (tmp_path / name).read_bytes())
        assert "is not a bimodal model, so it is not replaced" in run(name).stderr
        assert fs.cat_file(f"{tmp_path}/{name}") == content
    bimodal.fit(OLD[:, None], 4).save(url := f"{protocol}://{tmp_path}/model")
    assert run("model").exit_code == 0
    assert bimodal.load(url).k < 4


def test_the_command_line_never_saves_the_model_over_the_checkpoint(tmp_path):
    line = f"fit rows.npy -k 2 -o {tmp_path}/fit --checkpoint {tmp_path}/fit"
    assert "is the checkpoint" in CliRunner().invoke(main, line).stderr


def parts_of(labels):
    return da.from_array(labels, chunks=5)


@pytest.mark.parametrize("protocol", ["file", "memory"])
def test_a_folder_is_replaced_only_if_all_its_files_are_labels(tmp_path, protocol):
    fs, folder = fsspec.filesystem(protocol), f"{tmp_path}/run.1"
    fs.makedirs(folder)
    write_labels(parts_of(OLD), url := f"{protocol}://{folder}/")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write_labels(NEW, url)
    write_labels(NEW, url, overwrite=True)
    (part,) = fs.ls(folder, detail=False)
    assert read(f"{protocol}://{part}") == NEW.tolist()
    with fs.open(f"{folder}/part-00007.parquet", "wb") as stream:
        pq.write_table(pa.table({"label": OLD}), stream)
    with pytest.raises(FileExistsError, match=r"such as part-00007\.parquet"):
        write_labels(NEW, url, overwrite=True)
    assert len(fs.ls(folder)) == 2


def test_a_remote_folder_keeps_its_old_parts_until_all_new_ones_are_there(tmp_path, faults):
    write_labels(parts_of(OLD), url := f"memory://{tmp_path}/out")
    for _ in faults.each_in_turn(lambda: write_labels(parts_of(NEW), url, True), lasting=False):
        found = pd.read_parquet(url).label.tolist()
        assert found in (OLD.tolist(), NEW.tolist())
        write_labels(parts_of(OLD), url, overwrite=True)
    assert found == NEW.tolist()
