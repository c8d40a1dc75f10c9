"""Rows with gaps, and what float64 brute force makes of them."""

import numpy as np
import pytest


def clusters(n_rows, width, k, seed=0, spread=4.0):
    """Groups of uneven sizes and widths, in mixed order, and each row's group."""
    rng = np.random.default_rng(seed)
    shares = rng.uniform(0.3, 1, k)
    groups = rng.choice(k, n_rows, p=shares / shares.sum())
    noise = rng.normal(size=(n_rows, width)) * rng.uniform(0.5, 1.5, k)[groups, None]
    return rng.normal(size=(k, width))[groups] * spread + noise, groups


def punch(rows, share, seed=0):
    """A copy with gaps: twice as many in the last feature as on average, and none in the first."""
    odds = np.linspace(0, 2 * share, rows.shape[1])
    return np.where(np.random.default_rng(seed).random(rows.shape) < odds, np.nan, rows)


def squared_distances(model, rows, fitted=None, weights=None, feature_weight=1.0):
    """To every centre, from public attributes alone. NaN for a row that is to be skipped."""
    kept = ~np.isnan(model.centers[0])
    factors = np.sqrt(np.broadcast_to(feature_weight, kept.shape)[kept])
    rows, centers = rows[:, kept].astype(float), model.centers[:, kept]
    fitted = rows if fitted is None else fitted[:, kept].astype(float)
    lacks = np.all if model.missing == "ignore" else np.any
    if model.standardize:
        usable = ~lacks(np.isnan(fitted), axis=1)
        values = np.ma.masked_invalid(fitted[usable])
        masses = None if weights is None else weights[usable]
        mean = np.ma.average(values, 0, masses).data
        deviation = np.sqrt(np.ma.average((values - mean) ** 2, 0, masses).data)
        rows, centers = (rows - mean) / deviation, (centers - mean) / deviation
    rows, centers = rows * factors, centers * factors
    skipped = lacks(np.isnan(rows), axis=1)
    if model.metric == "cosine":
        lengths = np.sqrt(np.nansum(rows**2, axis=1))
        skipped |= lengths == 0
        rows = rows / np.where(skipped, 1, lengths)[:, None]
    squares = np.stack([np.nansum((rows - center) ** 2, axis=1) for center in centers], axis=1)
    return np.where(skipped[:, None], np.nan, squares)


def assert_exact(model, rows, weights=None, feature_weight=1.0):
    squares = squared_distances(model, rows, None, weights, feature_weight)
    usable = ~np.isnan(squares[:, 0])
    labels, nearest = model.predict(rows), squares[usable].min(axis=1)
    assert model.exact
    np.testing.assert_array_equal(labels >= 0, usable)
    np.testing.assert_allclose(squares[usable, labels[usable]], nearest, 1e-7, 1e-12)
    masses = 1 if weights is None else weights[usable]
    assert model.inertia == pytest.approx((nearest * masses).sum(), rel=1e-6)
    assert model.counts.tolist() == np.bincount(labels[usable], minlength=model.k).tolist()
    assert model.n_skipped == len(rows) - usable.sum()
