"""Lloyd and SOSK."""

import dask.array as da
import numpy as np
import pytest
from brute_force import assert_exact, brute_force
from hypothesis import given, settings
from hypothesis import strategies as st
from planted import BLOBS, UNIFORM, counting_reads
from sklearn.cluster import KMeans

import bimodal
from bimodal import SOSK, Lloyd
from bimodal.assignment.nearest import Finder
from bimodal.coreset import size as coreset_size
from bimodal.coreset.weighted_rows import WeightedRows
from bimodal.events import PassFinished
from bimodal.fitting import sosk
from bimodal.rows.block import BadRow
from bimodal.rows.space import Space
from bimodal.search.published.norm_bound import NormFinder
from bimodal.search.published.seeding import (
    Preclusters,
    choose_centers,
    count_preclusters,
    describe,
)

MANY = np.random.default_rng(0).random((60_000, 2))


@pytest.fixture(autouse=True)
def small_coreset(monkeypatch):
    """Memory for 8,192 rows: UNIFORM fits, and MANY does not."""
    monkeypatch.setattr(coreset_size, "_CORESET_BYTES", 2**18)


def in_order(centers):
    return centers[np.lexsort(centers.T)]


@pytest.mark.parametrize("rows", [UNIFORM, MANY], ids=["coreset", "source"])
@pytest.mark.parametrize("n_iterations", [1, 6])
def test_lloyd_follows_scikit_learn_iteration_by_iteration(rows, n_iterations):
    weights = np.random.default_rng(1).random(len(rows))
    peer = KMeans(5, init=rows[:5], max_iter=n_iterations, tol=0).fit(rows, sample_weight=weights)
    algorithm = Lloyd(max_iterations=n_iterations, tolerance=0)
    X = da.from_array(rows, chunks=(len(rows) // 3, 2))
    model = bimodal.fit(X, 5, algorithm=algorithm, init=rows[:5], sample_weight=weights)
    np.testing.assert_allclose(in_order(model.centers), in_order(peer.cluster_centers_), rtol=1e-9)
    assert_exact(model, rows, weights)


def test_lloyd_stops_at_its_tolerance():
    model = bimodal.fit(UNIFORM, 10, algorithm=Lloyd(tolerance=1e-3), random_state=0)
    inertias = np.array([e.inertia for e in model.history if isinstance(e, PassFinished)])
    gains = inertias[:-1] / inertias[1:] - 1
    assert (gains[:-1] > 1e-3).all()
    assert 0 <= gains[-1] <= 1e-3


@pytest.mark.parametrize("name", ["lloyd", "sosk"])
def test_a_centre_without_rows_is_given_some(name):
    model = bimodal.fit(BLOBS, 3, algorithm=name, init=[[0, 0], [20, 0], [1e4, 1e4]])
    assert model.counts.tolist() == [3000, 2000, 1000]


@pytest.mark.parametrize("kind", [Lloyd, SOSK])
@pytest.mark.parametrize(("max_passes", "n_reads"), [(None, 6), (4, 4), (2, 2), (1, 1)])
def test_one_read_seeds_and_each_pass_is_one_more(kind, max_passes, n_reads):
    X, reads = counting_reads(MANY, 20_000)
    algorithm = kind(max_iterations=4, tolerance=0)
    model = bimodal.fit(X, 4, algorithm=algorithm, max_passes=max_passes, client=False)
    assert np.bincount(reads).tolist() == [n_reads] * 3
    assert model.exact == (n_reads > 1)


@pytest.mark.parametrize("name", ["lloyd", "sosk"])
def test_rows_that_fit_are_read_once(name):
    X, reads = counting_reads(UNIFORM, 1000)
    assert_exact(bimodal.fit(X, 4, algorithm=name, client=False), UNIFORM)
    assert sorted(reads) == [*range(6)]


def test_sosk_needs_no_read_to_count_rows():
    X, reads = counting_reads(MANY, 20_000)
    bimodal.fit(X[X[:, 0] < 0.9], 4, algorithm=SOSK(max_iterations=1), client=False)
    assert np.bincount(reads).tolist() == [3] * 3


@pytest.mark.parametrize("rows", [UNIFORM, MANY], ids=["coreset", "source"])
def test_the_trimmed_update_leaves_out_the_nearest_and_the_farthest_row(rows):
    pair = [[50, 50], [50, 53], [50, 51]]  # the last has no weight, so these two are not trimmed
    rows = np.concatenate([rows, [[-3, 0.5]], pair])
    weights = np.r_[np.random.default_rng(1).random(len(rows) - 1) + 0.5, 0]
    start = np.concatenate([rows[:4], [[50, 50]]])
    truth, expected = brute_force(rows, start), []
    for center in range(5):
        own = np.flatnonzero((truth.labels == center) & (weights > 0))
        own = own[truth.squares[own, center].argsort()][1:-1] if len(own) > 2 else own
        expected.append(np.average(rows[own], axis=0, weights=weights[own]))
    X = da.from_array(rows, chunks=(len(rows) // 3, 2))
    model = bimodal.fit(X, 5, algorithm=SOSK(max_iterations=1), init=start, sample_weight=weights)
    np.testing.assert_allclose(in_order(model.centers), in_order(np.array(expected)), rtol=1e-10)
    assert_exact(model, rows, weights)


@pytest.mark.parametrize("sample_size", [99, 100, 101])
def test_sosk_is_exact_when_a_weighted_sample_is_just_all_rows(sample_size):
    rows, weights = UNIFORM[:100], np.geomspace(0.01, 100, 100)
    model = bimodal.fit(rows, 3, algorithm=SOSK(sample_size=sample_size), sample_weight=weights)
    assert_exact(model, rows, weights)


def test_the_number_of_preclusters():
    assert [count_preclusters(n, 10, 4) for n in (10**6, 256, 12)] == [40, 32, 10]


def test_radius_and_variance_are_those_of_the_distances():
    part = WeightedRows(np.array([[1.0], [-3.0], [99.0]]), np.array([3.0, 1.0, 1.0]))
    found = describe(part, np.array([[0.0], [100.0], [500.0]]), Space())
    assert found.sizes.tolist() == [2, 1, 0]
    np.testing.assert_allclose([found.radii, found.variances], [[3, 1, 0], [0.75, 0, 0]], atol=1e-5)


def test_selection_starts_densest_prefers_even_preclusters_and_takes_outliers_last():
    centers = np.array([[-12.0], [0.0], [9.0], [1000.0], [2.0], [5000.0]])
    sizes, variances = np.array([50, 50, 50, 2, 50, 0]), np.array([4, 0.1, 0.2, 0, 0.2, 0])
    chosen = choose_centers(Preclusters(centers, sizes, np.ones(6), variances), 6)
    assert chosen[:, 0].tolist() == [0, 9, -12, 2, 1000, 5000]


def test_sosk_starts_from_the_best_of_different_seedings(monkeypatch):
    seedings, seed = [], sosk.seed_from_sample

    def watched(*args):
        seedings.append(seed(*args))
        return seedings[-1]

    monkeypatch.setattr(sosk, "seed_from_sample", watched)
    model = bimodal.fit(UNIFORM, 10, algorithm=SOSK(n_samples=4), random_state=0, client=False)
    assert len({inertia for inertia, _ in seedings}) == 4
    first = next(event for event in model.history if isinstance(event, PassFinished))
    best = min(seedings, key=lambda seeding: seeding[0])[1]
    assert first.inertia == pytest.approx(brute_force(UNIFORM, best).inertia)


def test_sosk_gives_no_centre_to_a_lone_outlier():
    rows = np.concatenate([BLOBS[::10], [[300, 300]]])
    model = bimodal.fit(rows, 3, algorithm="sosk", random_state=0)
    np.testing.assert_allclose(model.centers, [[0, 0], [20, 0], [0, 20]], atol=0.3)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.integers(1, 40),
    st.integers(1, 9),
    st.sampled_from([0, 1e5, 1e10]),
    st.sampled_from([1e-9, 1, 1e18]),
    st.sampled_from(["f4", "f8"]),
    st.booleans(),
)
def test_the_norm_bound_never_changes_a_label(k, width, offset, scale, dtype, ties):
    values = np.random.default_rng(k).normal(scale=2, size=(300 + k, width))
    values = ((values.round() if ties else values) + offset) * scale
    centers, rows = values[:k], values[k:].astype(dtype)
    rows[7, 0] = np.nan
    found = NormFinder(centers).label(rows).labels
    np.testing.assert_array_equal(found, Finder(centers).label(rows).labels)


def test_the_norm_bound_skips_centres_and_refuses_infinity():
    centers = np.arange(1.0, 201)[:, None] * [3, 4]
    finder = NormFinder(centers)
    assert finder.label_and_count(centers + 0.1)[1] == 200
    with pytest.raises(BadRow, match="Row 1, column 0 is inf"):
        finder.label(np.array([[0, 0], [np.inf, 0]]))


def test_sosk_gives_the_same_bits_with_the_bound_and_without(monkeypatch):
    models = []
    for pays in True, False:
        monkeypatch.setattr(sosk, "bound_pays", lambda *_, pays=pays: pays)
        models.append(bimodal.fit(UNIFORM, 12, algorithm="sosk", random_state=0, client=False))
    np.testing.assert_array_equal(models[0].centers, models[1].centers)
    assert models[0].inertia == models[1].inertia
