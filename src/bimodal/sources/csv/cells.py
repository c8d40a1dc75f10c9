"""Lines as cells, and cells as numbers, words or missing values."""

from __future__ import annotations

import csv
import math
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

MISSING = frozenset(
    ["", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N"]
)
# Looser than what is accepted, so that a badly written number is reported as one.
_LIKE_A_NUMBER = re.compile(
    r"[-+−(]?((\d[\d.,'\xa0\u202f]*|[.,]\d+)([eE][-+]?\d+)?|\d{1,3}( \d{3})+([.,]\d+)?"
    r"|inf|infinity)[-)]?",
    re.IGNORECASE,
)
# A comma or a point marks thousands beyond doubt only beside a decimal mark.
_GROUPED = {
    ".": re.compile(r"[-+−]?\d{1,3}((,\d{3})+\.\d+|([' \xa0\u202f]\d{3})+(\.\d+)?)"),
    ",": re.compile(r"[-+−]?\d{1,3}((\.\d{3})+,\d+|([' \xa0\u202f]\d{3})+(,\d+)?)"),
}


class Row(NamedTuple):
    first_line: int  # from 0
    cells: list[str]


def split_rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    if delimiter == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    first_line = 0
    for cells in reader:
        yield Row(first_line, [cell.strip() for cell in cells])
        first_line = reader.line_num


def is_number(cell: str) -> bool:
    return _LIKE_A_NUMBER.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return cell not in MISSING and not is_number(cell)


def to_number(cell: str, decimal: str) -> float | None:
    if cell in MISSING:
        return math.nan
    if _GROUPED[decimal].fullmatch(cell):
        cell = re.sub(rf"[^-−\d{decimal}]", "", cell)
    if "_" in cell or (decimal == "," and "." in cell):
        return None
    try:
        return float(cell.replace(decimal, ".").replace("−", "-"))
    except ValueError:
        return None
