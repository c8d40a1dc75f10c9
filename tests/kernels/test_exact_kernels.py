"""Labels, sums and scaling on rows as a source holds them, each against plain NumPy."""

import numpy as np
import pytest
from hypothesis import given
from kernel_cases import cases, quick, squares

from bimodal.assignment.nearest import Finder
from bimodal.assignment.tally import tally_blocks
from bimodal.kernels.rows.scaling import all_finite
from bimodal.rows.block import Block
from bimodal.rows.buffers import read_only
from bimodal.rows.centering import centered
from bimodal.rows.moments import measure_moments, merge_moments
from bimodal.rows.space import Space


@quick
@given(cases(spreads=(0.0, 3.0, 1e4, 1e9)))
def test_labels_are_those_of_brute_force_and_margins_are_lower_bounds(case):
    labels, distances, margins = Finder(case.centers).label(case.rows)

    truth = squares(case.rows, case.centers)
    np.testing.assert_allclose(truth[np.arange(len(labels)), labels], truth.min(axis=1), rtol=1e-12)
    np.testing.assert_allclose(distances.sum(), truth.min(axis=1).sum(), rtol=0.05)
    if len(case.centers) > 1:
        first, second = np.sqrt(np.sort(truth, axis=1)[:, :2]).T
        assert (margins <= second - first + 1e-12 * second).all()
        assert (margins >= 0).all()


def test_an_exact_tie_goes_to_the_same_centre_however_they_are_numbered():
    rows, centers = np.zeros((40, 2)), np.array([[1.0, 0], [-1, 0], [0, 1]])
    for order in ([0, 1, 2], [2, 0, 1], [1, 2, 0]):
        labels = Finder(centers[order]).label(rows).labels
        np.testing.assert_array_equal(centers[order][labels], np.tile([-1.0, 0], (40, 1)))


@quick
@given(cases())
def test_a_tally_sums_the_usable_rows_of_each_centre(case):
    rows, weights, centers, rng = case
    missing = rng.random(len(rows)) < 0.2
    rows[missing, rng.integers(rows.shape[1])] = np.nan

    tally = tally_blocks([Block(rows, weights)], 0, Finder(centers), Space())

    rows, weights = rows[~missing], weights[~missing]
    truth = squares(rows, centers)
    member = truth.argmin(axis=1)[:, None] == np.arange(len(centers))
    gaps = (rows[:, None] - centers) * (member * weights[:, None])[..., None]
    assert tally.n_skipped == missing.sum()
    np.testing.assert_array_equal(tally.counts, member.sum(axis=0))
    np.testing.assert_allclose(tally.weights, weights @ member, rtol=1e-12)
    np.testing.assert_allclose(tally.inertias, weights @ (member * truth), rtol=1e-12)
    np.testing.assert_allclose(tally.offsets, gaps.sum(axis=0), atol=1e-12 * np.abs(gaps).sum())


@quick
@given(cases())
def test_a_value_that_is_not_finite_is_found_wherever_it_stands(case):
    assert all_finite(read_only(case.rows))
    case.rows.flat[case.rng.integers(case.rows.size)] = case.rng.choice([np.nan, np.inf, -np.inf])
    assert not all_finite(read_only(case.rows))


@quick
@given(cases())
def test_moments_merge_to_those_of_all_rows(case):
    rows, weights = case.rows, case.weights
    cut = case.rng.integers(len(rows) + 1)

    found = merge_moments(
        *(measure_moments(rows[s], weights[s]) for s in (np.s_[:cut], np.s_[cut:]))
    )

    gaps = rows.astype(float) - rows[0]
    shift = np.average(gaps, axis=0, weights=weights)
    deviation = np.sqrt(np.average((gaps - shift) ** 2, axis=0, weights=weights))
    np.testing.assert_allclose(found.mean, rows[0] + shift, atol=1e-12 * np.abs(rows).max())
    np.testing.assert_allclose(found.deviation, deviation, rtol=1e-6)


@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e140])
def test_rows_are_normalised_at_any_scale_and_zeros_have_no_direction(scale):
    rows = np.array([[3.0, 4], [0, 0], [-5, 0]]) * scale
    expected = [[0.6, 0.8], [np.nan, np.nan], [-1, 0]]
    np.testing.assert_allclose(Space(spherical=True).enter(rows), expected, rtol=1e-15)


@quick
@given(cases())
def test_centring_happens_before_rounding_and_leaves_room_for_a_far_row(case):
    rows = case.rows
    rows[-1] *= 1e15
    origin = rows[0].astype(float)

    narrow, scale = centered([rows[:1], rows[1:]] if len(rows) > 1 else [rows], origin, np.float32)

    np.testing.assert_allclose(narrow, (rows - origin) * scale, rtol=1e-7)
    assert np.abs(narrow).max() <= 2**30
