"""Kernels for clusters of bounded size."""
