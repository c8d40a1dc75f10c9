"""Paths and URLs, and a reader for each file format."""
