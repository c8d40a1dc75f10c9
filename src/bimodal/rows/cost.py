"""What it costs to measure distances, and how many threads that is worth."""

from __future__ import annotations

import math

from bimodal.rows.buffers import padded

# Comparing a distance with the best so far, and adding the row to its cluster, take about as long
# as this many features do. Without it, narrow rows would seem almost free.
_ROW_OVERHEAD = 4
_LEAST_NANOSECONDS = 400_000  # shorter work does not pay for its hand-over to a thread
_MOST_RANGES = 16


def distance_cost(n_rows: int, n_features: int) -> int:
    """The work of measuring so many rows against one centre, in multiply-adds."""
    return n_rows * (n_features + _ROW_OVERHEAD)


def row_ranges(n_rows: int, cost: float) -> list[slice]:
    """Ranges of whole panels, for threads. `cost` is the rough nanoseconds that a row takes."""
    count = min(2 ** int(math.log2(max(n_rows * cost / _LEAST_NANOSECONDS, 1))), _MOST_RANGES)
    step = padded(-(-n_rows // count)) or 1
    return [slice(start, start + step) for start in range(0, n_rows, step)]
