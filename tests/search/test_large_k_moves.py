"""Each kernel of the large-k search, against its plain NumPy twin."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from bimodal.kernels.search.large_k import EVEN_SHARE, MOST_GIVE
from bimodal.rows.buffers import read_only
from bimodal.search.large_k import moves
from bimodal.search.large_k.clusters import Clusters, match

seeded = settings(max_examples=20, deadline=None, derandomize=True, database=None)


@st.composite
def divided_rows(draw, ks=(2, 5, 40), widths=(1, 3, 8, 37, 130), offsets=(0, 1000)):
    """A maker of clusters of very different weights, the last one free, and of a generator."""
    k, width, offset = (draw(st.sampled_from(options)) for options in (ks, widths, offsets))
    random, dtype = (
        np.random.default_rng(draw(st.integers(0, 1000))),
        draw(st.sampled_from(["f4", "f8"])),
    )
    rows = (offset + random.normal(size=(k * draw(st.integers(3, 25)), width))).astype(dtype)
    weights = (10 ** random.uniform(-draw(st.sampled_from([0, 1, 12])), 0, len(rows))).astype(dtype)
    labels = cdist(rows, rows[:k]).argmin(axis=1).astype(np.int32)
    return lambda: (Clusters.of(read_only(rows), read_only(weights), labels, k + 1, False), random)


def hartigan_costs(clusters, give):
    """(n, k): what each row costs in each cluster."""
    rows, weights, (labels, *_), *_ = clusters.partition
    shares = np.minimum(weights[:, None] * give, MOST_GIVE)
    shares[np.arange(len(rows)), labels] *= -1
    return np.where(
        clusters.live, cdist(rows, clusters.centers, "sqeuclidean") / (1 + shares), np.inf
    )


def assert_summed(partition):
    rows, weights, (labels, order, starts), means, masses, inertias = partition
    np.testing.assert_array_equal(order, np.argsort(labels, kind="stable"))
    np.testing.assert_array_equal(np.diff(starts), np.bincount(labels, minlength=len(masses)))
    np.testing.assert_allclose(masses, np.bincount(labels, weights, len(masses)), rtol=1e-12)
    blur = 8 * np.finfo(rows.dtype).eps * np.abs(rows).max()  # means are kept in the rows' type
    for cluster in np.unique(labels):
        own, weight = (
            rows[labels == cluster].astype(float),
            weights[labels == cluster].astype(float),
        )
        mean = np.average(own, axis=0, weights=weight)
        inertia = weight @ ((own - mean) ** 2).sum(axis=1)
        np.testing.assert_allclose(means[cluster], mean, rtol=0, atol=blur)
        np.testing.assert_allclose(
            inertias[cluster], inertia, rtol=1e-6, atol=blur * weight.sum() * rows.shape[1]
        )


@seeded
@given(divided_rows(), st.sampled_from([0.02, 0.3, 1.0]))
def test_regroup_keeps_sums_right_as_rows_move(divided, share):
    clusters, random = divided()
    old, kept = clusters.partition, clusters.partition.means.copy()
    for _ in range(3):
        before = old.grouping.labels
        others = random.integers(len(old.masses), size=len(before), dtype=np.int32)
        labels = np.where(random.random(len(before)) < share, others, before)
        old, changed = moves.regroup(old, labels)
        assert_summed(old)
        moved = labels != before
        np.testing.assert_array_equal(
            np.flatnonzero(changed), np.union1d(labels[moved], before[moved])
        )
    np.testing.assert_array_equal(clusters.partition.means, kept)


@seeded
@given(divided_rows(), st.sampled_from([1, 4, 7]), st.sampled_from([0, 1]))
def test_choose_takes_the_cheapest_candidate(divided, m, boldness):
    clusters, random = divided()
    k, before = len(clusters.live), clusters.partition.grouping.labels
    give = boldness / clusters.partition.masses.clip(1e-30)
    candidates = random.integers(-1, k - 1, (k, m), dtype=np.int32)
    candidates[candidates == np.arange(k)[:, None]] = -1
    due = np.flatnonzero(random.random(k) < 0.8)
    labels = moves.choose(clusters.partition, due, clusters.centers, candidates, give)

    allowed = np.eye(k, k + 1, dtype=bool)
    allowed[due[:, None], candidates[due]] = True
    costs = np.where(allowed[before, :k], hartigan_costs(clusters, give), np.inf)
    np.testing.assert_allclose(
        costs[np.arange(len(labels)), labels], costs.min(axis=1), rtol=1e-4, atol=1e-5
    )


@seeded
@given(divided_rows(ks=(10, 200), widths=(6, 77, 130), offsets=(0,)), st.sampled_from([1, 3]))
def test_a_sweep_only_gains_and_finds_most_of_what_there_is(divided, stride):
    clusters, random = divided()
    clusters = clusters.relabel(
        np.where(
            random.random(len(labels := clusters.partition.grouping.labels)) < 0.2,
            np.int32(0),
            labels,
        )
    )
    give, (_, weights, (before, *_), *_) = np.zeros(len(clusters.live)), clusters.partition
    labels, gain = moves.reassign(clusters.partition, clusters.centers, give, stride)

    costs, rows = hartigan_costs(clusters, give), np.arange(len(labels))
    gains = weights * (costs[rows, before] - costs[rows, labels])
    assert (gains >= 0).all()
    assert not gains[rows % stride > 0].any()
    np.testing.assert_allclose(gain, gains.sum(), rtol=1e-6)
    assert gain >= 0.95 * (weights * (costs[rows, before] - costs.min(axis=1)))[::stride].sum()


@seeded
@given(divided_rows(offsets=(0,)))
def test_draw_follows_weight_and_distance(divided):
    clusters, random = divided()
    rows, weights, grouping, means, masses, inertias = clusters.partition
    loose = np.flatnonzero(inertias > 1e-6 * masses)
    marks = np.sort(random.random((len(loose), 3)), axis=1)
    seeds = moves.draw(clusters.partition, loose, 3 * np.arange(len(loose) + 1), marks.ravel())
    for place, cluster in enumerate(loose):
        own = grouping.labels == cluster
        squares = ((rows[own].astype(float) - means[cluster]) ** 2).sum(axis=1)
        chances = weights[own] * (
            EVEN_SHARE / masses[cluster] + (1 - EVEN_SHARE) * squares / inertias[cluster]
        )
        expected = rows[own][chances.cumsum().searchsorted(marks[place])]
        np.testing.assert_array_equal(seeds[3 * place : 3 * place + 3], expected)


@seeded
@given(
    st.sampled_from([(1, 4), (5, 2), (100, 70), (700, 2), (400, 20), (5000, 3)]),
    st.sampled_from([1, 7, 33]),
)
def test_neighbors_are_the_nearest_in_order(shape, m):
    centers = 1000 + np.random.default_rng(m).normal(size=shape).astype(np.float32)
    nearest, distances = (table[:300] for table in moves.neighbors(centers, m))
    squares, count = cdist(centers[:300], centers, "sqeuclidean"), min(m, len(centers))
    np.testing.assert_allclose(distances[:, :count], np.sort(squares)[:, :count], rtol=1e-5)
    np.testing.assert_allclose(
        np.take_along_axis(squares, nearest[:, :count], 1), distances[:, :count], rtol=1e-5
    )
    assert (nearest[:, count:] == -1).all()


@seeded
@given(
    st.lists(st.permutations(range(12)).map(lambda clusters: clusters[:2]), min_size=1, max_size=40)
)
def test_match_is_greedy(pairs):
    taken, expected = set(), []
    for place, pair in enumerate(pairs):
        if taken.isdisjoint(pair):
            taken.update(pair)
            expected.append(place)
    assert match(np.array(pairs), 12).tolist() == expected
