"""Loops that find nearest centres and add up their rows."""
