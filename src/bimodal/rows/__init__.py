"""Some rows in memory and their geometry: checks, metric, scaling and layout."""
