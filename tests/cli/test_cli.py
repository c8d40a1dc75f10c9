"""The command line."""

import inspect
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner
from planted import BLOBS, BLOBS_INERTIA, GROUPS, UNIFORM

import bimodal
from bimodal.cli import commands, main

FRAME = pd.DataFrame(np.array(BLOBS), columns=["x", "y"])
GRID = xr.Dataset(
    {name: (("lat", "lon"), FRAME[name].to_numpy().reshape(60, 100)) for name in "xy"}
)
WRITERS = {
    "rows.npy": lambda path: np.save(path, BLOBS),
    "rows.zarr": lambda path: zarr.create_array(path, data=np.array(BLOBS), chunks=(1000, 2)),
    "rows.parquet": FRAME.to_parquet,
    "rows.csv": lambda path: FRAME.to_csv(path, index=False),
    "rows.tsv.gz": lambda path: FRAME.to_csv(path, index=False, sep="\t", decimal=","),
    "grid.nc": GRID.to_netcdf,
    "grid.zarr": lambda path: GRID.to_zarr(path, consolidated=False),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("blobs.npy", BLOBS)
    bimodal.fit(BLOBS, 3, random_state=0).save("blobs.bimodal")


def run(line, status=0):
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def report(line):
    return json.loads(run(f"{line} --json").stdout)


def read_labels(path):
    if path.endswith(".parquet"):
        return pd.read_parquet(path)["label"].to_numpy()
    node = zarr.open(path, mode="r")
    return (node["label"] if isinstance(node, zarr.Group) else node)[:].ravel()


@pytest.mark.parametrize("data", WRITERS)
def test_each_kind_of_file_is_fitted_labelled_and_evaluated(data):
    WRITERS[data](data)
    fitted = report(f"fit {data} -k 3 -o model")
    assert fitted == report("show model")
    for found in (fitted, report(f"evaluate model {data}")):
        assert found["inertia"] == pytest.approx(BLOBS_INERTIA)
        assert found["counts"] == [3000, 2000, 1000]
    for labels in ("labels.zarr", "labels.parquet"):
        assert report(f"predict model {data} -o {labels}") == {"labels": labels}
        np.testing.assert_array_equal(read_labels(labels), GROUPS)


def test_every_option_of_fit_has_a_flag():
    flags = {flag.name for flag in commands.fit.params}
    assert inspect.signature(bimodal.fit).parameters.keys() - flags == {"X", "callback", "client"}


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--effort 0.1 --metric cosine", {"effort": 0.1, "metric": "cosine"}),
        ("--standardize --max-passes 0.5", {"standardize": True, "max_passes": 0.5}),
        ("--strategy competitive --n-lanes 3", {"strategy": "competitive", "n_lanes": 3}),
        ("--sample-weight w.npy", {"sample_weight": UNIFORM[:, 0]}),
        ("--algorithm lloyd --init c.npy", {"algorithm": "lloyd", "init": UNIFORM[:9]}),
        (
            "--algorithm bimodalclust --set n_steps=5 --set shaking=uniform",
            {"algorithm": bimodal.BiModalClust(n_steps=5, shaking="uniform")},
        ),
    ],
)
def test_flags_give_the_librarys_result(flags, options):
    for name, array in {"rows": UNIFORM, "w": UNIFORM[:, 0], "c": UNIFORM[:9]}.items():
        np.save(name, array)
    expected = bimodal.fit("rows.npy", 9, random_state=7, **options)
    assert report(f"fit rows.npy -k 9 --seed 7 {flags}")["centers"] == expected.centers.tolist()


def test_columns_weights_and_a_dialect_can_be_named():
    FRAME.assign(id="a", w=2).rename(columns={"x": "x, m"}).to_csv("t.csv", sep="|", index=False)
    found = report("fit t.csv -k 3 --columns y --columns 'x, m' --sample-weight w --delimiter '|'")
    assert found["feature_names"] == ["y", "x, m"]
    assert found["inertia"] == pytest.approx(2 * BLOBS_INERTIA)


def test_the_dialect_that_was_found_is_printed_beside_the_result():
    WRITERS["rows.tsv.gz"]("rows.tsv.gz")
    assert r"delimiter '\t', decimal mark ','" in run("fit rows.tsv.gz -k 3").stderr


