"""Exact nearest centres, and sums by cluster."""
