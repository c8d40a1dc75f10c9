"""The search for a coreset so small that it can hold the distances between all of its rows."""
