"""How many sparse rows a coreset keeps. Their size is known only once some have been read."""

from __future__ import annotations

import math

from bimodal.coreset.size import choose_coreset_size

_MORE = 3  # times as many as of dense rows: each tells of few features, and is quick to search


def choose_sparse_size(k: int, effort: float) -> int:
    """If the rows turn out to be short."""
    return _MORE * choose_coreset_size(k, 1, 4, effort)


def within_memory(size: int, k: int, row_bytes: float) -> int:
    """No more of these rows than a coreset at any effort may hold of dense ones as large."""
    return min(size, choose_coreset_size(k, max(int(row_bytes / 4), 1), 4, math.inf))
