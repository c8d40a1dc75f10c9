"""Reading the source for a fit, and checking that every read gives the same rows."""
