"""Small inputs that trip k-means libraries, in each kind of array."""

import itertools
import subprocess
import sys
import warnings

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from brute_force import assert_exact, assert_planted
from planted import BLOBS, BLOBS_INERTIA, GROUPS, UNIFORM, normal

import bimodal

pytestmark = [pytest.mark.usefixtures("both_devices"), pytest.mark.filterwarnings("error")]


@pytest.fixture(params=["numpy", "dask", "zarr", "path"])
def hold(request, tmp_path):
    """Puts rows in one kind of container."""
    paths = (tmp_path / f"rows{number}.zarr" for number in itertools.count())

    def hold(rows, block_rows=1000):
        if request.param == "numpy":
            return rows
        if request.param == "dask":
            return da.from_array(rows, chunks=(block_rows, -1))
        store = {} if request.param == "zarr" else next(paths)
        chunks = (block_rows, rows.shape[1])
        array = zarr.create_array(store, shape=rows.shape, chunks=chunks, dtype=rows.dtype)
        array[:] = rows
        return array if request.param == "zarr" else str(store)

    return hold


def fit(X, k=3, random_state=0, **options):
    return bimodal.fit(X, k, random_state=random_state, **options)


def close(value, rel=1e-7):
    return pytest.approx(value, rel=rel, abs=0)


def assert_blobs(model, rows, X, inertia=BLOBS_INERTIA):
    np.testing.assert_array_equal(assert_planted(model, rows, GROUPS, X=X), GROUPS)
    assert model.inertia == close(inertia)


