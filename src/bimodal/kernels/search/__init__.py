"""Loops that move centres."""