def test_columns_without_a_header_are_chosen_by_number():
    FRAME.assign(z=1e6 * UNIFORM[:, 0]).to_csv("t.csv", header=False, index=False)
    found = report("fit t.csv -k 3 --no-header --columns 0,1")
    assert found["inertia"] == pytest.approx(BLOBS_INERTIA)


def test_several_files_are_one_source_and_a_model_can_be_the_start():
    np.save("a.npy", BLOBS[:100])
    np.save("b.npy", BLOBS[100:])
    found = report("fit a.npy b.npy -k 3 --init blobs.bimodal")
    assert found["counts"] == [3000, 2000, 1000]


def test_sweep_lists_each_k_and_saves_the_suggested_model():
    found = report("sweep blobs.npy -k 1-4,6 --seed 0 -o best")
    assert [row["k"] for row in found["table"]] == [1, 2, 3, 4, 6]
    assert found["table"][2]["inertia"] == pytest.approx(BLOBS_INERTIA)
    assert found["suggested_k"] == bimodal.load("best").k == 3
    assert found["reason"] in run("sweep blobs.npy -k 1-4,6 --seed 0").stdout


def test_a_running_cluster_does_the_work(process_client):
    def n_tasks():
        return process_client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)

    WRITERS["rows.zarr"]("rows.zarr")
    for line in ("fit rows.zarr -k 3 -o model", "predict model rows.zarr -o labels.zarr"):
        before = n_tasks()
        run(f"{line} --scheduler {process_client.scheduler.address}")
        assert n_tasks() > before
    np.testing.assert_array_equal(read_labels("labels.zarr"), GROUPS)


def test_show_prints_a_short_table_with_names_as_text():
    lines = run("show blobs.bimodal").stdout.splitlines()
    assert "(exact) over 6,000 rows" in lines[1]
    assert lines[4].split()[:2] == ["0", "3,000"]
    wide = pd.DataFrame(np.random.default_rng(0).random((99, 50))).add_prefix("\x1b[2J\n")
    bimodal.fit(wide, 40).save("wide")
    text = run("show wide").stdout
    assert len(text.splitlines()) == 36
    assert all(part in text for part in ("10 more clusters", "44 more features", r"'\x1b[2J\n0'"))


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("fit nothing.csv -k 3", 1, "no file or store"),
        ("fit blobs.npy -k 0", 1, "k must be at least 1"),
        ("fit blobs.npy -k 9000", 1, "6000 usable rows"),
        ("fit blobs.npy -k 3 --columns x", 1, "columns does not apply"),
        ("fit blobs.npy -k 3 -o no/model", 1, "not a folder"),
        ("fit blobs.npy -k 3 -o . --overwrite", 1, "is an input"),
        ("fit blobs.npy -k 3 --set p_max=2", 2, "needs an --algorithm"),
        ("fit blobs.npy -k 3 --algorithm lloyd --set p_max=2", 2, "no setting 'p_max'"),
        ("fit blobs.npy -k 3 --storage-option secret", 2, "NAME=VALUE"),
        ("sweep blobs.npy -k 9-2", 2, "not a list such as"),
        ("show blobs.npy", 1, "not a bimodal model"),
        ("show nothing", 1, "No such file"),
        ("predict blobs.bimodal blobs.npy -o labels.txt", 1, ".zarr or .parquet"),
    ],
)
def test_an_error_is_one_message_and_leaves_no_file(line, status, message):
    result = run(line, status)
    assert result.stdout == ""
    assert message in result.stderr.splitlines()[-1]
    assert status == 2 or len(result.stderr.splitlines()) == 1
    assert sorted(os.listdir()) == ["blobs.bimodal", "blobs.npy"]


def test_an_error_that_names_an_argument_also_names_its_flag():
    GRID[["x"]].expand_dims("time").to_netcdf("x.nc")
    assert run("fit x.nc -k 2", 1).stderr.endswith("use --feature-dim.\n")
    assert report("fit x.nc -k 2 --feature-dim ''")["counts"] == [4000, 2000]


def test_a_model_path_that_is_a_folder_is_refused_before_the_fit():
    os.mkdir("folder")
    assert "is a folder" in run("fit blobs.npy -k 9000 -o folder --overwrite", 1).stderr


