"""Refusing to skip most of the rows unasked."""

from __future__ import annotations

import numpy as np

from bimodal.coreset.coreset import Census
from bimodal.rows.gaps import Gaps
from bimodal.rows.space import SpaceOptions
from bimodal.sources.source import Source

_N_NAMED = 5  # features in the message


def check_gaps(census: Census, gaps: Gaps | None, options: SpaceOptions, source: Source) -> None:
    """Raise an error if a read's gaps need a decision from the user."""
    if gaps is None:
        return
    if gaps.n_unweighted:
        raise ValueError(
            f"sample_weight is nan for {gaps.n_unweighted:,} rows that have values, but weights "
            "must be finite and not negative. Give a row the weight 0 to leave it out."
        )
    if options.missing is not None or census.n_partial <= census.n_usable:
        return
    counts, names = np.where(gaps.absent, 0, gaps.counts), source.features.names
    worst = [at for at in np.argsort(-counts, kind="stable")[:_N_NAMED].tolist() if counts[at]]
    shown = (f"{repr(names[at]) if names else f'feature {at}'} ({counts[at]:,})" for at in worst)
    raise ValueError(
        f"{census.n_partial:,} of the {census.n_partial + census.n_usable:,} rows read that have "
        f"values are partly missing, and skipping them would leave {census.n_usable:,}. Most often "
        f"missing: {', '.join(shown)}. Pass missing='ignore' to use the values that each row has, "
        "or missing='skip' to fit the complete rows alone."
    )
