"""Every data file under a path is read, or refused by name."""

import gzip
import os
import shutil
import uuid

import dask.array as da
import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pytest
from source_helpers import B, fit, rows_of

from bimodal import CSV, write_labels
from bimodal.sources import open_source

TOP, REST = (pd.DataFrame(rows, columns=["a", "b"]) for rows in (B[:40], B[40:100]))


def put(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content)
        elif ".csv" in name.lower() or name.endswith(".txt"):
            content.to_csv(path, index=False)
        else:
            content.to_parquet(path)
    return root


def assert_all_read(path, **options):
    rows = rows_of(path, **options)
    np.testing.assert_allclose(np.sort(rows, 0), np.sort(B[:100], 0), rtol=1e-14)


@pytest.fixture(params=["local", "remote"])
def url_of(request):
    """A folder's own path, or that of a copy on a file system that is not local."""
    memory, root = fsspec.filesystem("memory"), f"memory://{uuid.uuid4().hex}"

    def copied(folder):
        memory.put(f"{folder}/", root, recursive=True)
        return root

    yield str if request.param == "local" else copied
    if memory.exists(root):
        memory.rm(root, recursive=True)


@pytest.mark.parametrize(
    "name",
    [
        *("2.parquet.gzip", "2.snappy.parquet", "2.PARQUET", "000001_0", "2.bin", "_2.parquet"),
        *("_2", "_day=1/2.parquet", "deep/er/2.pq", "metadata/2.parquet", "notes.parquet"),
        "base_2020/2.parquet",
    ],
)
def test_untidy_names_are_read(tmp_path, url_of, name):
    assert_all_read(url_of(put(tmp_path, {"1.parquet": TOP, name: REST})))


def test_what_is_plainly_not_data_is_passed_over(tmp_path, url_of):
    notes = "README README.md LICENSE.txt _SUCCESS .1.csv.crc ._1.csv dataset_info.json plot.png"
    notes += " 1.csv:Zone.Identifier 1.csv.dvc slurm-1.out nohup.out run.log.1 job.o1234 README.rtf"
    copies = ["_temporary/0/1.csv", ".ipynb_checkpoints/1.csv", "__MACOSX/1.csv"]
    files = dict.fromkeys(notes.split(), "1,2\n3,4\n") | dict.fromkeys(copies, TOP)
    url = url_of(put(tmp_path, {"1.csv": TOP, "2.CSV.gz": REST, "done": "", **files}))
    for path in (url, f"{url}/", f"{url}/*", f"{url}/**", CSV(url)):
        assert_all_read(path)


@pytest.mark.parametrize(
    "name",
    [
        *("2.json", "2.xlsx", "2.orc", "xab", "2.txt", "2.csv", "2.csv.1", ".2.parquet"),
        *("1.parquet.bak", "2.parquet.tmp", "1.parquet~", "_old/1.parquet", "2.parquet.part"),
        "2.out",
    ],
)
def test_what_may_be_data_is_refused_by_name(tmp_path, name):
    put(tmp_path, {"1.parquet": TOP, name: REST if "parquet" in name else "1,2\n3,4\n"})
    with pytest.raises(ValueError, match=name.split("/")[0]):
        open_source(tmp_path)
    assert len(rows_of(tmp_path / "1*.parquet")) == len(TOP)


def test_text_of_any_suffix_is_read_when_asked_for(tmp_path):
    put(tmp_path, {"a/1.csv": TOP, "a/2.txt": REST, "b/1.log": TOP.to_csv(index=False)})
    assert_all_read(CSV(tmp_path / "a"))
    assert_all_read([tmp_path / "a/1.csv", tmp_path / "a/2.txt"])
    assert_all_read(CSV([tmp_path / "b/*.log", tmp_path / "a/2.txt"]))


def test_a_pattern_may_ask_for_what_looks_like_copies(tmp_path):
    put(tmp_path, {"1.parquet.bak": TOP, "2.parquet.bak": REST, "1.parquet": REST})
    assert_all_read(tmp_path / "*.bak")
    with pytest.raises(ValueError, match="copy"):
        open_source(put(tmp_path / "data.old", {"1.parquet": TOP, "1.parquet.bak": TOP}))


def test_the_folders_that_dask_writes(tmp_path):
    dd.from_pandas(pd.concat([TOP, REST]), 12).to_csv(tmp_path / "text", index=False)
    da.to_npy_stack(tmp_path / "stack", da.from_array(B[:100], (9, 1)))
    for path in ("text", "text/*", "text/*.part", "stack", "stack/*"):
        assert_all_read(tmp_path / path)
    da.to_npy_stack(tmp_path / "columns", da.from_array(B[:100], (9, 1)), axis=1)
    with pytest.raises(ValueError, match="not stacked along axis 0"):
        open_source(tmp_path / "columns")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_our_own_results_among_the_data_are_passed_over(tmp_path, url_of, suffix):
    parts = {
        f"{i}.{suffix}": part.set_axis(["0", "1"], axis=1) for i, part in enumerate([TOP, REST])
    }
    model = fit(put(tmp_path, parts), 2, checkpoint=tmp_path / "progress")
    model.save(tmp_path / "model")
    write_labels(model.predict(tmp_path), tmp_path / "labels.zarr")
    write_labels(model.predict(tmp_path), tmp_path / "labels.parquet")
    write_labels(model.transform(B), tmp_path / "distances.parquet")  # with the data's columns
    url = url_of(tmp_path)
    for path in (url, f"{url}/*"):
        assert_all_read(path)
    for path in (f"{url}/distances.parquet", f"{url}/dist*"):
        assert len(rows_of(path)) == len(B)


