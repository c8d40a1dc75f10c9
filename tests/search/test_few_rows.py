"""The search on a table of distances: true inertias, true optima, and no cliff around it."""

import itertools

import numpy as np
import pytest
from sklearn.cluster import KMeans

import bimodal
from bimodal.kernels.random import make_stream
from bimodal.rows.packing import pack_rows
from bimodal.search.few_rows.search import FewRowsSearch
from bimodal.search.few_rows.swaps import pair_table, search_table
from bimodal.search.plan import plan_search


def inertia_of(rows, weights, labels):
    total = 0.0
    for label in np.unique(labels):
        own, masses = rows[labels == label], weights[labels == label]
        total += masses @ ((own - np.average(own, 0, masses)) ** 2).sum(axis=1)
    return total


def least_inertia(costs, k):
    """The proven optimum, from `costs[i][j]`: the inertia of sorted rows i to j as one cluster."""
    best = costs[0]
    for _ in range(k - 1):
        best = (best[:, None] + costs).min(axis=0)
    return best[-1]


@pytest.mark.parametrize("n_given", [None, 3, 12, 30])
@pytest.mark.parametrize(("n_rows", "far"), [(37, 1), (64, 1e9), (203, 1e4)])
def test_any_labels_become_k_clusters_that_no_single_move_improves(n_rows, far, n_given):
    rng = np.random.default_rng(n_rows)
    rows, weights = rng.standard_t(2, (n_rows, 7)), rng.lognormal(0, 2, n_rows)
    rows[5] *= far
    table = pair_table(pack_rows(rows, weights))
    squares = ((rows[:, None] - rows) ** 2).sum(axis=2)
    np.testing.assert_allclose(table.distances[:, :n_rows], squares, rtol=1e-12)
    given = None if n_given is None else rng.integers(n_given, size=n_rows, dtype=np.int32)
    labels, inertia, _ = search_table(table, given, 12, 10**6, make_stream(0))
    assert len(set(labels)) == 12
    assert inertia == pytest.approx(inertia_of(rows, weights, labels), rel=1e-7)
    for row, label in itertools.product(range(0, n_rows, 9), set(labels)):
        moved = np.where(np.arange(n_rows) == row, label, labels)
        assert inertia_of(rows, weights, moved) >= inertia * (1 - 1e-7)


@pytest.mark.parametrize(("n_rows", "k"), [(150, 25), (200, 40), (300, 50)])
def test_the_default_finds_the_proven_optimum_of_rows_on_a_line(n_rows, k):
    rng = np.random.default_rng(k)
    places = np.sort(rng.lognormal(size=n_rows))
    costs = np.full((n_rows + 1, n_rows + 1), np.inf)
    for start in range(n_rows):
        run = places[start:] - places[start]
        sizes = np.arange(1, len(run) + 1)
        costs[start, start + 1 :] = (run**2).cumsum() - run.cumsum() ** 2 / sizes
    rows = rng.permutation(places)[:, None] * [0.6, 0.8]
    for seed in range(3):
        model = bimodal.fit(rows, k, random_state=seed, client=False)
        assert model.inertia == pytest.approx(least_inertia(costs, k), rel=1e-6)


def test_few_distinct_rows_each_get_a_centre():
    rows = np.random.default_rng(0).normal(size=(9, 3)).repeat(20, axis=0)
    with pytest.warns(UserWarning, match="distinct"):
        assert bimodal.fit(rows, 30, random_state=0, client=False).inertia < 1e-20


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("k", [10, 80, 81])
def test_few_wide_rows_beat_scikit_learn_with_work_that_ignores_their_width(k, metric):
    rows = np.random.default_rng(0).random((180, 1000)) - 0.45
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    model = bimodal.fit(rows, k, metric=metric, random_state=0, client=False)
    peer = KMeans(k, n_init=3, random_state=0).fit(rows).cluster_centers_
    if metric == "cosine":
        peer /= np.linalg.norm(peer, axis=1, keepdims=True)
    ours, theirs = (
        sum(((centers - row) ** 2).sum(axis=1).min() for row in rows)
        for centers in (model.centers, peer)
    )
    assert ours < theirs
    wide, wider = (plan_search(180, width, k, 1) for width in (5000, 500_000))
    assert isinstance(wide, FewRowsSearch)
    assert wide.rounds == wider.rounds
