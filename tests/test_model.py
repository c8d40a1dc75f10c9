"""What a fitted model does with other rows."""

import dataclasses
import pickle

import cloudpickle
import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from brute_force import assert_labels, brute_force
from hypothesis import given, settings
from hypothesis import strategies as st
from planted import BLOBS, GROUPS, counting_reads, normal

import bimodal
from bimodal.assignment import predictor
from bimodal.rows.space import Space

pytestmark = pytest.mark.filterwarnings("error")

OTHER = 10 * normal(3000, 2) + 5
OTHER[::7] = np.nan


@pytest.fixture(scope="module")
def model():
    return bimodal.fit(BLOBS, 3, random_state=0)


@pytest.fixture(scope="module", params=["plain", "cosine", "standardized", "both"])
def measured(request):
    """A model in each space, and brute force for other rows in that space."""
    cosine, standardize = (request.param in (name, "both") for name in ("cosine", "standardized"))
    metric = "cosine" if cosine else "euclidean"
    model = bimodal.fit(BLOBS, 3, random_state=0, metric=metric, standardize=standardize)
    assert (model.metric, model.standardize) == (metric, standardize)
    space = {"cosine": cosine, "standardize_by": (BLOBS, None) if standardize else None}
    return model, lambda weights=None: brute_force(OTHER, model.centers, weights, **space)


def test_labels_come_with_their_exact_distances(measured):
    model, truth = measured[0], measured[1]()
    labels, distances = model.predict(OTHER, return_distances=True)
    assert_labels(labels, truth)
    np.testing.assert_allclose(distances, np.sqrt(truth.squares.min(axis=1)), atol=1e-13)


def test_transform_gives_the_distance_to_every_centre(measured):
    model, truth = measured[0], measured[1]()
    np.testing.assert_allclose(model.transform(OTHER), np.sqrt(truth.squares), atol=1e-13)


def test_evaluate_measures_other_rows_with_their_weights(measured, any_client):
    weights = np.random.default_rng(0).random(len(OTHER))
    model, truth = measured[0], measured[1](weights)
    X, usable = da.from_array(OTHER, chunks=(700, 1)), truth.labels >= 0
    found = model.evaluate(X, sample_weight=weights, client=any_client)
    assert found.inertia == pytest.approx(truth.inertia, rel=1e-12)
    assert found.inertias.sum() == pytest.approx(truth.inertia, rel=1e-12)
    assert found.n_skipped == 429
    np.testing.assert_array_equal(found.counts, np.bincount(truth.labels[usable]))
    np.testing.assert_allclose(found.weights, np.bincount(truth.labels[usable], weights[usable]))


def test_evaluating_the_fitted_rows_repeats_the_models_figures(model):
    found = model.evaluate(BLOBS)
    assert found.inertia == pytest.approx(model.inertia, rel=1e-12)
    np.testing.assert_array_equal(found.counts, model.counts)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 2**32))
def test_distances_are_accurate_at_any_offset_and_scale(seed):
    rng = np.random.default_rng(seed)
    k, width = rng.choice([1, 2, 15, 16, 17, 50]), rng.choice([1, 3, 11, 12, 40, 300])
    dtype, n_rows = np.dtype(rng.choice(["f4", "f8"])), rng.integers(1, 200)
    centers = rng.normal(size=(k, width)) * 10 ** rng.uniform(-2, 2, (k, 1))
    noise = rng.normal(size=(n_rows, width)) * 10 ** rng.uniform(-6, 1, (n_rows, 1))
    offset, scale = rng.choice([0, 1e3, 1e7]), 10.0 ** rng.integers(-28, 28)
    rows = ((centers[rng.integers(k, size=n_rows)] + noise + offset) * scale).astype(dtype)
    centers = (centers + offset) * scale
    rows[rng.random(n_rows) < 0.1, -1] = np.nan
    rows[rng.random(n_rows) < 0.05, 0] = 1e37
    (found,) = predictor.Predictor(centers, Space()).measure_all(dtype, rows)
    expected = np.sqrt(brute_force(rows, centers).squares)
    np.testing.assert_allclose(found, expected, rtol=2e-5 if dtype == "f4" else 1e-9, atol=1e-44)


@pytest.mark.parametrize("scale", [1e-200, 1e120])
def test_distances_keep_the_inputs_units_at_extreme_scales(model, scale):
    extreme = bimodal.fit(BLOBS * scale, 3, random_state=0)
    expected = model.transform(BLOBS) * scale
    assert not extreme.standardize
    np.testing.assert_allclose(extreme.transform(BLOBS * scale), expected, rtol=1e-9)
    _, distances = extreme.predict(BLOBS * scale, return_distances=True)
    np.testing.assert_allclose(distances, expected.min(axis=1), rtol=1e-9)


