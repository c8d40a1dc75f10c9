import errno
import functools
import hashlib
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import stored_fits
from counting import READS, bits, events_of, inertia_of, uniform_blocks, uniform_rows
from stored_fits import Crash

import bimodal
from bimodal.events import BlocksRead, LegFinished, NewIncumbent, Planned
from bimodal.fitting.checkpoints import checkpoint
from bimodal.fitting.checkpoints.records import stored_records
from bimodal.storage import checkpoint_file, checkpoint_v1


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.checkpoint"


def fit(X, k=10, **options):
    return bimodal.fit(X, k, **{"random_state": 0, "client": False} | options)


def crash_at(number):
    def callback(event):
        nonlocal number
        number -= 1
        if number < 0:
            raise Crash

    return callback


@pytest.fixture
def _save_always(monkeypatch):
    monkeypatch.setattr(checkpoint, "_LEAST_INTERVAL", 0)
    monkeypatch.setattr(checkpoint, "_MOST_SHARE", np.inf)


@pytest.mark.usefixtures("_save_always")
def test_a_fit_broken_at_any_event_resumes_to_the_same_bits(path):
    X, events = uniform_blocks(20, 1000), []
    expected = fit(X, effort=0.5, strategy="collective", callback=events.append)
    for number in range(0, len(events), 4):
        with pytest.raises(Crash):
            fit(X, effort=0.5, strategy="collective", checkpoint=path, callback=crash_at(number))
        assert bits(fit(X, effort=0.5, strategy="collective", checkpoint=path)) == bits(expected)
        path.unlink()


@pytest.mark.usefixtures("_save_always")
@pytest.mark.parametrize("shared", [False, True])
def test_a_read_resumes_where_it_was_on_threads_or_a_cluster(path, client, shared):
    X = uniform_blocks(40, 500)
    X = X - X.mean(0) if shared else X
    for first, second in ((client, False), (False, client)):
        with pytest.raises(Crash):
            fit(X, client=first, checkpoint=path, callback=crash_at(30))
        READS.clear()
        resumed = fit(X, client=second, checkpoint=path)
        assert sum(READS.values()) <= 40 + 15 + 40 * shared
        assert bits(resumed) == bits(fit(X))
        path.unlink()


def test_finished_legs_are_not_run_again(path):
    first = fit(uniform_blocks(), checkpoint=path)
    again = fit(uniform_blocks(), checkpoint=path)
    assert bits(again) == bits(first)
    assert not events_of(again, LegFinished)
    assert list(READS.values()) == [1] * 20


