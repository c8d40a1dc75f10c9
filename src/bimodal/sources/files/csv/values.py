"""What a cell holds: a number, a vector, a word or nothing."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = frozenset(
    ["", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N"]
)
_SEVERAL = r"(?=[^\]}]*?\d)(?=[^\]}]*?[^\s\]}][\s,]+[^\s\]}])"  # [1] is more often a unit
_ITEMS = _SEVERAL + r"(?:[-+\d\s.,eE]|nan|NaN|NULL|null|None|inf|np\.\w+\([^)]*\))++"
VECTOR = re.compile(rf"\[\[?{_ITEMS}\]\]?|\{{{_ITEMS}\}}|\((?=[^)]*, ){_ITEMS}\)")
# Looser than what is accepted, so that a badly written number is reported as one.
_LIKE_A_NUMBER = re.compile(
    r"[-+−(]?((\d[\d.,'\xa0\u202f]*|[.,]\d+)([eE][-+]?\d+)?|\d{1,3}( \d{3})+([.,]\d+)?"
    r"|inf|infinity)[-)]?",
    re.IGNORECASE,
)
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
_AROUND = ' \t\r\n\xa0"'


def is_number(cell: str) -> bool:
    """Whether it looks like a number or a vector."""
    return bool(_LIKE_A_NUMBER.fullmatch(cell) or VECTOR.fullmatch(cell))


def is_word(cell: str) -> bool:
    return cell not in MISSING and not is_number(cell)


class BadCell(ValueError):
    """Its arguments are the cell's position and what is wrong with it."""


def refuse(bad: Any, problem: str) -> None:
    if (position := pc.index(bad, True).as_py()) >= 0:
        raise BadCell(position, problem)


def _trimmed(cells: Any) -> Any:
    """Null where a value is missing."""
    cells = pc.utf8_trim(cells, _AROUND)
    return pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells)


def to_numbers(cells: Any, decimal: str, grouped: bool) -> Any:
    """An Arrow array of strings as a NumPy array."""
    cells = pc.replace_substring(_trimmed(cells), "−", "-")
    other = "." if decimal == "," else ","
    marks = "'’ \xa0\u202f" + (other if grouped else "")
    fraction = rf"([{decimal}]\d+)"
    # A comma or a point marks thousands only beside a decimal mark, here or in the first rows.
    groups = rf"^[-+]?[1-9]\d?\d?(([{other}]\d{{3}})+{fraction}|([{marks}]\d{{3}})+{fraction}?)$"
    bare = pc.replace_substring_regex(cells, rf"[^-\d{decimal}]", "")
    cells = pc.if_else(pc.match_substring_regex(cells, groups), bare, cells)
    if decimal == ",":  # a point that is left must fail: it may mark thousands
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    refuse(
        pc.invert(pc.match_substring_regex(cells, _NUMBER)),
        f"is not a number with the decimal mark {decimal!r}. Correct it, leave the column out "
        "with columns, or pass bimodal.CSV(path, decimal=...)",
    )
    return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)


def split_vectors(cells: Any) -> Any:
    """Strings such as ``[1, 2]``, ``[1. 2.]`` and ``{1,2}`` as lists of strings."""
    cells = pc.replace_substring_regex(_trimmed(cells), r"np\.\w+\(([^)]*)\)", r"\1")
    cells = pc.utf8_trim(cells, "[]{}()" + _AROUND)
    commas = pc.match_substring(cells, ",")
    return pc.if_else(commas, pc.split_pattern(cells, ","), pc.ascii_split_whitespace(cells))


def to_vectors(cells: Any, width: int) -> Any:
    """An Arrow array of strings as a NumPy matrix."""
    refuse(
        pc.match_substring(cells, "..."),
        "was shortened with '...' when it was saved. Save the vectors again as lists or Parquet",
    )
    lists = split_vectors(cells)
    closed = pc.match_substring_regex(cells, r"[])}]\s*$")
    refuse(
        pc.or_(pc.not_equal(pc.list_value_length(lists), width), pc.invert(closed)),
        f"is not a vector of {width} numbers, as the first is. Correct it, or leave it empty",
    )
    items = _trimmed(lists.flatten())
    try:
        values = items.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        bad = pc.index(pc.match_substring_regex(items, _NUMBER), False).as_py()
        row = pc.list_parent_indices(lists)[bad].as_py()
        raise BadCell(row, f"has {items[bad].as_py()!r} among its numbers. Correct it") from None
    matrix = np.full((len(cells), width), np.nan)
    matrix[lists.is_valid().to_numpy(zero_copy_only=False)] = values.reshape(-1, width)
    return matrix
