"""Loops that draw rows, or stand means in for them."""