KILLED_FIT = """
import os, signal, sys
import bimodal
from bimodal.fitting.checkpoints import checkpoint
from counting import uniform_blocks

checkpoint._LEAST_INTERVAL, checkpoint._MOST_SHARE = 0, float("inf")
saves, fsync = iter(range(int(sys.argv[2]))), os.fsync

def die_while_saving(file):
    if next(saves, None) is None:
        os.ftruncate(file, 100)
        os.kill(os.getpid(), signal.SIGKILL)
    fsync(file)

os.fsync = die_while_saving
bimodal.fit(uniform_blocks(15), 10, checkpoint=sys.argv[1])
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_kill_9_in_the_middle_of_a_save_loses_neither_progress_nor_the_seed(path):
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    process = subprocess.run([sys.executable, "-c", KILLED_FIT, str(path), "4"], env=env)
    assert process.returncode == -signal.SIGKILL
    resumed = fit(uniform_blocks(15), checkpoint=path, random_state=None)
    assert 1 in READS.values()
    assert bits(resumed) == bits(fit(uniform_blocks(15), random_state=resumed.random_state))
    assert [file.name for file in path.parent.iterdir()] == [path.name]


SMALL = da.from_array(uniform_rows(4, 100), (100, 2))


@pytest.mark.parametrize(
    ("X", "options", "difference"),
    [
        (SMALL, {"k": 4}, "k was 10 and is now 4"),
        (SMALL, {"effort": 2}, "effort was 1.0 and is now 2.0"),
        (SMALL, {"random_state": 1}, "random_state was 0 and is now 1"),
        (SMALL, {"metric": "cosine"}, "metric was 'euclidean' and is now 'cosine'"),
        (SMALL, {"init": uniform_rows(1, 10)}, "init was None"),
        (SMALL, {"sample_weight": np.ones(400)}, "sample_weight was None"),
        (SMALL[:300], {}, r"shape was \(400, 2\) and is now \(300, 2\)"),
        (SMALL.astype("f4"), {}, "dtype was"),
        (SMALL.rechunk((200, 2)), {}, "chunks was"),
    ],
)
def test_another_fit_is_refused_with_the_difference_named(path, X, options, difference):
    fit(SMALL, checkpoint=path)
    saved = path.read_bytes()
    with pytest.raises(ValueError, match=difference):
        fit(X, checkpoint=path, **options)
    assert path.read_bytes() == saved


@pytest.mark.parametrize("n_rows", [100, 15_000], ids=["the coreset is the data", "a coreset"])
@pytest.mark.parametrize("change", ["one value", "one weight"])
def test_changed_contents_are_caught(path, n_rows, change):
    rows, weights = uniform_rows(20, n_rows), np.ones(20 * n_rows)
    fit(rows, sample_weight=weights, checkpoint=path)
    (rows if change == "one value" else weights)[1234] += 1e-9
    with pytest.raises(ValueError, match="contents of the data have changed"):
        fit(rows, sample_weight=weights, checkpoint=path)


def test_rows_from_a_checkpoint_are_never_called_exact_unchecked(path):
    fit(SMALL, checkpoint=path)
    stopped = fit(SMALL + 1, checkpoint=path, callback=lambda e: isinstance(e, BlocksRead))
    assert not stopped.exact


@pytest.mark.parametrize("damage", ["cut", "flipped", "empty", "another file"])
def test_a_damaged_checkpoint_is_refused_and_left_alone(path, damage):
    fit(SMALL, checkpoint=path)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= damage == "flipped"
    data = {"cut": data[:-1], "empty": b"", "another file": b"a,b\n1,2\n"}.get(damage, data)
    path.write_bytes(data)
    with pytest.raises(ValueError, match="damaged, or is not a checkpoint"):
        fit(SMALL, checkpoint=path)
    assert path.read_bytes() == data


def test_a_checkpoint_holds_only_data(path):
    body = pickle.dumps({"identity": pickle.dumps(print)})
    path.write_bytes(checkpoint_v1.MAGIC + hashlib.sha256(body).digest() + body)
    with pytest.raises(ValueError, match="print has no place"):
        fit(SMALL, checkpoint=path)


def test_a_read_saved_in_other_batches_is_made_again(path, monkeypatch):
    fit(uniform_blocks(20, 100), checkpoint=path)
    monkeypatch.setattr("bimodal.sources.graphs.batches._MIN_BATCHES", 4)
    model = fit(uniform_blocks(20, 100), checkpoint=path)
    assert list(READS.values()) == [1] * 20
    assert model.exact
    assert model.inertia == pytest.approx(inertia_of(model, uniform_rows(20, 100)), rel=1e-9)


# Made by this fit, broken at its second `LegFinished`. It is never to be made again.
STORED = Path(__file__).parents[1] / "models" / "version-1.checkpoint"
GRID = np.stack(np.divmod(np.arange(400.0), 20), axis=1) ** 2


def fit_grid(path, **options):
    X = da.from_array(GRID, (100, 2))
    return fit(X, 5, sample_weight=1 + GRID[:, 0], standardize=True, checkpoint=path, **options)


def test_the_records_of_a_stored_checkpoint_keep_their_meaning():
    stored = checkpoint.Checkpoint(STORED)
    (read,) = (stored.get(name) for name in stored._entries if name.startswith("read 0"))
    (coreset,) = (checksummed.value for checksummed in read.values())
    assert (coreset.census.n_usable, coreset.census.n_kept, coreset.census.complete) == (
        400,
        400,
        True,
    )
    assert coreset.census.weight == (1 + GRID[:, 0]).sum()
    np.testing.assert_array_equal(np.concatenate([part.rows for part in coreset.blocks]), GRID)
    n_rounds, lanes = stored.get("lanes 0")
    assert n_rounds == 1
    assert [lane.found.centers.shape for lane in lanes] == [(5, 2)] * len(lanes)
    assert 0 < lanes[0].found.inertia <= lanes[-1].found.inertia


def test_a_stored_checkpoint_resumes(path):
    shutil.copy(STORED, path)
    resumed, unbroken = fit_grid(path), fit_grid(None)
    assert len(events_of(resumed, LegFinished)) < len(events_of(unbroken, LegFinished))
    assert resumed.exact
    assert resumed.inertia == pytest.approx(unbroken.inertia, rel=0.02)


@functools.cache
def unbroken_fit(name):
    return stored_fits.fit(name, None)


@pytest.mark.parametrize("phase", stored_fits.PHASES)
@pytest.mark.parametrize("name", stored_fits.FITS)
@pytest.mark.parametrize("version", ["1", "2"])
def test_stored_checkpoints_skip_their_saved_work(path, version, name, phase):
    shutil.copy(STORED.parent / "checkpoints" / version / f"{name}-{phase}.checkpoint", path)
    first_reads = []

    def count_reads(event):
        if isinstance(event, Planned):
            first_reads.append(stored_fits.READS.total())

    model, unbroken = stored_fits.fit(name, path, count_reads), unbroken_fit(name)
    assert first_reads[0] <= (stored_fits.N_BLOCKS - 3 if phase == "read" else 0)
    if phase != "read" and name in ("sosk", "lloyd"):
        assert "search" not in [getattr(event, "phase", None) for event in model.history]
        assert phase == "search" or len(events_of(model, NewIncumbent)) <= 2
    elif phase != "read":
        assert len(events_of(model, LegFinished)) < len(events_of(unbroken, LegFinished))

    rows = stored_fits.rows_of(name).astype("f8")
    weights = stored_fits.FITS[name][2].get("sample_weight", np.ones(len(rows)))
    variances = np.cov(rows.T, aweights=weights, ddof=0).diagonal() if model.standardize else 1
    distances = ((rows[:, None] - model.centers) ** 2 / variances).sum(axis=2).min(axis=1)
    assert model.exact
    assert model.inertia == pytest.approx(weights @ distances, rel=1e-5)
    assert model.inertia <= 1.05 * unbroken.inertia


def test_a_version_1_checkpoint_stays_whole_as_version_2(path):
    shutil.copy(STORED, path)
    first = fit_grid(path)
    with np.load(path) as file:
        assert json.loads(file["checkpoint.json"])["version"] == 2
    again = fit_grid(path)
    assert bits(again) == bits(first)
    assert not events_of(again, LegFinished)


def test_the_table_names_every_field_of_every_stored_record():
    for kind, fields in stored_records().values():
        assert sorted(fields.values()) == sorted(kind.__match_args__)


def test_renaming_a_record_and_its_fields_changes_nothing_stored(path, monkeypatch):
    kind, fields = stored_records()["metric"]
    Renamed = namedtuple("Renamed", "scaled angular gaps emphasis")
    name = checkpoint.Checkpoint(path).name_next_read([], None, 8, (kind(cosine=True),))
    checkpoint.Checkpoint(path).put("metric", lambda: kind(cosine=True))
    renamed = Renamed, dict(zip(fields, ["angular", "scaled", "gaps", "emphasis"], strict=True))
    monkeypatch.setitem(stored_records(), "metric", renamed)
    found = checkpoint.Checkpoint(path).get("metric")
    assert (type(found), found.angular, found.scaled) == (Renamed, True, False)
    assert checkpoint.Checkpoint(path).name_next_read([], None, 8, (found,)) == name


def test_values_come_back_with_their_types_and_bits(path):
    rows = np.asfortranarray(uniform_rows(1, 10), "f4")
    plain = {7: (2**70, np.inf, 0.1 + 0.2, [None, True, "größe"]), "tuple": np.float32(0.1)}
    checkpoint.Checkpoint(path).put("a/b", lambda: (plain, rows, rows))
    found, first, second = checkpoint.Checkpoint(path).get("a/b")
    assert repr(found) == repr(plain)
    np.testing.assert_array_equal(first, rows, strict=True)
    assert first is second


def test_a_newer_format_asks_for_an_upgrade(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint_file, "_VERSION", 3)
        fit(SMALL, checkpoint=path)
    with pytest.raises(ValueError, match=r"format version 3.*Upgrade"):
        fit(SMALL, checkpoint=path)


def test_a_checkpoint_is_private_from_its_first_byte_and_keeps_a_mode_given_to_it(
    path, monkeypatch
):
    modes, write = set(), checkpoint_file.write_archive

    def watch(file, *args):
        modes.add(os.fstat(file.fileno()).st_mode & 0o777)
        write(file, *args)

    monkeypatch.setattr(checkpoint_file, "write_archive", watch)
    fit(SMALL, checkpoint=path)
    assert modes == {0o600} == {path.stat().st_mode & 0o777}
    path.chmod(0o640)
    (link := path.with_name("link")).symlink_to(path)
    fit(SMALL, checkpoint=link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o640)


def test_a_full_disk_leaves_the_last_checkpoint_and_no_other_file(path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(Crash):
        fit(SMALL, checkpoint=path, callback=crash_at(1))
    saved = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*fit\.checkpoint"):
        fit(SMALL, checkpoint=path)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], saved)


@pytest.mark.parametrize("place", ["memory://a/b", Path("memory://a/b"), "simplecache::a", "."])
def test_a_url_or_a_folder_is_refused(tmp_path, monkeypatch, place):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=r"checkpoint must be a (local path|file)"):
        fit(SMALL, checkpoint=place)
    assert not list(tmp_path.iterdir())


def test_a_fit_that_began_on_one_coreset_does_not_resume_by_regions(path):
    first = fit(uniform_blocks(4, 3000), 100, checkpoint=path)
    with dask.config.set({"bimodal.region-size": "8kB"}):
        assert bits(fit(uniform_blocks(4, 3000), 100)) != bits(first)
        assert bits(fit(uniform_blocks(4, 3000), 100, checkpoint=path)) == bits(first)
