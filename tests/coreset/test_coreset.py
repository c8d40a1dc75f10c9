"""Importance sampling, and the coreset that it builds."""

import numpy as np
import pytest

from bimodal.coreset.coreset import Sampling, merge_coresets, sample_batch
from bimodal.coreset.importance import draw, score_roughly, thin
from bimodal.coreset.weighted_rows import WeightedRows
from bimodal.kernels.random import make_stream
from bimodal.rows.block import Block
from bimodal.rows.space import Space, SpaceOptions


def thinned(block, size, seed):
    stream = make_stream(seed)
    return thin(block, size, score_roughly(block, Space(), stream, 1), stream)


def twin_chances(labels, distances, weights, size):
    masses = np.bincount(labels, weights)
    scores = weights * (
        distances / (weights @ distances)
        + 0.5 / masses.sum()
        + 0.5 / (len(masses) * masses[labels])
    )
    capped = np.zeros(len(scores), bool)
    for _ in range(50):
        chances = np.where(capped, 1, scores * (size - capped.sum()) / scores[~capped].sum())
        capped = chances >= 1
    return chances


def test_rows_are_drawn_as_often_as_their_capped_scores_say():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=200, dtype=np.int32)
    distances, weights = np.exp(2 * rng.normal(size=200)), np.exp(rng.normal(size=200))
    expected, seen = twin_chances(labels, distances, weights, 50), np.zeros(200)
    for seed in range(2000):
        picks, chances = draw(labels, distances.copy(), weights, 3, 50, make_stream(seed))
        np.testing.assert_allclose(chances, expected[picks], rtol=0.02)
        assert abs(len(picks) - 50) <= 3
        seen += np.bincount(picks, minlength=200) / 2000
    assert (expected == 1).any()
    np.testing.assert_allclose(seen, expected, atol=0.05)


def test_a_period_in_the_rows_does_not_bias_the_draw():
    labels, even = np.zeros(64_000, np.int32), np.ones(64_000)
    picks, _ = draw(labels, even, None, 1, 1000, make_stream(0))
    assert 0.44 < (picks % 2).mean() < 0.56


def test_thinned_rows_estimate_weight_and_inertia():
    rng = np.random.default_rng(0)
    rows, weights = rng.standard_t(2, size=(50_000, 3)), rng.exponential(size=50_000)
    kept = thinned(WeightedRows(rows, weights), 2000, 0)
    assert kept.masses.sum() == pytest.approx(weights.sum(), rel=0.05)
    assert kept.masses @ (kept.rows**2).sum(1) == pytest.approx(
        weights @ (rows**2).sum(1), rel=0.03
    )


@pytest.mark.parametrize("known_length", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_merges_keep_the_coreset_small_and_every_far_row_in_it(seed, known_length):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(400_000, 4)).astype(np.float32)
    rows[rng.choice(len(rows), 10, replace=False)] += 300
    sampling = Sampling(2000, len(rows) if known_length else None, 20, SpaceOptions(), seed)

    coresets = [sample_batch([Block(b)], i, sampling) for i, b in enumerate(np.split(rows, 20))]
    coreset = merge_coresets(
        [merge_coresets(coresets[i::4], i, sampling) for i in range(4)], 4, sampling
    )

    (part,) = coreset.blocks
    assert not coreset.census.complete
    assert coreset.census.n_usable == len(rows)
    assert len(part.rows) <= 4000
    assert part.rows.dtype == np.float32
    np.testing.assert_array_equal(part.repeats[part.rows[:, 0] > 100], np.ones(10))


def test_one_enormous_row_does_not_hide_the_merely_far_ones():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(50_000, 3))
    rows[rng.choice(len(rows), 30, replace=False)] += 1000
    rows[12_345] = 1e9
    for seed in range(5):
        kept = thinned(WeightedRows(rows), 500, seed)
        assert kept.masses[kept.rows[:, 0] > 500].sum() == pytest.approx(31, abs=1)
