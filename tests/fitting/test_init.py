"""Starting a fit from a model."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from planted import BLOBS, GROUPS

import bimodal
from bimodal.cli import main

ROWS = BLOBS + np.array([3, 1])
GROWN = np.concatenate([ROWS, *[ROWS[GROUPS == 2]] * 4])  # the smallest cluster is now the largest


@pytest.fixture(scope="module")
def earlier():
    return bimodal.fit(ROWS, 3, metric="cosine", standardize=True, random_state=0)


def test_it_brings_its_metric_and_scaling_unless_they_are_given(earlier):
    def options_of(**given):
        model = bimodal.fit(ROWS, 3, init=earlier, **given)
        return model.metric, model.standardize

    assert options_of() == ("cosine", True)
    assert options_of(metric="euclidean") == ("euclidean", True)
    assert options_of(standardize=False) == ("cosine", False)


def test_so_it_does_in_the_estimator_and_on_the_command_line(earlier, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    earlier.save("earlier.bimodal")
    np.save("rows.npy", ROWS)
    command = "fit rows.npy -k 3 --init earlier.bimodal -o later.bimodal"
    assert CliRunner().invoke(main, command.split()).exit_code == 0
    for model in bimodal.load("later.bimodal"), bimodal.KMeans(3, earlier).fit(ROWS).model_:
        assert (model.metric, model.standardize) == ("cosine", True)


@pytest.mark.parametrize("algorithm", ["auto", "bimodalclust", "sosk", "lloyd"])
def test_clusters_keep_their_numbers(algorithm):
    model = bimodal.fit(GROWN, 3, init=bimodal.fit(ROWS, 3), algorithm=algorithm, random_state=0)
    np.testing.assert_array_equal(model.predict(ROWS), GROUPS)
    assert model.counts.tolist() == [3000, 2000, 5000] == list(model.history[-1].counts)


def test_plain_centres_are_numbered_by_weight():
    model = bimodal.fit(GROWN, 3, init=bimodal.fit(ROWS, 3).centers)
    assert model.counts.tolist() == [5000, 3000, 2000]


@pytest.mark.parametrize("k", [6, 200])
def test_a_centre_that_moves_far_renumbers_no_other(k):
    rng = np.random.default_rng(0)
    places = np.arange(k + 1).repeat(rng.integers(5, 50, k + 1))
    rows = np.c_[places, places * 0] + rng.normal(0, 0.01, (len(places), 2))
    first = bimodal.fit(rows[places < k], k, random_state=0)
    second = bimodal.fit(rows[places > 0], k, init=first, random_state=0)
    stayed = rows[(places > 0) & (places < k)]
    np.testing.assert_array_equal(second.predict(stayed), first.predict(stayed))


def test_it_chooses_and_checks_the_columns():
    table = pd.DataFrame(ROWS, columns=["a", "b"]).assign(id=np.arange(len(ROWS)))
    first = bimodal.fit(table, 3, columns=["b", "a"])
    second = bimodal.fit(table, 3, init=first)
    assert second.feature_names == ("b", "a")
    np.testing.assert_array_equal(second.predict(table), GROUPS)
    with pytest.raises(ValueError, match="order"):
        bimodal.fit(table, 3, init=first, columns=["a", "b"])


def test_it_chooses_the_feature_dimension_and_keeps_its_coordinates():
    coords = {"band": ["red", "nir"], "wavelength": ("band", [660, 860])}
    image = xr.DataArray(ROWS.T.reshape(2, 60, 100), coords, ("band", "y", "x"))
    second = bimodal.fit(image, 3, init=bimodal.fit(image, 3, feature_dim="band"))
    assert second.labeled_centers().wavelength.values.tolist() == [660, 860]
