"""Rows with gaps: where those are, and dense rows that stand in for them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bimodal.device import beside, on_gpu, portable
from bimodal.kernels.arrays import Counts, Doubles, Floats, Labels
from bimodal.kernels.rows import gaps
from bimodal.rows.buffers import read_only, weights_or_ones
from bimodal.rows.operations import any_too_large
from bimodal.rows.sparse import SparseRows

Mask = NDArray[np.bool_]

_N_PROBED = 512  # rows that give rough means

NO_SPARSE_GAPS = (
    "missing='ignore' does not take sparse rows, whose absent values are zeros and no gaps. "
    "Fit with missing='skip', or pass dense rows with NaN in their gaps."
)


class Gappy(np.ndarray[Any, Any]):
    """Rows that are measured over the values that they have. Elsewhere, NaN spoils its row."""


class Gaps(NamedTuple):
    """What is missing from the rows that have any value."""

    counts: Counts  # how many of those rows lack each feature
    absent: Mask  # the features that all of them lack
    ignored: bool = False  # whether rows keep their gaps; else they have 0 in the absent features
    n_unweighted: int = 0  # usable rows whose weight is NaN


def merge_gaps(found: Sequence[Gaps], has_complete_rows: bool) -> Gaps:
    """`has_complete_rows` tells of further rows that lack nothing."""
    absent = np.all([gaps.absent for gaps in found], axis=0) & (not has_complete_rows)
    counts = np.sum([gaps.counts for gaps in found], axis=0)
    return Gaps(counts, absent, found[0].ignored, sum(gaps.n_unweighted for gaps in found))


def as_gappy(rows: Floats) -> Gappy:
    if on_gpu(rows):
        raise ValueError(
            "missing='ignore' does not run on the GPU. Pass NumPy rows and leave out `device`."
        )
    if isinstance(rows, SparseRows):
        raise ValueError(NO_SPARSE_GAPS)
    return rows.view(Gappy)


def plain(rows: Floats) -> Floats:
    """Rows of either kind as kernels take them."""
    return read_only(np.asarray(rows))


@portable("operations")
def count_gaps(rows: Floats) -> tuple[Labels, Counts, bool]:
    """The gaps in each row and in each feature, and whether any value is above `LARGEST`."""
    if isinstance(rows, SparseRows):
        missing = np.isnan(rows.values)
        counts = np.bincount(rows.features[missing], minlength=rows.width)
        return rows.count_by_row(missing), counts, any_too_large(rows)
    by_row, by_feature = np.empty(len(rows), np.int32), np.zeros(rows.shape[1], np.int32)
    too_large = gaps.count_gaps(plain(rows), by_row, by_feature)
    return by_row, by_feature.astype(np.int64), too_large


def overwritten(rows: Floats, features: Mask, value: float) -> Floats:
    """The rows with `value` in these features. Sparse rows get zeros."""
    if isinstance(rows, SparseRows):
        return rows.zeroed(features)
    return np.where(beside(features, rows), value, rows)


def group_means(
    rows: Floats, weights: Doubles | None, labels: Labels, n_groups: int
) -> tuple[Doubles, Doubles]:
    """Each group's mean of each feature, or NaN if it has no value, and the weight behind that."""
    sums, covered = np.zeros((2, n_groups, rows.shape[1]))
    gaps.add_present(plain(rows), weights_or_ones(weights), labels, sums, covered)
    return sums / np.where(covered > 0, covered, np.nan), covered


def feature_means(rows: Floats, weights: Doubles | None = None) -> tuple[Doubles, Doubles]:
    """Each feature's mean, or 0 if it has no value, and the weight behind that."""
    means, covered = group_means(rows, weights, np.zeros(len(rows), np.int32), 1)
    return np.nan_to_num(means[0]), covered[0]


def filled(rows: Floats, values: Floats, labels: Labels | None = None) -> NDArray[Any]:
    """Dense rows, with gaps filled from one row of `values`, or from that of each row's label."""
    labels = np.zeros(len(rows), np.int32) if labels is None else labels
    out, table = np.empty(rows.shape, rows.dtype), np.atleast_2d(np.asarray(values, rows.dtype))
    gaps.fill_gaps(plain(rows), labels, read_only(table), out)
    return out


def filled_with_means(rows: Floats) -> Floats:
    """A rough dense view of `Gappy` rows. Other rows stay as they are."""
    if not isinstance(rows, Gappy):
        return rows
    return filled(rows, feature_means(rows[:: len(rows) // _N_PROBED + 1].copy())[0])


def copy_gaps(rows: Floats, out: Floats) -> Floats:
    gaps.copy_gaps(plain(rows), out)
    return out
