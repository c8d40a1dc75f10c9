"""Counting and filling the gaps in rows. NaN marks a gap."""

from __future__ import annotations

import numpy as np

from bimodal.kernels.arrays import LARGEST, Doubles, Floats, Labels, signed
from bimodal.kernels.jit import kernel


@kernel
def count_gaps(rows: Floats, by_row: Labels, by_feature: Labels) -> bool:
    """Write each row's gaps and add each feature's. Returns whether a value is above `LARGEST`."""
    too_large = False
    for row in range(rows.shape[0]):
        count = np.int32(0)
        for feature in range(rows.shape[1]):
            value = rows[row, feature]
            gap = np.int32(value != value)
            too_large |= abs(value) > LARGEST
            by_feature[feature] += gap
            count = np.int32(count + gap)
        by_row[row] = count
    return too_large


@kernel
def add_present(
    rows: Floats, weights: Doubles, labels: Labels, sums: Doubles, covered: Doubles
) -> None:
    """Add each row's weighted values to its label's `sums`, and their weights to its `covered`.

    Empty `weights` mean ones.
    """
    for row in range(rows.shape[0]):
        if labels[row] < 0:
            continue
        group, weight = signed(np.uint32(labels[row])), weights[row] if weights.size else 1.0
        for feature in range(rows.shape[1]):
            value = np.float64(rows[row, feature])
            sums[group, feature] += weight * (value if value == value else 0.0)
            covered[group, feature] += weight if value == value else 0.0


@kernel
def fill_gaps(rows: Floats, labels: Labels, values: Floats, out: Floats) -> None:
    """Write the rows with each gap filled from `values[label]`. A row with no label keeps them."""
    for row in range(rows.shape[0]):
        group, fills = signed(np.uint32(max(labels[row], 0))), labels[row] >= 0
        for feature in range(rows.shape[1]):
            value, other = rows[row, feature], values[group, feature]
            out[row, feature] = other if (value != value) & fills else value


@kernel
def copy_gaps(rows: Floats, out: Floats) -> None:
    """Give `out` a gap wherever the rows have one."""
    for row in range(rows.shape[0]):
        for feature in range(rows.shape[1]):
            value, other = rows[row, feature], out[row, feature]
            out[row, feature] = other if value == value else value
