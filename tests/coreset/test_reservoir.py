import itertools

import dask.array as da
import numpy as np
import pytest
from scipy import stats

from bimodal.config import Settings
from bimodal.execution.executor import open_executor
from bimodal.fitting.phases.first_read import read_reservoirs
from bimodal.fitting.run import Run
from bimodal.kernels.random import make_stream
from bimodal.rows.packing import pack_rows
from bimodal.search.published.bimodalclust import Sampler
from bimodal.sources import open_source


def numbered(n_rows):
    return np.arange(n_rows, dtype=float)[:, None]


def read(X, sizes, by_weight=False, weights=None, seed=0):
    source = open_source(X, sample_weight=weights)
    with open_executor(False, source) as executor:
        held = read_reservoirs(Run(executor, source, Settings(1, seed=seed)), sizes, by_weight)
        return executor.gather([held.handle])[0]


def in_blocks(rows, lengths):
    """Each block is a batch of its own, however short: its length is unknown."""
    lazy = da.from_array(rows, chunks=(lengths, -1))
    return lazy[lazy[:, 0] != -1]


def frequencies(coreset, n_rows):
    picks = np.concatenate([reservoir.rows[:, 0] for reservoir in coreset.reservoirs])
    return np.bincount(picks.astype(int), minlength=n_rows) / len(coreset.reservoirs)


def assert_frequencies(found, expected, n_trials):
    deviations = np.sqrt(expected * (1 - expected) / n_trials)
    assert (np.abs(found - expected) <= 4 * deviations).all()


@pytest.mark.parametrize("lengths", [(9,), (1, 0, 5, 3)])
def test_inclusion_is_that_of_drawing_by_weight_without_replacement(lengths):
    weights = np.array([5, 0.5, 1, 0, 2, 9, 0.1, 1, 3])
    expected = np.zeros(9)
    for order in itertools.permutations(range(9), 3):
        drawn = weights[list(order)]
        expected[list(order)] += np.prod(drawn / (weights.sum() - drawn.cumsum() + drawn))
    coreset = read(in_blocks(numbered(9), lengths), (3,) * 3000, True, weights)
    assert all(len(np.unique(reservoir.rows)) == 3 for reservoir in coreset.reservoirs)
    assert_frequencies(frequencies(coreset, 9), expected, 3000)


def test_a_uniform_reservoir_ignores_block_lengths_and_all_weights_but_zero():
    weights = np.r_[0, 0, np.geomspace(1e-3, 1e3, 40)]
    coreset = read(in_blocks(numbered(42), (3, 30, 1, 8)), (5,) * 2000, False, weights)
    assert_frequencies(frequencies(coreset, 42), (weights > 0) * 5 / 40, 2000)
    for reservoir in coreset.reservoirs[:50]:
        np.testing.assert_array_equal(reservoir.weights, weights[reservoir.rows[:, 0].astype(int)])


def test_blocks_of_known_lengths_give_whole_samples_in_due_shares():
    lengths = (1_500_000, 1000, 600_000, 0, 899_000)
    X = da.from_array(numbered(3_000_000), chunks=(lengths, 1))
    assert len(open_source(X).batches) > 1
    coreset = read(X, (30_000, 30_000))
    first, second = (reservoir.rows[:, 0] for reservoir in coreset.reservoirs)
    assert len(np.unique(first)) == len(np.unique(second)) == 30_000
    assert stats.kstest(first / 3e6, "uniform").pvalue > 1e-3
    assert 220 < len(np.intersect1d(first, second)) < 380  # independent samples share 300 rows
    assert coreset.blocks[0].masses.sum() == pytest.approx(3e6)


def test_a_sample_stays_fair_and_large_when_most_blocks_are_missing():
    rows = numbered(3_000_000)
    rows[20_000:2_000_000] = rows[2_000_000:][np.arange(10**6) % 50 > 0] = np.nan
    coreset = read(da.from_array(rows, chunks=(10**6, 1)), (8000,))
    picks = coreset.blocks[0].rows[:, 0]
    assert len(picks) > 2000
    assert np.mean(picks < 20_000) == pytest.approx(0.5, abs=0.04)


def test_a_weighted_sample_estimates_sums_without_bias():
    weights = np.random.default_rng(0).lognormal(sigma=2, size=2000)
    coreset = read(numbered(2000), (200,) * 200, True, weights)
    parts = [reservoir.weighted_rows(weights.sum()) for reservoir in coreset.reservoirs]
    estimates = [part.masses @ part.rows[:, 0] for part in parts]
    assert np.mean(estimates) == pytest.approx(weights @ np.arange(2000), rel=0.005)


def test_rows_that_fit_are_all_kept_and_missing_ones_counted():
    rows = numbered(100)
    rows[::10] = np.nan
    coreset = read(in_blocks(rows, (1, 59, 40)), (95,))
    assert coreset.census.complete
    assert (coreset.census.n_usable, coreset.census.n_skipped) == (90, 10)
    np.testing.assert_array_equal(np.sort(coreset.blocks[0].rows[:, 0]), rows[~np.isnan(rows)])


def test_a_step_draws_distinct_rows_uniformly_with_their_weights():
    rows = numbered(50).astype(np.float32)
    sampler = Sampler(pack_rows(rows, rows[:, 0] + 1), 7, make_stream(0))
    counts = np.zeros(50)
    for _ in range(4000):
        sample = sampler.draw()
        assert (sample.weights[:7] == sample.rows[:, 0] + 1).all()
        counts[sample.rows[:, 0].astype(int)] += 1
    assert counts.sum() == 7 * 4000  # a row drawn twice would count once
    assert_frequencies(counts / 4000, np.full(50, 7 / 50), 4000)
