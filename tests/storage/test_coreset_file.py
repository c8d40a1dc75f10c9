"""The coreset file."""

import io
import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bimodal
from bimodal import Coreset

STORED = Path(__file__).parents[1] / "models" / "version-1.coreset"
ROWS = np.random.default_rng(0).normal(size=(30_000, 2)).astype(np.float32)


def stored_rows():
    """What the stored file was made from: `Coreset(2, ...).add(these).decay(0.5)`."""
    rng = np.random.RandomState(0)
    table = pd.DataFrame(rng.normal(size=(12_000, 2)).astype("f4"), columns=["x", "y"])
    table.loc[9000:, "x"] += 30
    table.loc[::10, "y"] = np.nan
    return table


def test_version_1_opens_and_goes_on():
    coreset, table = Coreset.load(STORED), stored_rows()
    assert (coreset.n_rows, coreset.weight, coreset.feature_names) == (12_000, 6000, ("x", "y"))
    model = bimodal.fit(coreset.add(table[:100].assign(other="text")), 2)
    assert (model.missing, model.feature_weight.tolist(), model.exact) == ("ignore", [4, 1], False)
    np.testing.assert_allclose(model.centers, [[0, 0], [30, 0]], atol=0.1)
    np.testing.assert_allclose(model.weights, [4600, 1500], rtol=0.02)
    assert model.space.shift[0] == pytest.approx((table.x.sum() / 2 + table.x[:100].sum()) / 6100)


@pytest.mark.parametrize("path", ["a.coreset", "memory://streams/a.coreset"])
def test_saving_between_additions_changes_no_bit(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (held := Coreset(3, effort=0.01, standardize=True, random_state=1)).save(path)
    for batch in np.array_split(ROWS, 23):
        held.decay(0.9).add(batch)
        Coreset.load(path).decay(0.9).add(batch).save(path)
    one, other = (bimodal.fit(each, 3, random_state=0) for each in (held, Coreset.load(path)))
    assert not one.exact
    assert (one.centers.tolist(), one.inertia) == (other.centers.tolist(), other.inertia)


def test_each_addition_draws_anew(tmp_path):
    Coreset(3, effort=0.01, random_state=1).add(ROWS).save(tmp_path / "a")
    twice = Coreset.load(tmp_path / "a").add(ROWS)
    kept = np.concatenate([block.rows for block in twice._contents.kept.blocks])
    assert len(np.unique(kept, axis=0)) > 0.8 * len(kept)


def test_it_is_private_and_survives_a_failed_write(tmp_path, monkeypatch):
    Coreset(3).add(ROWS).save(path := tmp_path / "a")
    assert path.stat().st_mode & 0o777 == 0o600

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        Coreset.load(path).add(ROWS).save(path)
    assert Coreset.load(path).n_rows == len(ROWS)
    assert [*tmp_path.iterdir()] == [path]


def npy(array):
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("coreset.json", lambda old: json.dumps(json.loads(old) | {"version": 2}), "Upgrade"),
        ("coreset.json", lambda old: json.dumps(json.loads(old) | {"weight": -1}), "of range"),
        ("coreset.json", lambda old: json.dumps(json.loads(old) | {"k": 0}), "of range"),
        ("repeats.npy", lambda old: None, "damaged"),
        ("repeats.npy", lambda old: npy(np.ones(3)), "repeats has shape"),
        ("weights.npy", lambda old: npy(-np.load(io.BytesIO(old))), "out of range"),
        ("rows.npy", lambda old: npy(np.load(io.BytesIO(old)) + np.inf), "not finite"),
        ("rows.npy", lambda old: npy(np.array([print])), "damaged"),
    ],
)
def test_unsound_files_are_refused(name, change, message, tmp_path):
    with zipfile.ZipFile(STORED) as old, zipfile.ZipFile(tmp_path / "a", "w") as new:
        for member in old.namelist():
            if content := change(old.read(member)) if member == name else old.read(member):
                new.writestr(member, content)
    with pytest.raises(ValueError, match=message):
        Coreset.load(tmp_path / "a")
