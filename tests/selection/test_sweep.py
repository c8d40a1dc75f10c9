import json
import os
import pickle
from collections import Counter
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from brute_force import assert_exact
from planted import counting_reads
from sklearn.metrics import calinski_harabasz_score, silhouette_score

import bimodal
from bimodal import events
from bimodal.assignment.nearest import Finder
from bimodal.assignment.tally import tally_blocks
from bimodal.fitting.phases.search import polish_centers, search_coreset
from bimodal.fitting.sweep import keep_falling
from bimodal.rows.block import Block
from bimodal.rows.space import Space
from bimodal.search.lloyd import Measured


def three_groups(scale=1):
    groups = np.repeat([0, 1, 2], np.array([3000, 2000, 1000]) * scale)
    noise = np.random.default_rng(0).normal(size=(len(groups), 2))
    return np.array([[0, 0], [20, 0], [0, 20]])[groups] + noise


def counted(rows, reads):
    def read(block, block_id=None):
        reads[block_id[0]] += 1
        return block

    return da.from_array(rows, chunks=(len(rows) // 6, -1)).map_blocks(read, meta=rows[:0])


def public(name):
    if "BIMODAL_DATA" not in os.environ:
        pytest.skip("BIMODAL_DATA does not name the folder of public data sets")
    folder = Path(os.environ["BIMODAL_DATA"])
    entry = json.loads((folder / "datasets.json").read_text("utf-8"))[name]
    with np.load(folder / entry["file"]) as stored:
        return stored["X"] / stored.get("scale", 1.0)


def inertias(models):
    return np.array([model.inertia for model in models.values()])


@pytest.mark.parametrize(("scale", "n_reads"), [(1, 1), (50, 2)])
def test_a_sweep_reads_as_often_as_one_fit_and_every_model_is_exact(scale, n_reads):
    rows, by_fit, by_sweep = three_groups(scale), Counter(), Counter()
    bimodal.fit(counted(rows, by_fit), 3, random_state=0, client=False)
    models = bimodal.sweep(counted(rows, by_sweep), range(1, 9), random_state=0, client=False)
    assert by_fit == by_sweep == dict.fromkeys(range(6), n_reads)
    assert list(models) == list(range(1, 9))
    assert (np.diff(inertias(models)) < 0).all()
    assert models.best.counts.tolist() == [3000 * scale, 2000 * scale, 1000 * scale]
    for model in models.values():
        assert_exact(model, rows)


def test_the_same_bits_on_a_cluster(client):
    rows = da.from_array(three_groups(30), chunks=(40_000, 2)) + 0
    here, there = (
        bimodal.sweep(rows, [5, 2, 5, 3], random_state=1, client=c) for c in (False, client)
    )
    assert here.table == there.table
    for k in (2, 3, 5):
        np.testing.assert_array_equal(here[k].centers, there[k].centers)


@pytest.mark.parametrize(("name", "k"), [("s1", 15), ("r15", 15), ("d31", 31), ("unbalance", 8)])
def test_public_sets_get_their_k_and_models_as_good_as_separate_fits(name, k):
    rows = public(name)
    models = bimodal.sweep(rows, range(2, 41), random_state=0, client=False)
    assert models.suggested_k == k
    assert f"k={k}" in models.reason
    separate = {k: bimodal.fit(rows, k, random_state=0, client=False) for k in models}
    excess = inertias(models) / inertias(separate) - 1
    assert excess.mean() < 0.001
    assert excess.max() < 0.0075
    assert (np.diff(inertias(models)) <= 0).all()


@pytest.mark.parametrize("offset", [0, 1e9])
def test_scores_agree_with_scikit_learn(offset):
    rows = three_groups()[::4] + offset
    rows[0] += 500  # a row alone in its cluster
    models = bimodal.sweep(rows, range(1, 7), random_state=0, client=False)
    assert np.isnan(models.table[0][2:]).all()
    for k, inertia, variance_ratio, silhouette in models.table[1:]:
        labels = models[k].predict(rows)
        assert inertia == models[k].inertia
        assert variance_ratio == pytest.approx(calinski_harabasz_score(rows - offset, labels))
        assert silhouette == pytest.approx(silhouette_score(rows - offset, labels), abs=1e-5)


def test_the_sampled_silhouette_estimates_that_of_all_rows():
    rows = three_groups()
    models = bimodal.sweep(rows, [2, 5], random_state=0, client=False)
    for score in models.table:
        whole = silhouette_score(rows, models[score.k].predict(rows))
        assert score.silhouette == pytest.approx(whole, abs=0.02)


@pytest.mark.parametrize("options", [{"metric": "cosine"}, {"standardize": True}, {}])
def test_weights_missing_rows_and_metrics_mean_what_they_do_in_a_fit(options):
    rows = three_groups(20) - 7
    rows[::10] = np.nan
    weights = np.random.default_rng(1).integers(0, 3, len(rows)).astype(float)
    options = options | {"sample_weight": weights, "random_state": 0, "client": False}
    models = bimodal.sweep(da.from_array(rows, (30_000, 2)) + 0, range(2, 6), **options)
    assert models.suggested_k == 3
    assert models.best.inertia == pytest.approx(bimodal.fit(rows, 3, **options).inertia, rel=1e-3)
    for model in models.values():
        measured = model.evaluate(rows, sample_weight=weights, client=False)
        assert (model.inertia, model.n_skipped) == (pytest.approx(measured.inertia), 12_000)


@pytest.mark.parametrize("may_read", [True, False])
def test_a_result_above_its_neighbour_s_is_replaced(may_read):
    def measure(centers):
        return Measured(centers, tally_blocks([Block(rows)], 0, Finder(centers), Space()), Space())

    rows = three_groups()
    results = {k: measure(rows[:k].copy()) for k in (4, 6, 7)}  # all in one group
    results = {3: measure(rows[[0, 3000, 5000]]), **results}
    keep_falling(results, lambda grown: list(map(measure, grown)) if may_read else None)
    assert (np.diff([found.tally.inertia for found in results.values()]) <= 0).all()
    for k, found in results.items():
        assert len(found.centers) == k
        np.testing.assert_array_equal(found.tally.counts, measure(found.centers).tally.counts)
        assert found.tally.counts.all() or not may_read


def test_few_and_many_centres_in_one_sweep():
    groups = np.arange(150_000) % 100
    noise = np.random.default_rng(0).normal(size=(len(groups), 2))
    rows = 10 * np.c_[groups // 10, groups % 10] + noise
    models = bimodal.sweep(rows, [4, 60, 80, 100, 120], random_state=0, client=False)
    assert models.suggested_k == 100
    assert (np.diff(inertias(models)) < 0).all()
    assert models[100].counts.tolist() == [1500] * 100
    assert_exact(models[80], rows)


def test_max_passes_counts_the_read_that_refills_the_coreset(monkeypatch):
    def remeasuring(results, remeasure):
        remeasure([results[20].centers])

    rows = np.random.default_rng(0).random((1_000_000, 2))
    rows[25_000:] = np.nan
    X, reads = counting_reads(rows, 25_000)
    monkeypatch.setattr("bimodal.fitting.sweep.keep_falling", remeasuring)
    models = bimodal.sweep(X, [20, 25], max_passes=3, random_state=0, client=False)
    assert (reads.count(0), reads.count(1)) == (3, 2)
    assert models[25].inertia == pytest.approx(models[25].evaluate(rows).inertia, rel=1e-9)


def test_one_read_gives_estimates_and_says_so():
    reads = Counter()
    models = bimodal.sweep(
        counted(three_groups(50), reads), range(2, 6), max_passes=1, client=False
    )
    assert set(reads.values()) == {1}
    assert not any(model.exact for model in models.values())
    assert str(models).endswith("All figures are estimates.")


@pytest.mark.parametrize(
    ("kind", "reached"), [(events.BlocksRead, [2]), (events.SweepStep, [2, 3])]
)
def test_a_stopped_sweep_keeps_what_it_reached(kind, reached):
    def stop(event):
        return isinstance(event, kind) and getattr(event, "k", 4) == 4

    rows = counted(three_groups(50), Counter())
    models = bimodal.sweep(rows, range(2, 9), callback=stop, client=False)
    assert [len(model.centers) for model in models.values()] == list(models) == reached
    assert models[2].history[-1].stopped == "callback"
    assert not models[2].exact


def test_inertia_does_not_rise_in_a_stopped_sweep(monkeypatch):
    def spoil_three(run, held, search, *args, **options):
        found = search_coreset(run, held, search, *args, **options)
        return polish_centers(run, held, rows[:3], None) if search.k == 3 else found

    def stop(event):
        return isinstance(event, events.SweepStep) and event.k == 4

    rows = three_groups()
    monkeypatch.setattr("bimodal.fitting.sweep.search_coreset", spoil_three)
    with pytest.warns(UserWarning, match="spare"):
        models = bimodal.sweep(rows, range(2, 6), callback=stop, random_state=0, client=False)
    assert models[3].inertia == models[2].inertia
    assert_exact(models[3], rows)


@pytest.mark.parametrize("scale", [1e-200, 1e140])
def test_the_suggestion_does_not_depend_on_the_unit(scale):
    plain, scaled = (
        bimodal.sweep(three_groups() * unit, range(2, 6), random_state=0) for unit in (1, scale)
    )
    assert plain.suggested_k == scaled.suggested_k == 3


def test_the_reason_admits_doubt():
    uniform = np.random.default_rng(0).random((2000, 2))
    assert "no sharp elbow" in bimodal.sweep(uniform, range(2, 12), random_state=0).reason
    assert "Sweep further" in bimodal.sweep(three_groups(), [2, 3], random_state=0).reason


def test_fewer_distinct_rows_than_k():
    rows = np.repeat([[1.0, 1], [5, 5], [9, 1]], 100, axis=0)
    with pytest.warns(UserWarning, match="distinct"):
        models = bimodal.sweep(rows, range(1, 7), client=False)
    assert models.suggested_k == 3
    assert inertias(models)[2:].tolist() == [0] * 4


def test_table_plot_and_pickle():
    models = pickle.loads(pickle.dumps(bimodal.sweep(three_groups(), range(1, 5), random_state=0)))
    lines = str(models).splitlines()
    assert lines[0].split() == ["k", "inertia", "Calinski-Harabasz", "silhouette"]
    assert lines[3].split()[:2] == ["3", "11976.43"]
    assert lines[-1].startswith("Suggested k: 3. Inertia falls")
    assert "<th>11976.43</th>" in models._repr_html_()
    axes = models.plot()
    assert [ax.get_ylabel() for ax in axes] == lines[0].split()[1:]
    np.testing.assert_array_equal(axes[0].lines[0].get_ydata(), inertias(models))
    legs = [event for event in models[3].history if isinstance(event, events.NewIncumbent)]
    assert {len(event.shares) for event in legs} == {3}


@pytest.mark.parametrize(
    ("ks", "options", "error", "message"),
    [
        (5, {}, TypeError, "several whole numbers"),
        ([], {}, ValueError, "ks is empty"),
        ([0, 1], {}, ValueError, "Each k must be at least 1"),
        ([2.5], {}, TypeError, "whole number, not 2.5"),
        ([2, 11], {}, ValueError, "k=11 needs at least 11 rows"),
        ([2], {"time_limit": 3}, TypeError, "does not take time_limit"),
        ([2], {"efort": 3}, TypeError, r"sweep\(\) got an unexpected keyword argument 'efort'"),
    ],
)
def test_bad_requests(ks, options, error, message):
    with pytest.raises(error, match=message):
        bimodal.sweep(three_groups()[:10], ks, **options)
