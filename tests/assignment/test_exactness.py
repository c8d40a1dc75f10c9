"""Whatever the rows, a model reports what float64 brute force finds."""

import dask.array as da
import numpy as np
import pytest
from brute_force import assert_exact
from planted import BLOBS, BLOBS_INERTIA, GROUPS, normal

import bimodal

pytestmark = [
    pytest.mark.usefixtures("both_devices"),
    pytest.mark.filterwarnings("ignore:.*(distinct|partly missing)"),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]
FLOAT32 = np.finfo(np.float32)


def make_rows(rng, shape, n_rows, n_features):
    noise = rng.normal(size=(n_rows, n_features))
    if shape == "blobs":
        return noise + 10 * rng.normal(size=(7, n_features))[np.sort(rng.integers(7, size=n_rows))]
    if shape == "ties":
        return rng.integers(3, size=noise.shape).astype(float)
    if shape == "tails":
        return rng.standard_cauchy(noise.shape)
    return noise * 10.0 ** rng.integers(-6, 2, n_features)


def make_weights(rng, kind, n_rows):
    if kind == "counts":
        return np.r_[1, rng.integers(3, size=n_rows - 1)]
    if kind == "spread":
        return 10 ** rng.uniform(-8, 8, n_rows)
    if kind == "one huge":
        return np.r_[1e15, np.ones(n_rows - 1)]
    return None if kind == "none" else np.full(n_rows, float(kind))


def make_problem(seed, lengths, widths, spaces=False):
    rng = np.random.default_rng(seed)
    n_rows, n_features = int(rng.choice(lengths)), rng.choice(widths)
    rows = make_rows(rng, rng.choice(["blobs", "ties", "tails", "units"]), n_rows, n_features)
    dtype = rng.choice(["f4", "f8"])
    offsets, exponents = ([0, 1e3, 1e6], 25) if dtype == "f4" else ([0, 1e6, 1e12], 100)
    offset = rng.choice([0, 3, 1e3] if spaces else offsets)
    scale = rng.choice([1, 10.0 ** rng.integers(-exponents, exponents)])
    rows = ((rows + offset) * scale).astype(dtype)
    holes = rng.random(n_rows) < rng.choice([0, 0, 0.1, 0.9])
    holes[0] = False
    rows[holes, rng.integers(n_features)] = np.nan
    kinds = ["none", "none", "counts", "spread", "one huge", "1e-60", "1e60"]
    weights = make_weights(rng, rng.choice(kinds), n_rows)
    k = int(min(rng.choice([1, 2, 3, 8, 17, 40]), np.count_nonzero(~holes)))
    block_rows = -(-n_rows // rng.integers(1, 9))
    X = da.from_array(rows, chunks=(block_rows, -1)) if rng.random() < 0.5 else rows
    return X, rows, weights, k


def check(problem, effort=1.0, **space):
    X, rows, weights, k = problem
    model = bimodal.fit(
        X,
        k,
        sample_weight=weights,
        effort=effort,
        random_state=0,
        missing="skip",
        metric="cosine" if space.get("cosine") else "euclidean",
        standardize=space.get("standardize", False),
    )
    assert_exact(model, rows, weights, X=X, **space)


@pytest.mark.parametrize("seed", range(150))
def test_a_fit_of_few_rows_is_exact(seed):
    check(make_problem(seed, [1, 2, 15, 17, 41, 100, 700], [1, 2, 3, 5, 8, 17, 70]))


@pytest.mark.parametrize("seed", range(40))
def test_a_fit_of_more_rows_than_the_coreset_holds_is_exact(seed):
    check(make_problem(seed, range(25_000, 40_000), [1, 2, 6, 9]), effort=0.01)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize(("cosine", "standardize"), [(True, False), (False, True), (True, True)])
def test_a_standardised_or_cosine_fit_is_exact(seed, cosine, standardize):
    X, rows, weights, k = make_problem(seed, [500, 20_000], [8, 13], spaces=True)
    if cosine and standardize and weights is not None:
        # A row that holds all of the weight is the mean, and its direction is rounding noise.
        weights = weights.clip(max=1e6 * np.median(weights[weights > 0]))
    check((X, rows, weights, k), effort=0.01, cosine=cosine, standardize=standardize)


@pytest.fixture(params=[1, 30], ids=["held whole", "sampled"])
def copies(request):
    """How often to repeat small rows: once, or until they outgrow the coreset."""
    return request.param


@pytest.mark.parametrize(
    ("dtype", "sentinel"),
    [("f4", 1e30), ("f4", FLOAT32.max), ("f4", FLOAT32.min), ("f8", 9.96921e36), ("f8", -1e150)],
)
@pytest.mark.parametrize("every", [2, 1000])
def test_sentinel_rows_take_one_centre_and_leave_the_others_sharp(copies, dtype, sentinel, every):
    blobs = np.tile(BLOBS, (copies, 1))
    rows = np.insert(blobs, np.arange(0, len(blobs), every), sentinel, axis=0).astype(dtype)
    model = bimodal.fit(rows, 4, random_state=0)
    assert_exact(model, rows)
    assert model.inertia == pytest.approx(copies * BLOBS_INERTIA, rel=1e-3)


@pytest.mark.parametrize(("k", "effort"), [(4, 0.05), (100, 0.01)])
def test_sentinel_rows_add_nothing_where_the_coreset_is_not_measured(k, effort):
    rows = np.insert(np.tile(BLOBS, (30, 1)), np.arange(0, 180_000, 1000), 9.96921e36, axis=0)
    assert bimodal.fit(rows, k, effort=effort, random_state=0).inertia < 30.3 * BLOBS_INERTIA


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("f4", FLOAT32.max / 15), ("f4", 1e-41), ("f8", 1e150), ("f8", 1e-150)],
)
def test_clusters_are_found_at_the_ends_of_a_float_range(copies, dtype, scale):
    rows = np.tile((BLOBS - 10) * scale, (copies, 1)).astype(dtype)
    labels = assert_exact(bimodal.fit(rows, 3, random_state=0), rows)
    np.testing.assert_array_equal(labels, np.tile(GROUPS, copies))