class TestQualityTraps:
    def test_twenty_far_rows_get_their_own_centre(self, hold):
        rows = normal(100_020, 2)
        rows[-20:] += 1000
        X = hold(rows, 10_000)
        for seed in range(5):
            model = fit(X, 2, seed)
            assert model.counts.tolist() == [100_000, 20]
            assert model.inertia == close(200535.585)
        assert_exact(model, rows, X=X)

    def test_rows_sorted_by_cluster_are_no_harder(self, hold):
        groups, rows = np.repeat(np.arange(20), 1000), normal(20_000, 2)
        rows[:, 0] += 30 * groups
        model = fit(X := hold(rows), 20)
        assert_planted(model, rows, groups, X=X)
        assert model.inertia == close(40123.834)

    def test_every_cell_of_a_grid_is_found(self, hold):
        groups = np.repeat(np.arange(100), 100)
        rows = 10 * np.c_[groups // 10, groups % 10] + normal(10_000, 2)
        X = hold(rows)
        for seed in range(5):
            model = fit(X, 100, seed)
            assert model.inertia == close(19635.827)
        assert_planted(model, rows, groups, X=X)

    def test_inertia_is_exact_on_rows_without_structure(self, hold):
        model = fit(X := hold(UNIFORM), 10)
        assert_exact(model, UNIFORM, X=X)
        assert model.inertia < 101.2

    def test_weights_twelve_orders_apart_are_honoured(self, hold):
        rows, weights = np.repeat([0.0, 10, 1000], 100)[:, None], np.repeat([2e6, 1e6, 1e-6], 100)
        model = fit(X := hold(rows, 70), 2, sample_weight=weights)
        assert_exact(model, rows, weights, X=X)
        np.testing.assert_allclose(model.centers, [[0], [10]], atol=1e-8)
        assert model.inertia == close(98.01)


class TestNumerics:
    @pytest.mark.parametrize(
        ("rows", "inertia"),
        [((BLOBS + 1e5).astype("f4"), 11976.652), (BLOBS + 1e10, 11976.425)],
        ids=["float32", "float64"],
    )
    def test_a_large_offset_changes_nothing(self, hold, rows, inertia):
        assert_blobs(fit(X := hold(rows)), rows, X, inertia)

    def test_float32_rows_whose_squares_overflow_have_a_finite_inertia(self, hold):
        rows = (BLOBS * 1e18).astype("f4")
        assert_blobs(fit(X := hold(rows)), rows, X, BLOBS_INERTIA * 1e36)

    def test_stopping_does_not_depend_on_units(self, hold):
        rows = BLOBS * 1e-9
        assert_blobs(fit(X := hold(rows)), rows, X, BLOBS_INERTIA * 1e-18)

    @pytest.mark.parametrize("n_blocks", [1, 20])
    def test_sums_go_on_where_float32_stops_counting(self, hold, n_blocks):
        rows = np.tile(np.float32([3, 1]), 10_000_000)[:, None]
        model = fit(hold(rows, len(rows) // n_blocks), 1)
        assert model.centers.tolist() == [[2.0]]
        assert (model.inertia, model.counts.tolist(), model.exact) == (2e7, [20_000_000], True)

    def test_integer_rows_get_float_centres(self, hold):
        rows = np.repeat(np.uint8([0, 1, 254, 255]), 500)[:, None]
        model = fit(X := hold(rows), 2)
        assert_exact(model, rows, X=X)
        assert (model.centers.tolist(), model.inertia) == ([[0.5], [254.5]], 500)

    def test_tight_clusters_far_apart_do_not_cancel(self, hold):
        rows = np.repeat(np.float32([4095.875, -4095.875, 4096.125, -4096.125]), 250)[:, None]
        model = fit(hold(rows, 300), 2)
        assert (model.centers.tolist(), model.inertia) == ([[-4096], [4096]], 15.625)


class TestDegenerateInput:
    @pytest.mark.parametrize(
        ("rows", "counts"),
        [
            (np.repeat([[1.0, 1], [5, 5], [9, 1]], [300, 200, 100], 0), [300, 200, 100, 0, 0]),
            (np.full((1000, 3), 7.0), [1000, 0, 0]),
        ],
        ids=["three", "one"],
    )
    def test_too_few_distinct_rows_warn_and_spare_centres_lie_on_rows(self, hold, rows, counts):
        with pytest.warns(UserWarning, match="distinct"):
            model = fit(X := hold(rows, 250), len(counts))
        assert_exact(model, rows, X=X)
        assert (model.inertia, model.counts.tolist()) == (0, counts)
        assert set(map(tuple, model.centers)) == set(map(tuple, rows))

    @pytest.mark.parametrize(("n_rows", "n_usable"), [(3, 3), (5, 4), (0, 0)])
    def test_fewer_usable_rows_than_k_is_an_error_with_both_numbers(self, hold, n_rows, n_usable):
        rows = BLOBS[:n_rows].copy()
        rows[n_usable:] = np.nan
        with pytest.raises(ValueError, match=rf"k=5\b.* {n_usable} usable rows"):
            fit(hold(rows), 5)

    def test_as_many_rows_as_k_are_each_a_centre(self, hold):
        model = fit(hold(BLOBS[:5], 2), 5)
        assert model.centers.tolist() == sorted(BLOBS[:5].tolist())
        assert model.inertia == 0

    def test_one_centre_is_the_mean(self, hold):
        model = fit(X := hold(BLOBS), 1)
        assert not assert_planted(model, BLOBS, np.zeros(6000, int), X=X).any()
        assert model.inertia == close(881801.160313)

    def test_one_feature_is_enough(self, hold):
        rows = np.repeat([0.0, 1, 10, 11, 20, 21], [300, 300, 200, 200, 100, 100])[:, None]
        model = fit(hold(rows, 500))
        np.testing.assert_allclose(model.centers, [[0.5], [10.5], [20.5]], rtol=1e-12)
        assert model.inertia == close(300)

    @pytest.mark.parametrize(("dtype", "inertia"), [("f8", BLOBS_INERTIA), ("f4", 11976.425127)])
    def test_a_huge_constant_feature_changes_nothing(self, hold, dtype, inertia):
        rows = np.c_[BLOBS, np.full(6000, 1e9)].astype(dtype)
        model = fit(X := hold(rows))
        assert_blobs(model, rows, X, inertia)
        assert model.centers[:, 2].tolist() == [1e9] * 3

    def test_rows_of_zero_weight_are_labelled_but_move_no_centre(self, hold):
        rows = np.r_[BLOBS, np.full((50, 2), 1e6)]
        weights = np.repeat([1.0, 0.0], [6000, 50])
        model = fit(X := hold(rows), sample_weight=weights)
        assert (assert_exact(model, rows, weights, X=X) >= 0).all()
        np.testing.assert_allclose(model.centers, fit(BLOBS).centers, atol=1e-9)
        assert model.inertia == close(BLOBS_INERTIA)

    @pytest.mark.parametrize(
        ("weights", "message"),
        [
            (np.where(np.arange(6000) == 17, -1.0, 1.0), r"-1 at row 17\b"),
            (np.where(np.arange(6000) == 4321, np.nan, 1.0), r"nan at row 4321\b"),
            (np.zeros(6000), "zero for all"),
            (np.ones(5999), r"5,?999.* 6,?000 rows"),
            (np.full(6000, 1e305), "adds up to more than float64"),
        ],
        ids=["negative", "nan", "zero", "short", "overflowing"],
    )
    def test_bad_weights_are_an_error_that_says_what_is_wrong(self, hold, weights, message):
        with pytest.raises(ValueError, match=message):
            fit(hold(BLOBS), sample_weight=weights)


class TestMissingValues:
    @pytest.mark.parametrize(("features", "n_warnings"), [(slice(None), 0), (1, 1)])
    def test_missing_rows_are_skipped_and_only_partly_missing_ones_warn(
        self, hold, features, n_warnings
    ):
        rows, groups = BLOBS.copy(), GROUPS.copy()
        rows[::10, features], groups[::10] = np.nan, -1
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model = fit(X := hold(rows))
        assert ["partly missing" in str(found.message) for found in caught] == [True] * n_warnings
        np.testing.assert_array_equal(assert_planted(model, rows, groups, X=X), groups)
        assert (model.n_skipped, model.counts.tolist()) == (600, [2700, 1800, 900])
        assert model.inertia == close(10778.634713)

    @pytest.mark.parametrize("zarr_format", [2, 3])
    def test_the_zeros_of_an_unwritten_zarr_chunk_are_data(self, tmp_path, zarr_format):
        path, rows = tmp_path / "rows.zarr", BLOBS.copy()
        array = zarr.create_array(
            path, shape=rows.shape, chunks=(1000, 2), dtype="f8", zarr_format=zarr_format
        )
        array[1000:], rows[:1000] = rows[1000:], 0
        for X in (array, path, da.from_zarr(array)):
            assert_blobs(fit(X), rows, X, 9973.741882)

    @pytest.mark.parametrize("value", [np.inf, -np.inf])
    def test_an_infinity_is_an_error_naming_its_place_in_the_whole_array(self, hold, value):
        rows = BLOBS.copy()
        rows[4321, 1] = value
        X, model, message = hold(rows), fit(BLOBS), f"Row 4321, column 1 is {value}"
        with pytest.raises(ValueError, match=message):
            fit(X)
        with pytest.raises(ValueError, match=message):
            np.asarray(model.predict(X))


class TestChunksAndTypes:
    @pytest.mark.parametrize("chunks", [((0, 2500, 0, 1, 3499), 2), (1000, 1), (2, 2)], ids=str)
    def test_any_chunking_gives_the_same_clusters_and_lazy_labels(self, chunks):
        model = fit(X := da.from_array(BLOBS, chunks=chunks))
        labels = model.predict(X)
        assert isinstance(labels, da.Array)
        assert labels.shape == (6000,)
        assert_blobs(model, BLOBS, X)

    def test_a_zarr_array_may_be_chunked_along_its_features(self):
        X = zarr.create_array({}, data=np.array(BLOBS), chunks=(1000, 1))
        assert_blobs(fit(X), BLOBS, X)

    def test_blocks_of_unknown_length_need_no_count(self, any_client):
        whole = da.from_array(BLOBS, chunks=(1000, 2))
        model = fit(X := whole[whole[:, 1] < 10], 2, client=any_client)
        assert_planted(model, BLOBS[:5000], GROUPS[:5000], X=X)
        assert model.counts.tolist() == [3000, 2000]

    @pytest.mark.parametrize(
        "rows",
        [(BLOBS + 100).astype("f2"), BLOBS.astype(">f4"), np.asfortranarray(BLOBS)],
        ids=["float16", "big-endian", "fortran"],
    )
    def test_unusual_layouts_are_taken_and_left_unchanged(self, hold, rows):
        rows.flags.writeable = False
        before = rows.copy()
        assert_planted(fit(X := hold(rows)), rows, GROUPS, X=X)
        np.testing.assert_array_equal(rows, before)

    @pytest.mark.parametrize("options", [{}, {"metric": "cosine"}, {"standardize": True}], ids=str)
    def test_writable_rows_weights_and_centres_are_left_unchanged(self, options):
        given = BLOBS.copy(), 1 + UNIFORM[:, 0], BLOBS[::2000].copy()
        before = [array.copy() for array in given]
        fit(given[0], sample_weight=given[1], init=given[2], **options).predict(given[0])
        for array, copy in zip(given, before, strict=True):
            np.testing.assert_array_equal(array, copy)


class TestRepeatability:
    def test_numbering_depends_on_neither_seed_nor_row_order(self, hold):
        shuffled = np.random.default_rng(0).permutation(BLOBS)
        for X, seed in itertools.product([hold(BLOBS), hold(shuffled)], range(5)):
            np.testing.assert_array_equal(fit(X, 3, seed).predict(BLOBS), GROUPS)

    def test_one_seed_gives_the_same_bits_on_any_number_of_threads(self, hold, client):
        X = hold(UNIFORM)
        models = [fit(X, 10), fit(X, 10), fit(X, 10, client=client)]
        for n_threads in (1, 2, 5):
            with dask.config.set(num_workers=n_threads):
                models.append(fit(X, 10))
        assert len({fingerprint(model, X) for model in models}) == 1

    def test_one_seed_gives_the_same_bits_in_a_new_process(self, tmp_path, both_devices):
        np.save(tmp_path / "rows.npy", UNIFORM)
        script = (
            "import bimodal, dask.array as da, numpy as np\n"
            "X = da.from_array(np.load('rows.npy'), chunks=(1000, 2))\n"
            f"model = bimodal.fit(X, 10, random_state=0, device={both_devices!r})\n"
            "np.savez('fit', model.centers, model.inertia, model.predict(X))"
        )
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
        X = da.from_array(UNIFORM, chunks=(1000, 2))
        with np.load(tmp_path / "fit.npz") as found:
            assert tuple(array.tobytes() for array in found.values()) == fingerprint(fit(X, 10), X)

    def test_the_seed_of_an_unseeded_fit_repeats_it(self):
        model = bimodal.fit(UNIFORM, 10)
        again = fit(UNIFORM, 10, model.random_state)
        assert fingerprint(again, UNIFORM) == fingerprint(model, UNIFORM)


def fingerprint(model, X):
    results = model.centers, model.inertia, model.predict(X)
    return tuple(np.asarray(result).tobytes() for result in results)
