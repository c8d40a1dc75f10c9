"""Destinations for the labels that a fit records during its last read."""
