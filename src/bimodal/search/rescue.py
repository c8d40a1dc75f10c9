"""The safety net: searching again when the exact pass finds rows that the pool missed."""

from __future__ import annotations

import numpy as np

from bimodal.device import beside
from bimodal.kernels.arrays import Doubles
from bimodal.search.importance import Part, join
from bimodal.search.nearest import Finder
from bimodal.search.polish import Measured
from bimodal.search.pool import Pool
from bimodal.search.tally import Update, Worst

_N_JUDGED = 64  # of the worst rows, these decide whether to search again; all join the pool


def rescue_centers(measured: Measured, least_gain: float) -> Doubles | None:
    """The centres with the least useful moved to the worst-fitted rows, if that gains enough."""
    centers, tally, space = measured
    worst, needed = tally.worst and tally.worst.top(_N_JUDGED), least_gain * tally.inertia
    if worst is None or len(centers) == 1 or worst.costs.sum() <= needed:
        return None
    rows = space.enter(worst.rows).astype(np.float64)
    centers, costs, net, weights = centers.copy(), worst.costs, 0.0, tally.weights.copy()
    offers = None
    for _ in range(min(len(rows), len(centers) - 1)):
        # A centre's margin for itself is the way to the next, where its rows could go.
        losses = np.where(
            np.isfinite(weights), weights * Finder(centers).label(centers).margins ** 2, np.inf
        )
        if losses[spare := losses.argmin()] >= costs.sum():
            break
        if offers is None:
            offers = np.array([((rows - row) ** 2).sum(axis=1) for row in rows]) * worst.weights
        gains = (costs - offers).clip(0).sum(axis=1)
        if gains[best := gains.argmax()] <= losses[spare]:
            break
        net += gains[best] - losses[spare]
        centers[spare], costs, weights[spare] = rows[best], np.minimum(costs, offers[best]), np.nan
    return centers if net > needed else None


def employ_idle(measured: Measured, update: Update) -> Doubles | None:
    """The means, with each centre that had no weight moved in beside one of the loosest clusters'.

    Rows lie on every side of their mean, so it takes some. None if no centre can be put to work.
    """
    (_, tally, space), means = measured, update.centers
    if not len(idle := np.flatnonzero(tally.weights == 0)):
        return None
    hosts = np.argsort(-tally.inertias, kind="stable")[: len(idle)]
    # Rows that are all alike leave only rounding once their centre is at their mean.
    blur = 1e-6 * tally.inertias + 1e-24 * tally.weights * np.einsum("ij,ij->i", means, means)
    if not len(hosts := hosts[(tally.inertias - update.gains > blur)[hosts]]):
        return None
    spreads = np.sqrt(tally.inertias[hosts] / tally.weights[hosts] / means.shape[1])
    nudges = np.random.default_rng(0).standard_normal((len(hosts), means.shape[1]))
    moved, centers = means[hosts] + 0.01 * spreads[:, None] * nudges, means.copy()
    if space.spherical:
        moved /= np.linalg.norm(moved, axis=1, keepdims=True)
    centers[idle[: len(hosts)]] = moved
    return centers


def add_worst(pool: Pool, worst: Worst) -> Pool:
    """The pool with these rows at their true weights, in place of any copies that it drew."""
    whole = join(pool.parts)
    found = Finder(worst.rows.astype(np.float64)).label(whole.rows).labels
    rows = beside(worst.rows, whole.rows).astype(whole.rows.dtype)
    other = (whole.rows != rows[found]).any(axis=1)
    rest = Part(whole.rows[other], *(None if c is None else c[other] for c in whole[1:]))
    weights = None if whole.weights is None else beside(worst.weights, rows)
    joined = join([rest, Part(rows, weights)])
    return pool._replace(parts=[joined], census=pool.census._replace(n_kept=len(joined.rows)))
