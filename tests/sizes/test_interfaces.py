"""Size bounds in the estimator and on the command line."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import bimodal
from bimodal.cli import main

ROWS = np.random.default_rng(0).exponential(size=(500, 2)) ** 2


@pytest.mark.parametrize("options", [{}, {"init": ROWS[:5]}, {"tol": 0, "max_iter": 1}])
def test_the_estimator_meets_the_bounds(options):
    fitted = bimodal.KMeans(5, size_min=90, size_max=105, random_state=0, **options).fit(ROWS)
    counts = np.bincount(fitted.labels_)
    assert 90 <= counts.min() <= counts.max() <= 105
    inertia = ((ROWS - fitted.cluster_centers_[fitted.labels_]) ** 2).sum()
    assert fitted.inertia_ == pytest.approx(inertia) == -fitted.score(ROWS)


def test_prices_follow_reordered_centres_and_refuse_others():
    fitted, order = bimodal.KMeans(5, size_max=100, random_state=0).fit(ROWS), [3, 0, 4, 1, 2]
    fitted.cluster_centers_ = fitted.cluster_centers_[order]
    assert (np.take(order, fitted.predict(ROWS)) == fitted.labels_).all()
    fitted.cluster_centers_[0] += 1
    with pytest.raises(ValueError, match=r"cluster_centers_ were changed.*size_max"):
        fitted.predict(ROWS)
    with pytest.raises(ValueError, match="size_max do not work with partial_fit"):
        bimodal.KMeans(5, size_max=100).partial_fit(ROWS)


def test_the_command_line_meets_the_bounds(tmp_path):
    np.save(path := str(tmp_path / "rows.npy"), ROWS)
    flags = ["-k", "5", "--size-min", "100", "--size-max", "100", "--json"]
    report = json.loads(CliRunner().invoke(main, ["fit", path, *flags]).stdout)
    assert (report["counts"], report["size_max"]) == ([100] * 5, 100)
    costs = ((ROWS[:, None] - report["centers"]) ** 2).sum(axis=2) + report["prices"]
    assert np.bincount(costs.argmin(axis=1)).tolist() == report["counts"]
