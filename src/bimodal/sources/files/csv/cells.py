"""The cells of some lines, and what each holds."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

MISSING = frozenset(
    ["", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N"]
)
BOOLEANS = {"True": 1.0, "TRUE": 1.0, "true": 1.0, "False": 0.0, "FALSE": 0.0, "false": 0.0}
VALUES = ("number", "boolean", "vector")  # the kinds of cell that can be features
_SEVERAL = r"(?=[^\]}]*?\d)(?=[^\]}]*?[^\s\]}][\s,]+[^\s\]}])"  # [1] is more often a unit
_ITEMS = _SEVERAL + r"(?:[-+\d\s.,eE]|nan|NaN|NULL|null|None|inf|np\.\w+\([^)]*\))++"
VECTOR = re.compile(rf"\[\[?{_ITEMS}\]\]?|\{{{_ITEMS}\}}|\((?=[^)]*, ){_ITEMS}\)")
# Looser than `to_number`, so that a badly written number is reported as one.
_LIKE_A_NUMBER = re.compile(
    r"[-+−(]?((\d[\d.,'\xa0\u202f]*|[.,]\d+)([eE][-+]?\d+)?|\d{1,3}( \d{3})+([.,]\d+)?"
    r"|inf|infinity)[-)]?",
    re.IGNORECASE,
)
_WITH_THOUSANDS = re.compile(r"[-+]?[1-9]\d?\d?((?:['’ \xa0\u202f,]\d{3})+)(\.\d+)?")
_SWAP_MARKS = str.maketrans(",.", ".,")


class Row(NamedTuple):
    first_line: int  # from 0
    next_line: int
    cells: list[str]


def split_rows(text: str, delimiter: str, start: int = 0) -> Iterator[Row]:
    """The rows of a text that begins at line `start`. Unlike Arrow's, they may differ in length."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # the default is 128 kB
    lines: Iterable[str] = io.StringIO(text, newline="")
    if delimiter == " ":
        lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), start
    for cells in reader:
        yield Row(line, line := start + reader.line_num, [cell.strip() for cell in cells])


def kind_of(cell: str) -> str:
    """One of `VALUES`, "missing" or "text"."""
    if cell in MISSING:
        return "missing"
    if _LIKE_A_NUMBER.fullmatch(cell):
        return "number"
    return "boolean" if cell in BOOLEANS else "vector" if VECTOR.fullmatch(cell) else "text"


def to_number(cell: str, decimal: str, grouped: bool) -> float:
    """`grouped` says that the file's first rows show the other mark to stand for thousands."""
    if cell in MISSING:
        return math.nan
    text = (cell.translate(_SWAP_MARKS) if decimal == "," else cell).replace("−", "-")
    if (found := _WITH_THOUSANDS.fullmatch(text)) and (grouped or found[2] or "," not in text):
        text = re.sub(r"[^-\d.]", "", text)
    try:
        return float(text.replace("_", "?"))  # Python would take 1_0 for 10
    except ValueError:
        raise ValueError(
            f"is not a number with the decimal mark {decimal!r}. Correct it, leave the column out "
            "with columns, or pass bimodal.CSV(path, decimal=...)"
        ) from None


def split_vector(cell: str) -> list[str]:
    """The items of ``[1, 2]``, ``[1. 2.]``, ``{1,2}`` or ``[np.float32(1), np.float32(2)]``."""
    inside = re.sub(r"np\.\w+\(([^)]*)\)", r"\1", cell).strip("[]{}()")
    return inside.split(",") if "," in inside else inside.split()


def to_vector(cell: str, width: int) -> list[float]:
    if cell in MISSING:
        return [math.nan] * width
    if "..." in cell:
        raise ValueError("was shortened with '...'. Save the vectors again as lists or Parquet")
    if len(items := split_vector(cell)) != width or cell[-1] not in "])}":
        raise ValueError(f"is not a vector of {width} numbers, as the first is. Correct it")
    try:
        return list(map(float, items))
    except ValueError:
        if words := [item for item in map(str.strip, items) if kind_of(item) == "text"]:
            raise ValueError(f"has {words[0]!r} among its numbers. Correct it") from None
        return [to_number(item.strip(), ".", False) for item in items]
