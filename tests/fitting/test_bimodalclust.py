"""BiModalClust and Big-means."""

import numpy as np
import pytest
from brute_force import assert_exact, brute_force
from planted import BLOBS, UNIFORM, counting_reads

import bimodal
from bimodal import BigMeans, BiModalClust
from bimodal.coreset import size as coreset_size
from bimodal.events import LegFinished, NewIncumbent, PhaseStarted, Planned
from bimodal.rows.packing import slice_packed
from bimodal.search.published import bimodalclust


def events(model, kind):
    return [event for event in model.history if isinstance(event, kind)]


@pytest.fixture
def searches(monkeypatch):
    """Each step's sample rows, starting centres and result, from the real search."""
    calls, search = [], bimodalclust.search_packed

    def watched(sample, start, *others):
        found = search(sample, start, *others)
        calls.append((sample.rows.copy(), start.copy(), found))
        return found

    monkeypatch.setattr(bimodalclust, "search_packed", watched)
    return calls


def replay(searches):
    """For each step: the incumbent before it, what it kept of that, and whether it set a record."""
    incumbent, record = None, np.inf
    for _, start, found in searches:
        kept = incumbent is not None and (start[:, None] == incumbent).all(axis=2).any(axis=1)
        yield incumbent, int(np.sum(kept)), found.inertia < record
        if found.inertia < record:
            incumbent, record = found.centers, found.inertia


def test_section_5_3_bimodalclust_leaves_the_optimum_in_which_lloyd_stays():
    rng = np.random.default_rng(0)
    means = np.array([[0.2, 0.5], [0.7, 0.8], [0.5, 1.0]])
    groups = np.repeat([0, 1, 2], [3000, 1500, 1500])
    X = means[groups] + np.array([0.15, 0.08, 0.1])[groups, None] * rng.normal(size=(6000, 2))
    start, truth = [[0.1, 0.2], [0.1, 0.15], [0.5, 1.0]], brute_force(X, means).inertia

    def ratios(algorithm, n_seeds):
        fits = (
            bimodal.fit(X, 3, algorithm=algorithm, init=start, random_state=s)
            for s in range(n_seeds)
        )
        return np.array([model.inertia for model in fits]) / truth

    assert ratios("lloyd", 1) > 1.1
    assert ratios(BiModalClust(sample_size=700, n_steps=200), 10).max() < 1.01
    # The means of the paper's 70 rows are a few percent off, so only its luckier runs come as near.
    from_70_rows = ratios(BiModalClust(sample_size=70, n_steps=200), 30)
    assert from_70_rows.min() < 1.01
    assert np.median(from_70_rows) < 1.05


@pytest.mark.parametrize("change", ["cyclic", "sequential"])
def test_steps_shake_p_centres_of_the_incumbent_and_accept_by_record(searches, change):
    algorithm = BiModalClust(sample_size=500, p_max=3, n_steps=60, change=change)
    model = bimodal.fit(UNIFORM, 8, algorithm=algorithm, random_state=0)
    assert len(searches) == 60
    assert len({rows.tobytes() for rows, _, _ in searches}) == 60
    assert {len(rows) for rows, _, _ in searches} == {500}
    p, accepted = 1, [0, 0, 0]
    for incumbent, n_kept, improved in replay(searches):
        if incumbent is not None:
            assert n_kept == 8 - p
            accepted[p - 1] += improved
        p = 1 if p == 3 or (improved and change == "sequential") else p + 1
    legs = events(model, LegFinished)
    assert np.sum([leg.accepted for leg in legs], axis=0).tolist() == accepted != [0, 0, 0]
    # The model is the record holder itself, with nothing done to it afterwards.
    holder = min((found for _, _, found in searches), key=lambda found: found.inertia).centers
    ours, theirs = (
        np.sort(centers[:, 0] - centers[:, 0].min()) for centers in (model.centers, holder)
    )
    np.testing.assert_allclose(ours / ours[-1], theirs / theirs[-1], atol=1e-6)


def test_uniform_shaking_moves_centres_to_rows_of_the_sample(searches):
    algorithm = BiModalClust(sample_size=500, n_steps=9, shaking="uniform")
    bimodal.fit(UNIFORM, 8, algorithm=algorithm, random_state=0)
    on_rows = [(start[:, None] == rows).all(axis=2).any(axis=1) for rows, start, _ in searches[1:]]
    assert [(len(flags), flags.sum()) for flags in on_rows] == [(8, p) for p in (2, 3, 4, 1) * 2]


def test_big_means_reseeds_degenerate_centres_and_no_others(searches):
    start = [[0, 0], [20, 0], [1e4, 1e4]]
    algorithm = BigMeans(sample_size=300, n_steps=12)
    model = bimodal.fit(BLOBS, 3, algorithm=algorithm, init=start, random_state=0)
    assert [len(start) for _, start, _ in searches] == [3, 2] + [3] * 10
    assert model.counts.tolist() == [3000, 2000, 1000]


