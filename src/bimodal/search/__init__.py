"""Centres from a coreset."""
