"""Centres rounded to bytes, with coefficients that turn byte products into bounds or costs."""

from __future__ import annotations

import numpy as np

from bimodal.kernels.arrays import Doubles, Floats
from bimodal.kernels.assignment.byte_screen import SPAN, ByteCenters, Scratch, round_centers
from bimodal.kernels.simd.byte_vector import has_byte_products
from bimodal.kernels.simd.vector import SLOTS
from bimodal.rows.buffers import aligned, read_only


def suits_bytes(k: int, n_features: int) -> bool:
    """Whether rounding each row to bytes, and measuring the survivors, costs less than it saves."""
    return k >= 64 and k * (n_features - 24) >= 10_000 and has_byte_products()


def bounding_table(centers: Floats) -> tuple[ByteCenters, float]:
    """A table whose scores are at most ‖c‖² / 2 - x·c, and the centres' relative rounding error.

    With errors e for the row and f for the centre, the byte product is off by at most
    ‖e‖ ‖c‖ + ‖x - e‖ ‖f‖. The slope is that bound over the row's term, ‖e‖ + coarseness ‖x - e‖.
    """
    table, (norms, errors) = _round(centers)
    coarseness = max(float(np.sqrt(errors.sum() / (norms.sum() or 1))), 1e-3)
    share = (centers.shape[1] + 64) * 2.0**-23  # for float32's own rounding
    bias, slope, _ = table.coefficients[:, : len(centers)]
    bias[:] = norms / 2 * (1 - share)
    slope[:] = -np.sqrt(np.maximum(norms, errors / coarseness**2)) * (1 + share)
    return table, coarseness


def costing_table(centers: Floats, factors: Doubles) -> ByteCenters:
    """A table whose scores are about `factors` times ‖x - c‖² / 2. A factor of 0 bars a centre."""
    table, (norms, _) = _round(centers)
    bias, slope, step = table.coefficients[:, : len(centers)]
    bias[:], slope[:] = np.where(factors > 0, factors * norms / 2, np.inf), factors / 2
    step *= factors
    return table


def screen_scratch(table: ByteCenters) -> Scratch:
    n_panels, n_words, _ = table.words.shape
    return Scratch(
        aligned((1, 4 * n_words, SLOTS), np.float32),
        aligned((n_words, SLOTS), np.int32),
        aligned((6, SLOTS), np.float32),
        aligned((n_panels * SLOTS, SLOTS), np.float32),
        aligned((n_panels, SLOTS), np.float32),
        np.empty(SLOTS),
    )


def _round(centers: Floats) -> tuple[ByteCenters, Floats]:
    """The table with only its steps filled in, and each centre's squared norm and error."""
    k, width = centers.shape
    n_panels, n_words = -(-k // SLOTS), -(-width // 4)
    words = np.empty((n_panels, n_words, SLOTS), np.int32)
    offsets = np.empty((n_panels, -(-n_words // SPAN), SLOTS), np.int32)
    measures = np.empty((n_panels, 3, SLOTS), np.float32)
    panel = aligned((1, 4 * n_words, SLOTS), np.float32)
    round_centers(
        read_only(centers), np.zeros(width, centers.dtype), panel, words, offsets, measures
    )
    coefficients = np.zeros((3, n_panels * SLOTS), np.float32)
    coefficients[0], coefficients[2] = np.inf, measures[:, 0].ravel()
    norms_and_errors = measures.transpose(1, 0, 2).reshape(3, -1)[1:, :k]
    return ByteCenters(words, offsets, coefficients), norms_and_errors
