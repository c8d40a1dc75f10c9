"""Names for the keys of a graph."""

from __future__ import annotations

import uuid


def fresh_name(prefix: str = "read") -> str:
    """A name made from the path would stay the same after the data is rewritten."""
    return f"{prefix}-{uuid.uuid4().hex}"