def test_bimodalclust_finds_what_big_means_misses():
    groups = np.repeat(np.arange(64), 100)
    X = 7 * np.c_[groups // 8, groups % 8] + np.random.default_rng(0).normal(size=(6400, 2))
    planted = brute_force(X, [X[groups == group].mean(axis=0) for group in range(64)]).inertia
    shaken, unshaken = (
        [
            bimodal.fit(X, 64, algorithm=kind(sample_size=3000), random_state=s).inertia
            for s in range(3)
        ]
        for kind in (BiModalClust, BigMeans)
    )
    assert max(shaken) < 1.03 * planted < 1.1 * planted < np.mean(unshaken)


@pytest.mark.parametrize("kind", [BiModalClust, BigMeans])
@pytest.mark.parametrize("strategy", ["sequential", "inner", "competitive", "collective", "hybrid"])
def test_each_strategy_starts_its_legs_where_its_name_says(kind, strategy):
    n_lanes = 1 if strategy in ("sequential", "inner") else 3
    algorithm = kind(sample_size=400, n_steps=48)
    model = bimodal.fit(
        UNIFORM, 10, algorithm=algorithm, strategy=strategy, n_lanes=n_lanes, random_state=0
    )
    assert_exact(model, UNIFORM)
    (planned,), legs = events(model, Planned), events(model, LegFinished)
    assert (planned.algorithm, planned.strategy, planned.n_lanes) == (kind.name, strategy, n_lanes)
    assert sum(leg.n_steps for leg in legs) == 48
    borrowing = {leg.leg for leg in legs if leg.started_from != leg.lane}
    assert borrowing == {"collective": {*range(1, 8)}, "hybrid": {4, 5, 6, 7}}.get(strategy, set())
    assert events(model, NewIncumbent)[-1].inertia == min(leg.inertia for leg in legs)


def test_inner_divides_a_large_sample_and_ends_as_well(monkeypatch):
    spans = []
    monkeypatch.setattr(
        "bimodal.search.small_k.inner.slice_packed",
        lambda *a: spans.append(a[1].start) or slice_packed(*a),
    )
    X = np.random.default_rng(0).random((30_000, 12))
    algorithm = BiModalClust(sample_size=25_000, n_steps=3)
    inner, alone = (
        bimodal.fit(X, 24, algorithm=algorithm, strategy=strategy, random_state=0)
        for strategy in ("inner", "sequential")
    )
    assert_exact(inner, X)
    assert len(set(spans)) > 1
    assert inner.inertia == pytest.approx(alone.inertia, rel=1e-4)


@pytest.mark.parametrize(("max_passes", "n_reads"), [(None, 5), (3, 3), (2, 2), (1, 1)])
def test_a_long_run_refreshes_its_coreset_within_max_passes(monkeypatch, max_passes, n_reads):
    monkeypatch.setattr(coreset_size, "_CORESET_BYTES", 32 * 500)
    X, reads = counting_reads(UNIFORM, 1000)
    algorithm = BiModalClust(sample_size=100, n_steps=300)
    model = bimodal.fit(X, 5, algorithm=algorithm, max_passes=max_passes, client=False)
    assert np.bincount(reads).tolist() == [n_reads] * 6
    assert model.exact == (n_reads > 1)
    assert sum(leg.n_steps for leg in events(model, LegFinished)) == 300


def test_a_refreshed_coreset_holds_other_rows(monkeypatch, searches):
    monkeypatch.setattr(coreset_size, "_CORESET_BYTES", 32 * 500)
    bimodal.fit(UNIFORM, 5, algorithm=BigMeans(sample_size=100, n_steps=300), random_state=0)
    assert 1700 < len(np.unique(np.concatenate([rows for rows, _, _ in searches]), axis=0)) <= 2000


def test_against_the_clock_lanes_share_and_the_coreset_is_refreshed(monkeypatch):
    monkeypatch.setattr(coreset_size, "_CORESET_BYTES", 32 * 500)
    # However long the first read takes, a second is wanted and there is time to start it.
    monkeypatch.setattr("bimodal.fitting.bimodalclust._LEAST_SECONDS", 1e-6)
    monkeypatch.setattr("bimodal.fitting.bimodalclust._READING_SHARE", 1e6)
    monkeypatch.setattr("bimodal.fitting.budget._GRACE", 1e6)
    algorithm = BiModalClust(sample_size=100)
    bimodal.fit(UNIFORM, 5, algorithm=algorithm, effort=0.01)  # compiles
    model = bimodal.fit(UNIFORM, 5, algorithm=algorithm, time_limit=3, max_passes=3)
    assert [event.phase for event in events(model, PhaseStarted)].count("read") == 2
    assert events(model, Planned)[0].strategy == "hybrid"
    assert sum(leg.n_steps for leg in events(model, LegFinished)) > 0
