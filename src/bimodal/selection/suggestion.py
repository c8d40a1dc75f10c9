"""Suggesting a k from a sweep's scores."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# Rows without clusters, uniform or Gaussian, show elbows of up to about 1.5.
_SHARP = 2.0


class Score(NamedTuple):
    """One row of a sweep's table. A score that is undefined, as for k=1, is NaN."""

    k: int
    inertia: float
    calinski_harabasz: float
    silhouette: float


def suggest_k(scores: Sequence[Score], inertia_of_one: float) -> tuple[int, str]:
    """A k and the reason for it. The scores are in order of k.

    A sharp elbow decides. The two indices come second: with many features both favour too few
    clusters, and the silhouette does so whenever clusters form groups.
    """
    if len(scores) == 1:
        return scores[0].k, "It is the only k that was tried."
    if perfect := [score.k for score in scores if score.inertia == 0]:
        return perfect[0], "It is the smallest k tried at which every row lies on its centre."
    by_variance = _peak(scores, "calinski_harabasz")
    by_silhouette, last = _peak(scores, "silhouette"), scores[-1].k
    if by_variance == by_silhouette == last:
        return last, (
            "Calinski-Harabasz and the silhouette both peak there, but it is the largest k that "
            "was tried. Sweep further."
        )
    k, sharpness = _sharpest_elbow(scores, inertia_of_one)
    # An interrupted sweep has no silhouettes.
    measured = any(not math.isnan(score.silhouette) for score in scores)
    silhouette = f", and the silhouette at {by_silhouette}" if measured else ""
    if sharpness >= _SHARP:
        ratio = f"{sharpness:.1f} times" if sharpness < 100 else "over 100 times"
        return k, (
            f"Inertia falls {ratio} as steeply into k={k} as anywhere beyond it. "
            f"Calinski-Harabasz peaks at {by_variance}{silhouette}."
        )
    return by_variance, (
        f"Calinski-Harabasz peaks there{silhouette}. Inertia has no sharp elbow, so the rows "
        "may have no natural number of clusters in this range."
    )


def _peak(scores: Sequence[Score], name: str) -> int:
    values = [getattr(score, name) for score in scores]
    return scores[int(np.argmax([-math.inf if math.isnan(v) else v for v in values]))].k


def _sharpest_elbow(scores: Sequence[Score], inertia_of_one: float) -> tuple[int, float]:
    """Compare slopes on log-log axes, where rows without clusters give a straight line."""
    points = [(1, inertia_of_one)] * (scores[0].k == 2) + [score[:2] for score in scores]
    if len(points) < 3:
        return scores[0].k, 0.0
    ks, inertias = np.array(points).T
    slopes = -np.diff(np.log(inertias)) / np.diff(np.log(ks))
    steepest_beyond = np.maximum.accumulate(slopes[:0:-1])[::-1]
    ratios = slopes[:-1] / steepest_beyond.clip(1e-12)
    return int(ks[ratios.argmax() + 1]), float(ratios.max())
