"""`bimodal update`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.spatial.distance import cdist

import bimodal
from bimodal.cli import main

RNG = np.random.default_rng(0)
MEANS = np.array([[0, 0], [20, 1], [0, 18.0]])
DAYS = [
    np.repeat(MEANS, counts, axis=0) + RNG.normal(size=(sum(counts), 2))
    for counts in ([1, 1, 0], [90, 50, 10], [5, 70, 900])
]


@pytest.fixture(autouse=True)
def days(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for day, rows in enumerate(DAYS):
        pd.DataFrame(rows, columns=["x", "y"]).assign(id="a").to_parquet(f"{day}.parquet")


def update(line, status=0):
    result = CliRunner().invoke(main, f"update {line}", catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_each_day_joins_the_coreset_and_updates_the_model():
    assert "no model" in update("0.parquet --coreset c -o m -k 3 --columns x,y").stderr
    update("1.parquet --coreset c -o m")
    numbers = bimodal.load("m").predict(MEANS)
    report = json.loads(update("2.parquet --coreset c -o m -k 3 --decay 0.5 --json").stdout)
    model = bimodal.load("m")
    squares = cdist(np.concatenate(DAYS), model.centers, "sqeuclidean").min(axis=1)
    assert model.inertia == pytest.approx(squares @ np.repeat([0.5, 1], [152, 975]))
    assert (model.predict(MEANS) == numbers).all()
    assert report["inertia"] == model.inertia
    assert json.loads(update("0.parquet --coreset c --json").stdout)["n_rows"] == 1129
    update("0.parquet --coreset c -o m -k 2 --overwrite")
    assert bimodal.load("m").k == 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2.parquet --coreset typo -o m -k 3", "would know only DATA"),
        ("2.parquet --coreset typo", "pass -k"),
        ("2.parquet --coreset m", "not a bimodal coreset"),
        ("2.parquet --coreset 2.parquet -k 3", "is an input"),
        ("2.parquet --coreset new -o new -k 3", "is the model"),
        ("2.parquet --coreset c -o 1.parquet", "not a bimodal model"),
        ("2.parquet --coreset c -o m -k 2", "--overwrite"),
        ("2.parquet --coreset c -k 4", "more than"),
        ("2.parquet --coreset c --metric cosine", "metric='euclidean'"),
        ("2.parquet --coreset c --max-passes 0.5", "--max-passes"),
        ("2.parquet absent.parquet --coreset c -o m --decay 0.5", "absent.parquet"),
    ],
)
def test_a_refused_update_changes_no_file(line, message):
    update("1.parquet --coreset c -o m -k 3 --columns x,y")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = CliRunner().invoke(main, f"update {line}")
    assert result.exit_code
    assert message in result.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
