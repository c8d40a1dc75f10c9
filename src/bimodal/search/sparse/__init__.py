"""The search of sparse rows: the usual one on their projection, finished on the rows themselves."""
