"""Many centres on many workers: a coreset in parts, searched by regions."""
