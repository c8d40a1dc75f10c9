"""Weighted rows that stand for many."""
