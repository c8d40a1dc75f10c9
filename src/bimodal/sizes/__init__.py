"""Clusters of bounded size, through one price for each centre."""
