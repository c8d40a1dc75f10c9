"""The phases that the algorithms share: the first read, the search and the exact pass."""
