"""Rows of many shapes, offsets, scales and weights, for property-based tests."""

from typing import NamedTuple

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


class Case(NamedTuple):
    rows: np.ndarray
    weights: np.ndarray
    centers: np.ndarray
    rng: np.random.Generator


@st.composite
def cases(draw, offsets=(0.0, 1e3, 1e6), scales=(1e-12, 1.0, 1e12), spreads=(0.0, 3.0, 1e4)):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n = draw(st.sampled_from([1, 2, 15, 16, 17, 63, 64, 65, 300]))
    width = draw(st.sampled_from([1, 2, 3, 4, 5, 7, 8, 9, 16, 21, 70]))
    k = draw(st.integers(1, 13))
    spread = draw(st.sampled_from(spreads))
    rows = (
        rng.normal(size=(n, width)) + spread * rng.normal(size=(4, width))[rng.integers(4, size=n)]
    )
    centers = rows[rng.integers(n, size=k)] + rng.normal(size=(k, width))
    offset, scale = draw(st.sampled_from(offsets)), draw(st.sampled_from(scales))
    weights = np.exp(draw(st.sampled_from([0.0, 3.0])) * rng.normal(size=n))
    rows = ((rows + offset) * scale).astype(draw(st.sampled_from(["f4", "f8"])))
    return Case(rows, weights, (centers + offset) * scale, rng)


# The search's kernels get centred rows of moderate size.
centred_cases = cases(offsets=(0.0,), scales=(1e-4, 1.0))


def squares(rows, centers):
    return ((rows.astype(float)[:, None] - centers.astype(float)) ** 2).sum(axis=2)
