"""Sparse matrices, in memory and in files, and the containers that hold them."""
