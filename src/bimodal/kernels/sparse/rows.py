"""Copying, measuring and adding up sparse rows."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from bimodal.kernels.arrays import LARGEST, Counts, Doubles, Floats, Labels
from bimodal.kernels.jit import inlined, kernel

_MIX = np.uint64(0x9E3779B97F4A7C15)
_8, _29, _40 = map(np.uint64, (8, 29, 40))


class Csr(NamedTuple):
    """Row i has the entries from `starts[i]` up to `starts[i + 1]`, by rising feature."""

    values: Floats
    features: Labels
    starts: Counts


@inlined
def entries(rows: Csr, row: int) -> range:
    """Unsigned, which tells the compiler that no index wraps around."""
    return range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1]))


@inlined
def feature_at(rows: Csr, entry: int) -> int:
    return np.uint32(rows.features[entry])  # type: ignore[return-value]


@kernel
def take_rows(rows: Csr, picks: Counts, values: Floats, features: Labels) -> None:
    place = 0
    for row in picks:
        for entry in entries(rows, row):
            values[place], features[place] = rows.values[entry], rows.features[entry]
            place += 1


@kernel
def measure_rows(rows: Csr, base: Doubles, norms: Doubles, pulls: Doubles) -> None:
    """Each row's squared norm and, unless `base` is empty, its product with that."""
    for row in range(norms.size):
        norm = pull = 0.0
        for entry in entries(rows, row):
            value = np.float64(rows.values[entry])
            norm += value * value
            if base.size:
                pull += value * base[feature_at(rows, entry)]
        norms[row], pulls[row] = norm, pull


@kernel
def normalize_rows(rows: Csr, values: Doubles, factors: Doubles) -> None:
    """Write each row at unit length. A row of zeros gets the factor NaN, and the others 0.

    A row with a value above `LARGEST` stays as it is, to be refused.
    """
    for row in range(factors.size):
        peak = norm = 0.0
        for entry in entries(rows, row):
            peak = max(peak, abs(rows.values[entry]))
        factors[row] = 0.0 if peak > 0 else np.nan
        for entry in entries(rows, row):  # at a scale where no square underflows
            values[entry] = rows.values[entry] / peak if 0 < peak <= LARGEST else rows.values[entry]
            norm += values[entry] * values[entry]
        if 0 < peak <= LARGEST:
            scale = 1 / math.sqrt(norm)
            for entry in entries(rows, row):
                values[entry] *= scale


@kernel
def sketch_rows(rows: Csr, out: Doubles) -> None:
    """Add each value to one column of `out`, times a factor. Both follow from its feature's hash.

    The factors have either sign and a mean square of 1, so squared distances keep their
    expectation. Their sizes differ, so that equal values do not cancel.
    """
    last = np.uint64(out.shape[1] - 1)  # the width is a power of two
    for row in range(out.shape[0]):
        for entry in entries(rows, row):
            bits = (np.uint64(feature_at(rows, entry)) + _8) * _MIX
            bits = ((bits ^ (bits >> _29)) * _MIX) >> _40
            spread = np.int64(bits >> _8) * 2.0**-16 - 0.5
            out[row, bits & last] += (spread + math.copysign(0.74, spread)) * rows.values[entry]


@kernel
def add_rows(rows: Csr, weights: Doubles, labels: Labels, sums: Floats) -> None:
    """Add each weighted row to the row of `sums` that its label names."""
    for row in range(labels.size):
        label, weight = np.uint32(labels[row]), weights[row]
        for entry in entries(rows, row):
            sums[label, feature_at(rows, entry)] += weight * rows.values[entry]
