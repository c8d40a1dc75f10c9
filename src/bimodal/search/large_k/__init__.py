"""The search that moves a large share of the centres at once."""
