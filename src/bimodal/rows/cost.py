"""What it costs to measure distances, for every estimate of work to share."""

from __future__ import annotations

# Comparing a distance with the best so far, and adding the row to its cluster, take about as long
# as this many features do. Without it, narrow rows would seem almost free.
_ROW_OVERHEAD = 4


def distance_cost(n_rows: int, n_features: int) -> int:
    """The work of measuring so many rows against one centre, in multiply-adds."""
    return n_rows * (n_features + _ROW_OVERHEAD)
