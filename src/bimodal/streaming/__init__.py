"""Data that keeps arriving: the coreset that users keep, and what a fit makes of it."""
