"""The kernels of the large-k search give what plain NumPy does, on both processors."""

import numpy as np
import pytest
from brute_force import brute_force

from bimodal.device import to_host
from bimodal.kernels.search.large_k import EVEN_SHARE, MOST_GIVE
from bimodal.rows.buffers import read_only
from bimodal.search.large_k import moves
from bimodal.search.large_k.clusters import Clusters

K = 70


@pytest.fixture(params=[(5, "f4"), (72, "f4"), (9, "f8")], ids=str)
def case(request, put):
    """Clusters of random rows, of which the last few are free."""
    (width, dtype), rng = request.param, np.random.default_rng(0)
    rows, weights = (
        rng.normal(size=(900, width)).astype(dtype),
        rng.uniform(1, 2, 900).astype(dtype),
    )
    labels = rng.integers(K, size=900).astype(np.int32)
    clusters = Clusters.of(read_only(put(rows)), read_only(put(weights)), put(labels), K + 3, False)
    return clusters.partition, rows, weights, labels


def hartigan_costs(partition, rows, weights, labels):
    squares = brute_force(rows, to_host(partition.means)[:K]).squares
    shares = (weights[:, None] / partition.masses[:K]).clip(0, MOST_GIVE)
    return squares / (1 + np.where(labels[:, None] == np.arange(K), -shares, shares))


def give(partition):
    return np.r_[1 / partition.masses[:K], np.zeros(3)]


def test_regrouping(put, case):
    old, rows, weights, labels = case
    labels = np.where(labels == 3, 71, labels).astype(np.int32)
    new, changed = moves.regroup(old, put(labels))
    assert np.flatnonzero(changed).tolist() == [3, 71]
    np.testing.assert_array_equal(to_host(new.grouping.order), labels.argsort(kind="stable"))
    np.testing.assert_array_equal(np.diff(new.grouping.starts), np.bincount(labels, None, K + 3))
    np.testing.assert_allclose(new.masses, np.bincount(labels, weights, K + 3))
    for cluster in np.unique(labels):
        own, shares = rows[labels == cluster], weights[labels == cluster]
        mean = np.average(own, axis=0, weights=shares)
        np.testing.assert_allclose(to_host(new.means)[cluster], mean, atol=1e-5)
        assert new.inertias[cluster] == pytest.approx(shares @ ((own - mean) ** 2).sum(1), rel=1e-5)


def test_rows_choose_their_cheapest_candidate(case):
    partition, rows, _, labels = case
    candidates = np.random.default_rng(1).integers(-1, K, (K + 3, 6)).astype(np.int32)
    candidates[candidates == np.arange(K + 3)[:, None]] = -1
    due = np.arange(0, K, 2)
    chosen = to_host(moves.choose(partition, due, partition.means, candidates, give(partition)))
    offered = np.where(
        (candidates[labels] < 0) | (labels[:, None] % 2), labels[:, None], candidates[labels]
    )
    costs, places = hartigan_costs(*case), np.arange(len(rows))
    least = np.take_along_axis(costs, np.c_[labels, offered], axis=1).min(axis=1)
    np.testing.assert_allclose(costs[places, chosen], least, rtol=1e-4)


def test_a_sweep_gains_much_of_what_it_could(case):
    partition, rows, weights, labels = case
    chosen, gain = moves.reassign(partition, partition.means, give(partition), 3)
    costs, places = hartigan_costs(*case) * weights[:, None], np.arange(len(rows))
    gains = costs[places, labels] - costs[places, to_host(chosen)]
    assert not gains[places % 3 > 0].any()
    assert gain == pytest.approx(gains.sum(), rel=1e-3)
    assert gain > 0.5 * (costs[places, labels] - costs.min(axis=1))[::3].sum()


def test_seeds_are_the_rows_at_their_marks(case):
    partition, rows, weights, labels = case
    clusters, firsts, marks = (
        np.array([4, 9]),
        np.array([0, 3, 5]),
        np.array([0, 0.3, 0.8, 0.5, 1.0]),
    )
    seeds = to_host(moves.draw(partition, clusters, firsts, marks))
    for seed, cluster, mark in zip(seeds, clusters.repeat([3, 2]), marks, strict=True):
        own, shares = rows[labels == cluster], weights[labels == cluster]
        costs = shares * ((own - to_host(partition.means)[cluster]) ** 2).sum(axis=1)
        ends = (
            EVEN_SHARE * shares / shares.sum() + (1 - EVEN_SHARE) * costs / costs.sum()
        ).cumsum()
        np.testing.assert_array_equal(seed, own[ends[:-1].searchsorted(mark)])


@pytest.mark.parametrize(("k", "m"), [(3, 5), (130, 33), (1100, 4)])
def test_neighbors_come_nearest_first(put, k, m):
    centers = np.random.default_rng(0).normal(size=(k, 35)).astype(np.float32)
    nearest, distances = moves.neighbors(put(centers), m)
    squares = brute_force(centers, centers).squares
    expected = np.sort(squares, axis=1)[:, :m]
    np.testing.assert_allclose(distances[:, :k], expected, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(np.take_along_axis(squares, nearest[:, :k], 1), expected, rtol=1e-4)
    assert (nearest[:, k:] == -1).all()


def test_a_far_row_is_found_and_cut_off(put):
    rows, labels = np.random.default_rng(0).normal(size=(300, 5)), np.arange(300, dtype="i4") % 3
    rows[100] += 50
    clusters = Clusters.of(
        read_only(put(rows)), read_only(put(np.ones(300))), put(labels), 4, False
    )
    picks, gains = clusters.worst_rows()
    assert picks[gains.argmax()] == 100
    after = clusters.cut_off(np.array([1]), picks[[1]])
    assert after.sizes.tolist() == [100, 99, 100, 1]
    assert clusters.inertia - after.inertia == pytest.approx(gains[1])
