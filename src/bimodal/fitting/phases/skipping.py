"""Gaps that need a decision from the user, such as skipping most of the rows."""

from __future__ import annotations

import numpy as np

from bimodal.coreset.coreset import Census
from bimodal.rows.gaps import Gaps
from bimodal.rows.space import SpaceOptions
from bimodal.sources.features import Features

_N_NAMED = 5  # features in the message


def check_gaps(
    census: Census, gaps: Gaps | None, options: SpaceOptions, features: Features
) -> None:
    """Raise an error if a read's gaps need a decision from the user."""
    check_feature_weights(census, gaps, options, features)
    if gaps is None:
        return
    if gaps.n_unweighted:
        raise ValueError(
            f"sample_weight is nan for {gaps.n_unweighted:,} rows that have values, but weights "
            "must be finite and not negative. Give a row the weight 0 to leave it out."
        )
    if options.missing is not None or census.n_partial <= census.n_usable:
        return
    counts = np.where(gaps.absent, 0, gaps.counts)
    worst = [at for at in np.argsort(-counts, kind="stable")[:_N_NAMED].tolist() if counts[at]]
    shown = (f"{_name(at, features)} ({counts[at]:,})" for at in worst)
    raise ValueError(
        f"{census.n_partial:,} of the {census.n_partial + census.n_usable:,} rows read that have "
        f"values are partly missing, and skipping them would leave {census.n_usable:,}. Most often "
        f"missing: {', '.join(shown)}. Pass missing='ignore' to use the values that each row has, "
        "or missing='skip' to fit the complete rows alone."
    )


def check_feature_weights(
    census: Census, gaps: Gaps | None, options: SpaceOptions, features: Features
) -> None:
    """Every feature that has values needs a weight, and one of those must be positive."""
    if (weights := options.feature_weight) is None or (gaps is None and not census.n_usable):
        return
    present = np.ones(len(weights), bool) if gaps is None else ~gaps.absent
    for at in np.flatnonzero(np.isnan(weights) & present)[:1].tolist():
        raise ValueError(
            f"feature_weight is nan for {_name(at, features)}, which has values. Only a feature "
            "that is missing in every row may lack a weight. Give this one a number, such as 0."
        )
    if not weights[present].any():
        raise ValueError(
            "feature_weight is positive only for features that are missing in every row, so "
            "nothing is left to measure. Give a positive weight to a feature that has values."
        )


def _name(feature: int, features: Features) -> str:
    names = features.names
    return repr(names[feature]) if names else f"feature {feature}"
