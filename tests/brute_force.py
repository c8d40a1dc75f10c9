"""Float64 brute force, which every result is checked against: subtract, square, sum."""

from typing import NamedTuple

import numpy as np


class Truth(NamedTuple):
    squares: np.ndarray  # (n, k): squared distances, NaN for a skipped row
    labels: np.ndarray
    inertia: float


def brute_force(rows, centers, weights=None, *, cosine=False, standardize_by=None):
    """What `centers` make of `rows`. `standardize_by` is the (rows, weights) that were fitted."""
    rows = np.ma.filled(np.ma.asarray(rows).astype(np.float64), np.nan)
    centers = np.asarray(centers, np.float64)
    if standardize_by is not None:
        mean, deviation = moments(*standardize_by)
        rows, centers = (rows - mean) / deviation, (centers - mean) / deviation
    if cosine:
        rows, centers = directions(rows), directions(centers)
    squares = np.stack([((rows - center) ** 2).sum(axis=1) for center in centers], axis=1)
    usable = ~np.isnan(rows).any(axis=1)
    costs = squares[usable].min(axis=1)
    if weights is not None:
        costs = costs * np.asarray(weights, np.float64)[usable]
    return Truth(squares, np.where(usable, squares.argmin(axis=1), -1), float(costs.sum()))


def moments(rows, weights):
    rows = np.asarray(rows, np.float64)
    usable = ~np.isnan(rows).any(axis=1)
    rows, weights = rows[usable], None if weights is None else weights[usable]
    origin = rows[0 if weights is None else weights.argmax()]
    mean = origin + np.average(rows - origin, axis=0, weights=weights)
    deviation = np.sqrt(np.average((rows - mean) ** 2, axis=0, weights=weights))
    return mean, np.where(deviation > 0, deviation, 1.0)


def directions(rows):
    """Rows at unit length. A row of zeros has no direction and becomes NaN."""
    with np.errstate(invalid="ignore"):
        rows = rows / np.abs(rows).max(axis=1, keepdims=True)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def assert_labels(labels, truth, floor=0.0):
    """Labels equal brute force, except between centres that tie within rounding."""
    labels = np.asarray(labels)
    np.testing.assert_array_equal(labels == -1, truth.labels == -1)
    differ = np.flatnonzero(labels != truth.labels)
    chosen, best = (truth.squares[differ, picks[differ]] for picks in (labels, truth.labels))
    np.testing.assert_allclose(chosen, best, rtol=1e-9, atol=floor)


def assert_exact(model, rows, weights=None, *, X=None, cosine=False, standardize=False):
    """Check all that a model reports about `rows`, given to it as `X`. Returns their labels."""
    fitted = (rows, weights) if standardize else None
    truth = brute_force(rows, model.centers, weights, cosine=cosine, standardize_by=fitted)
    labels = np.asarray(model.predict(rows if X is None else X))
    usable = labels >= 0
    weights = np.ones(len(labels)) if weights is None else np.asarray(weights, np.float64)
    # Standardising and normalising round each row, here as in the model.
    floor = 1e-24 if cosine or standardize else 0.0

    assert model.exact
    assert model.centers.dtype == np.float64
    assert np.isfinite(model.centers).all()
    assert_labels(labels, truth, floor)
    np.testing.assert_allclose(
        model.inertia, truth.inertia, rtol=1e-6, atol=floor * weights[usable].sum()
    )
    k = len(model.centers)
    np.testing.assert_array_equal(model.counts, np.bincount(labels[usable], minlength=k))
    assert model.n_skipped == np.count_nonzero(~usable)
    totals = np.bincount(labels[usable], weights[usable], minlength=k)
    assert (totals[1:] <= totals[:-1] * (1 + 1e-9)).all(), "numbered by falling weight"
    return labels


def assert_planted(model, rows, groups, *, X=None):
    """The clusters are the `groups` (-1 for missing rows), and the centres are their means."""
    labels = assert_exact(model, rows, X=X)
    rows = np.asarray(rows, np.float64)
    assert len(set(zip(groups.tolist(), labels.tolist(), strict=True))) == len(set(groups.tolist()))
    assert len(set(labels.tolist())) == len(set(groups.tolist()))
    spread = np.sqrt(model.inertia / len(rows))
    for label, center in enumerate(model.centers):
        own = rows[labels == label]
        mean = own[0] + (own - own[0]).mean(axis=0)
        np.testing.assert_allclose(center, mean, rtol=1e-15, atol=1e-6 * spread)
    return labels