@pytest.mark.parametrize("packing", ["zip", "tar", "tar.gz", "tar.bz2", "tar.xz"])
def test_the_archives_that_pandas_writes(tmp_path, packing):
    assert_all_read(put(tmp_path, {f"a.csv.{packing}": pd.concat([TOP, REST])}))


def test_parquet_compressed_whole(tmp_path):
    (tmp_path / "a.parquet.gz").write_bytes(gzip.compress(TOP.to_parquet()))
    with pytest.raises(ValueError, match=r"a\.parquet\.gz .* Unpack"):
        open_source(tmp_path)


@pytest.mark.parametrize("pattern", ["", "*", "**/*.parquet", "**"])
def test_links_are_followed_and_each_file_is_read_once(tmp_path, pattern):
    put(tmp_path, {"data/1.parquet": TOP, "elsewhere/2.parquet": REST})
    for link, target in {
        "data/linked": "elsewhere",
        "data/again": "elsewhere",
        "data/latest.parquet": "data/1.parquet",
        "data/cycle": "data",
        "elsewhere/back": "data",
    }.items():
        os.symlink(tmp_path / target, tmp_path / link)
    assert_all_read(tmp_path / "data" / pattern)
    assert_all_read([tmp_path / "data/1.parquet", tmp_path / "data" / pattern])


def test_a_broken_link_is_refused(tmp_path):
    os.symlink(tmp_path / "unmounted", put(tmp_path, {"1.parquet": TOP}) / "more")
    with pytest.raises(OSError, match="more is listed, but is gone or a broken link"):
        open_source(tmp_path)


@pytest.mark.parametrize("packing", ["zip", "tar", "gztar"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_an_archive_is_read_as_a_folder(tmp_path, packing, suffix):
    files = {f"1.{suffix}": TOP, f"more/2.{suffix}": REST, "README": "x", "__MACOSX/._1.csv": "x"}
    archive = shutil.make_archive(tmp_path / "out/all", packing, put(tmp_path / "in", files))
    assert_all_read(archive)
    assert_all_read(tmp_path / "out")
    shutil.make_archive(tmp_path / "out/all", packing, put(tmp_path / "in", {"3.json": "{}"}))
    with pytest.raises(ValueError, match=r"3\.json"):
        open_source(archive)


@pytest.mark.parametrize(
    ("kind", "marker", "folder"),
    [
        ("Delta", "_delta_log/0.json", "day=1"),
        ("Iceberg", "metadata/00001-ab.metadata.json", "data"),
        ("Hudi", ".hoodie/hoodie.properties", "2020"),
        ("Paimon", "schema/schema-0", "bucket-0"),
        ("Hive ACID", "_orc_acid_version", "delta_0000002_0000002_0000"),
    ],
)
def test_a_table_with_deleted_rows_is_refused_however_named(tmp_path, url_of, kind, marker, folder):
    names = [f"lake/table/{folder}/{i}.parquet" for i in (1, 2)]
    url = url_of(put(tmp_path, {names[0]: TOP, names[1]: REST, f"lake/table/{marker}": "{}"}))
    table = f"{url}/lake/table"
    for path in (
        *(table, f"{table}/", f"{url}/lake", f"{table}/{folder}", [f"{table}/{folder}/"]),
        *(f"{table}/*", f"{table}/*/*.parquet", f"{table}/{folder}/1*", f"{url}/**/*.parquet"),
        shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "lake"),
    ):
        with pytest.raises(ValueError, match=f"{kind} table"):
            open_source(path)
    assert_all_read([f"{url}/{name}" for name in names])


def test_files_that_databricks_overwrote(tmp_path):
    log = '{"added": ["part-0-tid-2.parquet"], "removed": ["part-0-tid-1.parquet"]}'
    put(tmp_path, {"part-0-tid-1.parquet": TOP, "part-0-tid-2.parquet": REST, "_committed_2": log})
    with pytest.raises(ValueError, match="Databricks"):
        open_source(tmp_path)
    (tmp_path / "part-0-tid-1.parquet").unlink()
    assert len(rows_of(tmp_path)) == len(REST)


def test_an_object_store_is_listed_afresh(s3_options):
    ours = fsspec.filesystem("s3", **s3_options)
    writer = fsspec.filesystem("s3", skip_instance_cache=True, **s3_options)
    writer.call_s3("create_bucket", Bucket="listed")
    writer.pipe("listed/parts/1.parquet", TOP.to_parquet())
    for path in ("s3://listed/parts", "s3://listed/parts/", "s3://listed/parts/*.parquet"):
        ours.ls("listed/parts", refresh=True)
        writer.pipe("listed/parts/2.parquet", REST.to_parquet())
        assert_all_read(path, storage_options=s3_options)
        (batch, *_) = open_source(path, storage_options=s3_options).batches
        ours.ls("listed/parts", refresh=True)
        writer.pipe("listed/parts/1.parquet", (-TOP).to_parquet())
        with pytest.raises(OSError, match=r"1\.parquet has changed"):
            list(batch.read())
        writer.pipe("listed/parts/1.parquet", TOP.to_parquet())
        writer.rm("listed/parts/2.parquet")
    writer.pipe("listed/_delta_log/0.json", b"{}")
    with pytest.raises(ValueError, match="Delta"):
        open_source("s3://listed/parts", storage_options=s3_options)