def test_an_output_is_replaced_only_when_asked():
    assert "--overwrite" in run("fit blobs.npy -k 2 -o blobs.bimodal", 1).stderr
    assert bimodal.load("blobs.bimodal").k == 3
    run("fit blobs.npy -k 2 -o blobs.bimodal --init blobs.npy --overwrite", 1)
    assert bimodal.load("blobs.bimodal").k == 3
    run("fit blobs.npy -k 2 -o blobs.bimodal --overwrite")
    assert bimodal.load("blobs.bimodal").k == 2


@pytest.mark.parametrize("data", ["t/rows.parquet", "t", "'t/*.parquet'", "link.parquet"])
def test_an_output_never_replaces_its_input(data):
    os.mkdir("t")
    FRAME.to_parquet("t/rows.parquet")
    os.symlink("t/rows.parquet", "link.parquet")
    for line in (f"fit {data} -k 3", f"predict blobs.bimodal {data}"):
        assert "is an input" in run(f"{line} -o t/rows.parquet --overwrite", 1).stderr
    pd.testing.assert_frame_equal(pd.read_parquet("t/rows.parquet"), FRAME)


@pytest.mark.filterwarnings("default")
def test_a_warning_is_one_line_that_stays_out_of_the_json():
    np.save("same.npy", np.ones((9, 2)))
    result = run("fit same.npy -k 2 --json")
    assert json.loads(result.stdout)["counts"] == [9, 0]
    assert result.stderr.startswith("Warning: Only 1 distinct")
    assert len(result.stderr.splitlines()) == 1


def test_an_interrupt_saves_the_best_model_so_far_but_replaces_none(monkeypatch):
    def interrupt(event):
        if isinstance(event, bimodal.events.NewIncumbent):
            raise KeyboardInterrupt

    fit = bimodal.fit
    monkeypatch.setattr(bimodal, "fit", lambda *a, **k: fit(*a, **k, callback=interrupt))
    assert "best model so far" in run("fit blobs.npy -k 2 -o model", 130).stderr
    assert report("show model")["stopped"] == "interrupt"
    run("fit blobs.npy -k 2 -o blobs.bimodal --overwrite", 130)
    assert bimodal.load("blobs.bimodal").k == 3


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "bimodal", "fit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--scheduler" in done.stdout
    assert not {"numpy", "numba", "dask"} & set(done.stderr.split())


def test_labels_are_not_written_among_the_data():
    os.mkdir("parts")
    FRAME.to_parquet("parts/rows.parquet")
    assert "lies in one" in run("predict blobs.bimodal parts -o parts/labels.parquet", 1).stderr
    assert os.listdir("parts") == ["rows.parquet"]


@pytest.mark.parametrize("target", ["labels.parquet", "labels"])
@pytest.mark.parametrize(
    ("flags", "columns"),
    [
        ("--keep id", ["id", "label"]),
        ("--keep id --distances", ["id", "label", "distance"]),
        ("--columns x,y --distances", ["label", "distance"]),
    ],
)
def test_fit_and_predict_write_the_same_table(target, flags, columns):
    FRAME.assign(id=[f"{i:05}" for i in range(len(FRAME))]).to_csv("rows.csv", index=False)
    run(f"fit rows.csv -k 3 -o model --labels {target} {flags}")
    run(f"predict model rows.csv -o again-{target} {flags}")
    found = pd.read_parquet(target)
    assert list(found) == columns
    assert "id" not in found or found.id[7] == "00007"
    pd.testing.assert_frame_equal(found, pd.read_parquet(f"again-{target}"), check_dtype=False)
    np.testing.assert_array_equal(found.label, bimodal.load("model").predict(FRAME))


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("fit blobs.npy -k 3 --distances", 2, "need --labels"),
        ("fit blobs.npy -k 3 --labels old", 1, "--overwrite"),
        ("fit blobs.npy -k 3 --labels old -o old/model --overwrite", 1, "its own path"),
        ("fit blobs.npy -k 3 --labels new --checkpoint new", 1, "its own path"),
        ("fit . -k 3 --labels new", 1, "lies in one"),
        ("predict blobs.bimodal . -o new.tif", 1, "lies in one"),
        ("predict blobs.bimodal blobs.npy -o new.tif", 1, "no grid"),
    ],
)
def test_labels_are_refused_where_they_would_do_harm(line, status, message):
    bimodal.write_labels(GROUPS, "old")
    assert message in run(line, status).stderr
    assert sorted(os.listdir()) == ["blobs.bimodal", "blobs.npy", "old"]
