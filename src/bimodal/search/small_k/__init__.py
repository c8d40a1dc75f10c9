"""The search that moves a few centres at a time."""