@pytest.mark.parametrize("sentinel", [1e200, np.finfo(np.float64).min])
def test_a_value_whose_square_is_beyond_float64_is_an_error_naming_its_place(copies, sentinel):
    rows = np.tile(BLOBS, (copies, 1))
    rows[777, 1] = sentinel
    with pytest.raises(ValueError, match=r"Row 777, column 1 .*NaN"):
        bimodal.fit(rows, 4)


def test_standardising_takes_features_at_opposite_ends_of_float64(copies):
    rows = np.tile(BLOBS * [1e-200, 1e140], (copies, 1))
    model = bimodal.fit(rows, 3, standardize=True, random_state=0)
    np.testing.assert_array_equal(model.predict(rows), np.tile(GROUPS, copies))


def test_clusters_are_found_where_their_squares_underflow(copies):
    rows = np.tile((BLOBS - 10) * 1e-300, (copies, 1))
    model = bimodal.fit(rows, 3, random_state=0)
    np.testing.assert_array_equal(model.predict(rows), np.tile(GROUPS, copies))


@pytest.mark.parametrize("weight", [1e9, 1e20, 1e100])
def test_one_huge_weight_pins_its_centre_and_hides_no_cluster(copies, weight):
    rows, weights = np.tile(BLOBS, (copies, 1)), np.ones(6000 * copies)
    weights[5500] = weight
    model = bimodal.fit(rows, 3, sample_weight=weights, random_state=0)
    assert_exact(model, rows, weights)
    np.testing.assert_allclose(model.centers[0], rows[5500], rtol=1e-4)
    assert model.counts.tolist() == [1000 * copies, 3000 * copies, 2000 * copies]


def test_fewer_weighted_rows_than_k_each_get_a_centre(copies):
    rows, weights = np.tile(BLOBS, (copies, 1)), np.zeros(6000 * copies)
    weights[[10, 4000]] = 1
    model = bimodal.fit(rows, 3, sample_weight=weights, random_state=0)
    assert_exact(model, rows, weights)
    assert model.inertia == 0


def test_rows_that_tie_between_centres_are_counted_where_predict_puts_them(copies):
    rows = np.tile(np.indices((9, 9, 9), "i8").reshape(3, -1).T, (8 * copies, 1))
    assert_exact(bimodal.fit(rows, 8, random_state=0), rows)


def test_duplicate_rows_have_no_inertia_at_all(copies):
    rows = np.tile(normal(12, 5) + 1e3, (500 * copies, 1))
    model = bimodal.fit(rows, 12, random_state=0)
    assert (model.inertia, model.counts.tolist()) == (0, [500 * copies] * 12)


@pytest.mark.parametrize("k", [150, 199, 200])
def test_k_near_the_number_of_rows_leaves_no_cluster_empty(k):
    model = bimodal.fit(rows := normal(200, 3), k, random_state=0)
    assert_exact(model, rows)
    assert model.counts.all()


def test_one_centre_too_few_joins_the_closest_pair():
    rows = normal(200, 3)
    gaps = ((rows[:, None] - rows) ** 2).sum(axis=2)[np.triu_indices(200, 1)]
    assert bimodal.fit(rows, 199, random_state=0).inertia == pytest.approx(gaps.min() / 2)


def test_a_first_block_of_zeros_does_not_set_the_scale(copies):
    rows = np.r_[np.zeros((7000 * copies, 2)), np.tile(BLOBS + 50, (copies, 1)) * 1e-200]
    model = bimodal.fit(da.from_array(rows, chunks=(5000 * copies, 2)), 4, random_state=0)
    assert model.counts.tolist() == [copies * count for count in (7000, 3000, 2000, 1000)]