def test_a_centre_is_at_no_distance_from_itself(model):
    assert model.transform(model.centers).diagonal().tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("given", "asked", "expected"),
    [("f4", None, "f4"), ("f8", None, "f8"), ("i2", None, "f8"), ("f4", "f8", "f8")],
)
def test_transform_keeps_float32_unless_asked(model, given, asked, expected):
    rows = BLOBS.astype(given)
    for X in (rows, da.from_array(rows)):
        distances = model.transform(X, dtype=asked)
        assert distances.dtype == np.asarray(distances).dtype == expected
    exact = np.sqrt(brute_force(rows, model.centers).squares)
    np.testing.assert_allclose(distances, exact, rtol=1e-5 if expected == "f4" else 1e-12)


def test_transform_refuses_a_type_that_would_truncate(model):
    with pytest.raises(ValueError, match="dtype is int32"):
        model.transform(BLOBS, dtype="i4")


def test_lazy_results_read_nothing_until_computed_and_then_each_block_once(model):
    X, reads = counting_reads(BLOBS, 1000)
    labels, distances = model.predict(X, return_distances=True)
    everything = model.transform(X)
    assert (reads, everything.shape) == ([], (6000, 3))
    labels, distances, everything = dask.compute(labels, distances, everything)
    assert sorted(reads) == list(range(6))
    np.testing.assert_array_equal(labels, GROUPS)
    np.testing.assert_allclose(distances, everything.min(axis=1))


def test_evaluate_reads_each_block_once(model):
    X, reads = counting_reads(BLOBS, 1000)
    model.evaluate(X)
    assert sorted(reads) == list(range(6))


def test_two_models_in_one_graph_keep_their_own_labels(model, client):
    X, single = da.from_array(BLOBS, chunks=(1000, 2)), bimodal.fit(BLOBS, 1)
    labels, zeros = dask.compute(model.predict(X), single.predict(X), scheduler=client)
    np.testing.assert_array_equal(labels, GROUPS)
    assert not zeros.any()


def test_the_search_structure_is_built_once_and_never_pickled(monkeypatch):
    model, built, build = bimodal.fit(BLOBS, 3), [], predictor.make_finder
    monkeypatch.setattr(predictor, "make_finder", lambda *args: built.append(1) or build(*args))
    size = len(pickle.dumps(model))
    model.predict(BLOBS[:10])
    model.predict(da.from_array(BLOBS, chunks=(500, 2))).compute()
    model.evaluate(BLOBS)
    assert (len(built), len(pickle.dumps(model))) == (1, size)


def test_no_rows_give_empty_results(model):
    assert model.predict(BLOBS[:0]).shape == (0,)
    assert model.transform(BLOBS[:0]).shape == (0, 3)
    found = model.evaluate(BLOBS[:0])
    assert (found.inertia, found.counts.tolist(), found.n_skipped) == (0, [0, 0, 0], 0)


@pytest.mark.parametrize("method", ["predict", "transform", "evaluate"])
def test_other_features_and_infinities_are_refused(measured, method):
    call = getattr(measured[0], method)
    with pytest.raises(ValueError, match="X has 3 features, but the model was fitted on 2"):
        call(np.ones((5, 3)))
    with pytest.raises(ValueError, match="Row 1, column 1 is inf"):
        call([[1, 1], [1, np.inf]])


def test_a_model_cannot_be_changed_behind_its_figures(model):
    for found in (model, pickle.loads(pickle.dumps(model))):
        with pytest.raises(ValueError, match="read-only"):
            found.centers[0] = 0


def test_clusters_of_equal_weight_are_numbered_by_their_coordinates():
    rows = [[1, 0, 5], [0, 7, 1], [0, 7, 0], [0, 2, 9]]
    assert bimodal.fit(rows, 4).centers.tolist() == sorted(rows)


def test_centres_can_be_had_with_the_features_labels_also_after_saving(tmp_path):
    bands = {"band": [665.0, 842.0]}
    image = xr.DataArray(BLOBS.reshape(60, 100, 2), bands, ("y", "x", "band"))
    bimodal.fit(image, 3, feature_dim="band").save(tmp_path / "model")
    model = bimodal.load(tmp_path / "model")
    np.testing.assert_array_equal(model.labeled_centers().sel(band=842), model.centers[:, 1])
    np.testing.assert_array_equal(model.predict(image.T), GROUPS.reshape(60, 100).T)
    table = bimodal.fit(pd.DataFrame(BLOBS, columns=["u", "v"]), 3).labeled_centers().to_pandas()
    assert (table.columns.tolist(), table.index.name) == (["u", "v"], "cluster")


def test_a_lazy_graph_holds_the_centres_once(model):
    graph = dask.optimize(model.predict(da.zeros((6000, 2), chunks=(1000, 2))))[0].dask
    marker = model.centers.tobytes()
    assert sum(marker in cloudpickle.dumps(task) for task in dict(graph).values()) == 1


def test_repr_is_one_line_that_flags_what_is_unusual(model):
    assert repr(model) == "Model(k=3, n_features=2, n_rows=6000, inertia=11976.43)"
    odd = dataclasses.replace(model, n_skipped=5, exact=False, space=Space(spherical=True))
    assert repr(odd).endswith(", n_skipped=5, metric='cosine', exact=False)")
