"""Skipping missing rows, and refusing values and weights that mean nothing."""

from __future__ import annotations

import numpy as np

from bimodal.kernels.arrays import LARGEST, Doubles, Floats
from bimodal.rows.block import BadRow, Block
from bimodal.rows.operations import all_finite, any_too_large


def refuse_infinity(rows: Floats) -> None:
    """Raise `BadRow` for the first value, if any, that is infinite or too large to square."""
    if not any_too_large(rows):  # far quicker than looking for the place
        return
    for row, column in np.argwhere(np.abs(rows) > np.float64(LARGEST))[:1].tolist():
        raise BadRow(
            row,
            f"Row {{row}}, column {column} is {float(rows[row, column]):g}, but distances can "
            f"only be measured on finite values up to {LARGEST:g}. If it marks missing data, "
            "replace it with NaN to skip those rows.",
        )


def checked_weights(block: Block) -> Doubles | None:
    """The block's weights. Only a missing row may have a missing weight, which becomes 0."""
    weights = block.weights
    if weights is None or len(weights) == 0 or (weights.min() >= 0 and weights.max() < np.inf):
        return weights
    weights = np.where(np.isnan(weights) & np.isnan(block.rows).any(axis=1), 0.0, weights)
    for row in np.flatnonzero(~((weights >= 0) & (weights < np.inf)))[:1].tolist():
        raise BadRow(
            row,
            f"sample_weight is {float(weights[row]):g} at row {{row}}, but weights must be "
            "finite and not negative. Give a row the weight 0 to leave it out.",
        )
    return weights


def drop_missing(block: Block, need_direction: bool) -> tuple[Block, int]:
    """The usable rows, and how many of the others were only partly missing."""
    rows, weights = block.rows, checked_weights(block)
    usable, n_partial = None, 0
    if not all_finite(rows):
        refuse_infinity(rows)
        # A product is far quicker than a reduction along short rows. This one cannot overflow.
        ones = np.ones_like(rows, np.float32, shape=rows.shape[1])
        usable = ~np.isnan(rows @ (ones / (2 * len(ones))))
        n_absent = np.isnan(rows.compress(~usable, axis=0)) @ ones
        n_partial = int(np.count_nonzero(n_absent < len(ones)))
    if need_direction and not rows[:, 0].all():
        usable = rows.any(axis=1) if usable is None else usable & rows.any(axis=1)
    if usable is None or usable.all():
        return Block(rows, weights), 0
    kept = rows.compress(usable, axis=0)
    return Block(kept, None if weights is None else weights[usable]), n_partial
