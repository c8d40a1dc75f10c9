"""The search by regions: groups of near centres, each searched with its own rows."""
