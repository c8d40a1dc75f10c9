"""Loops that convert, shift and scale rows."""
