"""`bimodal.Coreset`: adding, joining, fading, and fitting."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import bimodal
from bimodal import Coreset
from bimodal.coreset.coreset import sampling_noise

RNG = np.random.default_rng(0)
MEANS = np.array([[0, 0, 0], [9, 1, 0], [0, 8, 3], [-7, -7, 5.0]])
SORTED = np.repeat(MEANS, [30_000, 9_000, 20_000, 1_000], axis=0) + RNG.normal(size=(60_000, 3))
FEW = RNG.permutation(SORTED)[:900]
SMALL = {"effort": 0.01, "random_state": 0}  # the coreset then keeps under 10,000 rows


def inertia(centers, rows, weights=1):
    return np.sum(cdist(rows, centers, "sqeuclidean").min(1) * weights)


def filled(rows, n_batches=30, k=4, **options):
    coreset = Coreset(k, **SMALL | options)
    for batch in np.array_split(rows, n_batches):
        coreset.add(batch)
    return coreset


def test_a_coreset_of_every_row_is_exact():
    rows, weights = FEW.copy(), RNG.uniform(0, 2, 600)
    rows[[5, 800]] = np.nan
    coreset = Coreset(4).add(rows[:1]).add(rows[:0]).add(rows[1:300])
    model = bimodal.fit(coreset.add(rows[300:], sample_weight=weights), 4)
    usable, weights = ~np.isnan(rows[:, 0]), np.r_[np.ones(300), weights]
    assert (model.exact, model.n_skipped, coreset.n_rows) == (True, 2, 898)
    assert model.inertia == pytest.approx(inertia(model.centers, rows[usable], weights[usable]))
    assert (model.counts == np.bincount(cdist(rows[usable], model.centers).argmin(1))).all()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metric": "cosine"},
        {"standardize": True},
        {"standardize": True, "metric": "cosine"},
        {"feature_weight": [4, 1, 0]},
        {"missing": "ignore", "standardize": True},
    ],
    ids=str,
)
def test_a_drifting_stream_gives_the_fit_of_all_rows(options, tmp_path):
    rows = SORTED + np.array([20, 0, 0])
    if "missing" in options:
        rows[RNG.random(len(rows)) < 0.3, 1] = np.nan
    filled(rows[:40_000], **options).save(tmp_path / "a")
    coreset = Coreset.load(tmp_path / "a") + filled(rows[40_000:], **options)
    model, whole = (
        bimodal.fit(coreset, 4, random_state=0),
        bimodal.fit(rows, 4, random_state=0, **options),
    )
    assert coreset.n_kept < 10_000
    assert (model.exact, model.counts.sum(), model.metric) == (False, 60_000, whole.metric)
    assert model.evaluate(rows).inertia < 1.005 * whole.inertia
    assert model.inertia == pytest.approx(whole.inertia, rel=0.05)
    if model.standardize:
        np.testing.assert_allclose(model.space.shift, np.nanmean(rows, 0))
        np.testing.assert_allclose(model.space.scale, 1 / np.nanstd(rows, 0))


def test_noise_does_not_grow_with_the_additions_and_rare_rows_stay():
    far = np.full((10, 3), 3000.0)
    coreset, rng = Coreset(5, **SMALL).add(far), np.random.default_rng(3)
    for _ in range(400):
        coreset.add(SORTED[rng.integers(0, len(SORTED), 5000)] + 1e-6 * rng.random((5000, 3)))
    rows = coreset._contents.kept.blocks[0].rows
    assert len(np.unique(rows, axis=0)) == len(rows) - 9  # the far rows are alike
    drawn_once = Coreset(5, **SMALL).add(np.r_[far, SORTED])._contents.kept
    assert sampling_noise(coreset._contents.kept) < 1.2 * sampling_noise(drawn_once)
    model = bimodal.fit(coreset, 5, random_state=0)
    assert (model.counts[-1], model.centers[-1].tolist()) == (10, [3000] * 3)
    assert model.weights.sum() == pytest.approx(2_000_010, rel=0.01)
    assert inertia(model.centers, SORTED) < 1.005 * inertia(MEANS, SORTED)


def test_lazy_rows_are_read_once_and_a_fit_reads_nothing(client):
    reads = []

    def block(block_id=None):
        reads.append(block_id[0])
        return np.split(SORTED, 20)[block_id[0]]

    lazy = da.map_blocks(block, chunks=((3000,) * 20, (3,)), meta=np.empty((0, 0)))
    here = Coreset(4, **SMALL).add(lazy, client=False)
    model = bimodal.fit(here, 4, random_state=0, client=False)
    assert sorted(reads) == list(range(20))
    there = Coreset(4, **SMALL).add(da.from_array(SORTED, (3000, 3)), client=client)
    assert (bimodal.fit(there, 4, random_state=0, client=client).centers == model.centers).all()
    assert bimodal.fit(there, 4, init=model, client=client).inertia <= 1.0001 * model.inertia
    with pytest.raises(ValueError, match=r"client=.*iterator"):
        there.add(iter([FEW]), client=client)


def test_rows_are_copied_and_a_failed_add_leaves_no_trace():
    def failing():
        yield SORTED
        raise KeyboardInterrupt

    coreset = Coreset(4, **SMALL).add(buffer := FEW.copy())
    before = pickle.dumps(coreset)
    buffer[:] = np.inf
    for X in buffer, FEW[:, :2], failing(), coreset, "no such file.npy":
        with pytest.raises((ValueError, TypeError, OSError, KeyboardInterrupt)):
            coreset.add(X)
    assert pickle.dumps(coreset.add(iter([]))) == before


def test_columns_are_remembered_and_checked():
    table = pd.DataFrame(FEW, columns=list("abc")).assign(name="x")
    coreset = Coreset(4).add(table[:400], columns=["a", "b"]).add(table[400:][["name", "b", "a"]])
    model = bimodal.fit(coreset, 4)
    assert model.inertia == pytest.approx(inertia(model.centers, FEW[:, :2]))
    assert model.evaluate(table).inertia == pytest.approx(model.inertia)
    with pytest.raises(ValueError, match="'b'"):
        coreset.add(table.rename(columns={"b": "d"}))


def test_skipping_most_rows_is_refused_while_they_can_still_be_kept():
    holed = FEW.copy()
    holed[100:, 0] = np.nan
    with pytest.raises(ValueError, match="missing='ignore'"):
        Coreset(4).add(holed)
    assert Coreset(4, missing="skip").add(holed).n_skipped == 800


def test_decay_is_a_weight():
    coreset = Coreset(4, standardize=True).add(FEW[:300]).decay(0.5).add(FEW[300:600] + 3)
    model = bimodal.fit(coreset.decay(0.2).add(FEW[600:]), 4)
    rows, weights = np.r_[FEW[:300], FEW[300:600] + 3, FEW[600:]], np.repeat([0.1, 0.2, 1], 300)
    scale = np.diag(np.cov(rows.T, aweights=weights, bias=True)) ** -0.5
    assert model.inertia == pytest.approx(inertia(model.centers * scale, rows * scale, weights))
    assert coreset.weight == pytest.approx(weights.sum())
    for factor in 0, 1.5, np.nan:
        with pytest.raises(ValueError, match="factor"):
            coreset.decay(factor)


def test_faded_rows_give_way():
    coreset = filled(SORTED + 100)
    for _ in range(80):
        coreset.decay(1e-6).add(FEW)
    assert bimodal.fit(coreset, 4).evaluate(FEW).inertia < 1.001 * bimodal.fit(FEW, 4).inertia


def test_joining_changes_neither():
    parts = [Coreset(4), *(Coreset(4).add(rows) for rows in np.split(FEW, 3))]
    model = bimodal.fit(sum(parts).decay(0.5), 4)
    assert model.inertia == pytest.approx(inertia(model.centers, FEW, 0.5))
    assert [part.weight for part in parts] == [0, 300, 300, 300]


@pytest.mark.parametrize(
    "options",
    [
        {"k": 5},
        {"effort": 2},
        {"metric": "cosine"},
        {"standardize": True},
        {"missing": "ignore"},
        {"feature_weight": [1, 2, 3]},
    ],
    ids=str,
)
def test_unlike_coresets_are_not_joined(options):
    with pytest.raises(ValueError, match=f"different {next(iter(options))} "):
        Coreset(4).add(FEW) + Coreset(**{"k": 4} | options).add(FEW)


@pytest.mark.parametrize("other", [FEW[:, :2], pd.DataFrame(FEW, columns=list("bac"))])
def test_coresets_of_other_features_are_not_joined(other):
    with pytest.raises(ValueError, match="different features"):
        Coreset(4).add(pd.DataFrame(FEW, columns=list("abc"))) + Coreset(4).add(other)


@pytest.mark.parametrize(
    "options",
    [
        {"k": 5},
        {"labels": "out.zarr"},
        {"checkpoint": "fit.checkpoint"},
        {"algorithm": "lloyd"},
        {"max_passes": 0.5},
        {"sample_weight": np.ones(900)},
        {"columns": [0]},
        {"device": "cuda"},
        {"metric": "cosine"},
        {"standardize": True},
        {"missing": "ignore"},
        {"feature_weight": [1, 2, 3]},
    ],
    ids=lambda options: next(iter(options)),
)
def test_options_that_a_coreset_cannot_serve(options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=f"{next(iter(options))}.*Coreset"):
        bimodal.fit(Coreset(4).add(FEW), **{"k": 4} | options)
    assert not [*tmp_path.iterdir()]


def test_too_few_rows():
    with pytest.raises(ValueError, match="empty"):
        bimodal.fit(Coreset(4), 4)
    with pytest.raises(ValueError, match="at least 4 rows"):
        bimodal.fit(Coreset(4).add(FEW[:3]), 4)


def test_sweeps_limits_and_callbacks():
    coreset = filled(SORTED, k=7)
    best = bimodal.fit(coreset, 4, random_state=0)
    assert bimodal.sweep(coreset, range(2, 8))[4].inertia == pytest.approx(best.inertia, rel=1e-3)
    for init in None, best, best.centers:
        for options in {"time_limit": 0.1}, {"callback": lambda event: True}:
            model = bimodal.fit(coreset, 4, init=init, **options)
            assert (model.exact, model.counts.sum()) == (False, 60_000)


@pytest.mark.parametrize("k", [30, 200])
def test_an_update_keeps_the_numbers_and_finds_a_new_group(k):
    rng = np.random.default_rng(k)
    old, new = np.split(rng.random((22_000, 4)), [20_000])  # with no groups, all optima are alike
    coreset = Coreset(k, random_state=0).add(old)
    first = bimodal.fit(coreset, k, random_state=0)
    second = bimodal.fit(coreset.add(new), k, init=first, random_state=1)
    assert np.mean(second.predict(old) == first.predict(old)) > 0.88
    assert second.inertia <= first.evaluate(np.r_[old, new]).inertia
    assert second.inertia < 1.01 * bimodal.fit(coreset, k, random_state=0).inertia
    third = bimodal.fit(coreset.add(np.full((10, 4), 30.0)), k, init=second, random_state=2)
    assert third.counts[third.predict([[30.0] * 4])] == 10
    assert np.mean(third.predict(old) == second.predict(old)) > 0.75


@pytest.mark.parametrize("k", [10, 150])
def test_an_update_catches_up_with_very_different_rows(k):
    rng = np.random.default_rng(k)
    coreset = Coreset(k).add(rng.random((2000, 4)))
    first = bimodal.fit(coreset, k, random_state=0)
    coreset.add(rng.normal(size=(20_000, 4)) + rng.integers(0, 9, (20_000, 1)))
    updated, refit = (bimodal.fit(coreset, k, init=init, random_state=0) for init in (first, None))
    assert updated.inertia < 1.005 * refit.inertia


def test_skipped_sparse_rows_do_not_spoil_the_file_of_dense_ones(tmp_path):
    coreset = Coreset(2).add(np.eye(3))
    with pytest.raises(TypeError, match="both sparse and dense"):
        coreset.add(csr_array(np.full((2, 3), np.nan)))
    coreset.save(tmp_path / "a")
    assert Coreset.load(tmp_path / "a").n_rows == 3


def test_a_column_of_weights_is_remembered(tmp_path):
    day = pd.DataFrame({"x": np.arange(10.0), "w": 100.0})
    (Coreset(2) + Coreset(2).add(day, sample_weight="w")).save(tmp_path / "a")
    coreset = Coreset.load(tmp_path / "a").add(day)
    assert coreset.weight == 2000
    with pytest.raises(ValueError, match="sample_weight='w' from earlier rows"):
        coreset.add(day[["x"]])
    assert coreset.add(day, sample_weight=np.ones(10)).add(day).weight == 3010


def test_skipped_rows_are_shown():
    assert "n_skipped=1" in repr(Coreset(2).add([[0.0], [np.nan]]))
