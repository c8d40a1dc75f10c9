"""What the plan of a polars LazyFrame says about reading it more than once."""

from __future__ import annotations

import re
from typing import Any

from bimodal._compat import polars_joins

_KEEP_ORDER = "Give it maintain_order=True"
_WRITE = "Write the frame with sink_parquet, and pass the path"
# Steps whose rows can differ from one execution to the next: how a plan prints each, and the fix.
_UNREPEATABLE = [
    ("group_by", r"AGGREGATE\[maintain_order: false", _KEEP_ORDER),
    ("unique", r"UNIQUE\[maintain_order: false|\)\.unique\(\)", _KEEP_ORDER),
    ("unique", r"UNIQUE\[.*keep_strategy: Any\] BY Some", "Give it keep='first'"),
    ("sort", r"SORT BY (?!\[[^\n]*maintain_order: true)", _KEEP_ORDER),
    ("union", r"UNION\[maintain_order: false", "Use polars.concat"),
    ("sample or shuffle", r"\)\.(sample|shuffle)\(", _WRITE),
    ("value_counts or mode", r"\)\.(value_counts|mode)\(", _WRITE),
]
_PROBE = (3, 1)  # an offset and a length


def unrepeatable_step(frame: Any) -> tuple[str, str] | None:
    """A step that can give other rows, or another order, in each execution, and the fix."""
    plan = frame.explain(optimized=False)
    for step, pattern, fix in _UNREPEATABLE:
        if re.search(pattern, plan):
            return step, fix
    if " JOIN" in plan and not all(_is_ordered(*join) for join in polars_joins(frame)):
        return "join", "Give it maintain_order='left_right'"
    return None


def _is_ordered(kind: str, order: str) -> bool:
    if kind in ("Semi", "Anti"):
        return order.startswith("left")
    return order in ("left_right", "right_left") or "asof" in kind.lower()


def slices_cheaply(frame: Any) -> bool:
    """Whether a slice reads only its own rows. That of a CSV file would scan those above it."""
    plan = frame.slice(*_PROBE).explain()
    is_pushed_down = f"SLICE: Positive {{ offset: {_PROBE[0]}, len: {_PROBE[1]} }}" in plan
    is_one_scan = re.findall(r"(\w+) SCAN", plan) in (["Parquet"], ["Ipc"])
    return is_pushed_down and is_one_scan and not re.search(r"SLICE\[|SELECTION|JOIN|UNION", plan)
