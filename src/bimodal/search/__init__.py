"""Algorithms on rows in memory."""
