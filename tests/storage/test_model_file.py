"""Saved and pickled models."""

import dataclasses
import errno
import functools
import io
import json
import os
import pickle
import subprocess
import sys
import threading
import zipfile
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from planted import BLOBS, GROUPS

import bimodal
from bimodal.events import Finished, LegFinished


@pytest.fixture(scope="module")
def model():
    return bimodal.fit(BLOBS, 3, random_state=0, standardize=True)


@pytest.fixture
def path(model, tmp_path):
    model.save(saved := tmp_path / "blobs.bimodal")
    return saved


def assert_same(one, other):
    np.testing.assert_equal(dataclasses.asdict(one), dataclasses.asdict(other))


def rewrite(path, name, content):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    if isinstance(content, np.ndarray):
        np.save(buffer := io.BytesIO(), content)
        members[name] = buffer.getvalue()
    else:
        members[name] = json.dumps(json.loads(members[name]) | content)
    with zipfile.ZipFile(path, "w") as archive:
        for member, value in members.items():
            archive.writestr(member, value)


@pytest.mark.parametrize(
    ("scale", "options"),
    [
        (1, {}),
        (1e-200, {}),
        (1, {"metric": "cosine"}),
        (1, {"metric": "cosine", "standardize": True}),
        (1, {"max_passes": 0.5}),
    ],
    ids=str,
)
def test_a_loaded_model_is_the_saved_one(tmp_path, scale, options):
    rows = BLOBS * scale
    model = bimodal.fit(rows, 3, **options)
    model.save(tmp_path / "model")
    assert_same(loaded := bimodal.load(tmp_path / "model"), model)
    np.testing.assert_array_equal(loaded.predict(rows), model.predict(rows))
    assert os.listdir(tmp_path) == ["model"]


def test_history_and_feature_names_survive(model, path):
    history = (LegFinished(0.5, 0, 1, 2.5, 9, (3, 1), 0), Finished(1.0, 2.0, (4, 5), True))
    features = dataclasses.replace(model.features, names=('größe "x"', "温度\n"))
    dataclasses.replace(model, history=history, features=features).save(path)
    assert (bimodal.load(path).history, bimodal.load(path).features) == (history, features)


def test_a_file_of_format_version_1_still_loads():
    model = bimodal.load(Path(__file__).parents[1] / "models" / "version-1.bimodal")
    assert (model.k, model.standardize, model.counts.tolist()) == (3, True, [3000, 2000, 1000])
    np.testing.assert_array_equal(model.predict(BLOBS), GROUPS)
    assert model.evaluate(BLOBS).inertia == pytest.approx(model.inertia)


def test_numpy_alone_can_read_the_file(model, path):
    with np.load(path) as file:
        np.testing.assert_array_equal(file["centers"], model.centers)
        assert json.loads(file["model.json"])["version"] == 2


def test_a_damaged_file_gives_a_clear_error_and_never_a_wrong_model(model, path):
    whole = path.read_bytes()
    cuts = [whole[:end] for end in range(0, len(whole), 97)]
    flips = [
        whole[:at] + bytes([whole[at] ^ 16]) + whole[at + 1 :] for at in range(0, len(whole), 5)
    ]
    messages = []
    for content in cuts + flips:
        path.write_bytes(content)
        try:
            loaded = bimodal.load(path)
        except ValueError as error:
            messages.append(str(error))
        else:
            assert_same(loaded, model)  # the flip hit a date or a padding byte
    assert len(messages) > len(cuts) + len(flips) / 2
    assert all(message.startswith(f"{path} is damaged") for message in messages)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.json", {"version": 3}, "format version 3.*Upgrade"),
        ("model.json", {"format": "other"}, "its format is 'other'"),
        ("model.json", {"history": [{"event": "Callable"}]}, "damaged"),
        ("scale.npy", np.ones(1), r"scale has shape \(1,\), not \(2,\)"),
        ("positions.npy", np.full((3, 2), np.nan), "positions is not finite"),
        ("counts.npy", np.ones(3), "damaged"),
    ],
)
def test_contents_that_do_not_make_a_model_are_refused(path, name, content, message):
    rewrite(path, name, content)
    with pytest.raises(ValueError, match=message):
        bimodal.load(path)


def test_loading_runs_no_code(path, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    rewrite(path, "centers.npy", np.array([MakesFolder()]))
    (tmp_path / "pickled").write_bytes(pickle.dumps(MakesFolder()))
    for file in (path, tmp_path / "pickled"):
        with pytest.raises(ValueError, match="not a bimodal model"):
            bimodal.load(file)
    assert not (tmp_path / "ran").exists()


def test_a_failed_save_leaves_the_old_model_and_nothing_else(model, path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*blobs\.bimodal"):
        bimodal.fit(BLOBS, 2).save(path)
    assert_same(bimodal.load(path), model)
    assert os.listdir(path.parent) == [path.name]


def test_saving_through_a_link_keeps_the_link_and_the_files_permissions(path):
    path.chmod(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    bimodal.fit(BLOBS, 2).save(link)
    assert (link.is_symlink(), bimodal.load(path).k) == (True, 2)
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_missing_place_is_named(model, tmp_path):
    for call in (bimodal.load, model.save):
        with pytest.raises(FileNotFoundError, match="nowhere/model"):
            call(tmp_path / "nowhere" / "model")


def test_a_pickle_holds_no_rows_and_works_in_a_new_process(model):
    model.predict(BLOBS)
    assert not any(row.tobytes() in pickle.dumps(model) for row in BLOBS[::10])
    script = (
        "import pickle, sys\n"
        "model, rows = pickle.load(sys.stdin.buffer)\n"
        "pickle.dump((model.centers, model.predict(rows)), sys.stdout.buffer)"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script], input=pickle.dumps((model, BLOBS))
    )
    np.testing.assert_equal(pickle.loads(output), (model.centers, GROUPS))


def test_a_model_loads_from_a_web_server_that_serves_no_ranges(model, path):
    handler = functools.partial(SimpleHTTPRequestHandler, directory=path.parent)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            assert_same(bimodal.load(f"http://127.0.0.1:{server.server_port}/{path.name}"), model)
            with pytest.raises(FileNotFoundError):
                bimodal.load(f"http://127.0.0.1:{server.server_port}/nothing")
        finally:
            server.shutdown()


def test_only_a_plain_file_is_saved_over(model, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    for place in (pipe, tmp_path):
        with pytest.raises(FileExistsError, match="folder or a device"):
            model.save(place)
    assert pipe.is_fifo()


def test_the_longest_file_name_can_be_saved_to(model, tmp_path):
    model.save(path := tmp_path / ("é" * 127))
    assert_same(bimodal.load(path), model)
