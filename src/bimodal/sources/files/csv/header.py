"""Telling the rows of numbers from the header and whatever stands above it."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Sequence
from itertools import pairwise

from bimodal.sources.files.csv.cells import VALUES, Row, kind_of
from bimodal.sources.files.csv.names import without_comment_mark
from bimodal.sources.files.csv.options import CSV

_WHOLE = re.compile(r"-?\d+")
_PLACEHOLDERS = re.compile(r"[-–—?.*]+")
_ASK_HEADER = "header=True or False"


def find_header(
    name: str, rows: Sequence[Row], kinds: Sequence[str], settings: CSV
) -> tuple[list[str] | None, int]:
    """The header's cells, if any, and the line at which the rows start."""
    top = settings.skip or 0
    if settings.skip is not None and settings.header is not None:
        return (rows[0].cells, rows[0].next_line) if settings.header else (None, top)
    n_filled = len(kinds) - (not any(row.cells[-1] for row in rows))
    data = (i for i, row in enumerate(rows) if _role(row.cells, kinds, n_filled) == "data")
    first = next(data, min(1, len(rows) - 1))
    roles = [_role(row.cells, kinds, n_filled) for row in rows[:first]]
    names, mixed = ([i for i, r in enumerate(roles) if r == role] for role in ("names", "mixed"))
    if names and settings.header is not False:
        return _choose_names(name, rows, names, len(kinds))
    row = rows[mixed[-1] if mixed else first]
    if settings.header is None and mixed and "text" in map(kind_of, row.cells):
        problem = "has words among its numbers, so it may be a header or a damaged row"
        raise _unclear(name, row, problem, _ASK_HEADER)
    if settings.header or (
        settings.header is None and not mixed and _is_numbered_header(name, rows[first:], kinds)
    ):
        return row.cells, row.next_line
    at = mixed[0] if mixed else first
    if at and roles[at - 1] == "unfilled":
        if settings.skip is not None:
            return None, top
        problem, line = "may be a title or a row whose numbers are missing", rows[at - 1].first_line
        raise _unclear(name, rows[at - 1], problem, f"skip={line + 1} or {line}")
    return None, rows[at].first_line if at else top


def _role(cells: list[str], kinds: Sequence[str], n_filled: int) -> str:
    """What a row looks like, in a table whose first `n_filled` fields are in use."""
    pairs = [(cell, kind) for cell, kind in zip(cells, kinds, strict=False) if kind in VALUES]
    fits = len(cells) == len(kinds)
    if fits and pairs and all(kind_of(cell) in (kind, "missing") for cell, kind in pairs):
        return "data" if any(cell for cell, _ in pairs) else "unfilled"
    # An id beside only dashes is a row without values, not a row of units.
    values = "".join(cell for cell, _ in pairs)
    if fits and _PLACEHOLDERS.fullmatch(values) and any(map(str.isalnum, "".join(cells))):
        return "data"
    has_words = "text" in map(kind_of, cells)
    if any(kind_of(cell) == kind for cell, kind in pairs):
        return "mixed" if fits or not has_words else "title"
    # Row numbers and a last delimiter need no name.
    n_names = sum(map(bool, without_comment_mark(cells)))
    is_full = abs(len(cells) - len(kinds)) <= 1 and n_names >= max(min(n_filled, 2), len(kinds) - 2)
    return "names" if (has_words and is_full) or {*kinds}.isdisjoint(VALUES) else "title"


def _choose_names(
    name: str, rows: Sequence[Row], names: Sequence[int], width: int
) -> tuple[list[str], int]:
    """Of several rows of words, the fullest names the columns. The others group or explain them."""
    top = last = names[-1]
    while top - 1 in names and rows[top - 1].next_line == rows[top].first_line:
        top -= 1
    at = max(range(top, last + 1), key=lambda i: len({*rows[i].cells} - {""}))
    for above, row in pairwise(rows[at : last + 1]):
        if width == 1 and re.search(r"^#|\d", row.cells[0]):
            return above.cells, above.next_line  # a damaged number, not a name
        warnings.warn(
            f"{_line(name, row)} has no numbers and was read as part of the header.", stacklevel=2
        )
    return rows[last if width == 1 else at].cells, rows[last].next_line


def _is_numbered_header(name: str, rows: Sequence[Row], kinds: Sequence[str]) -> bool:
    """Whether a first row of numbers is in fact the columns' names, such as 0, 1, 2."""
    has_index = not rows[0].cells[0]
    fields = [i for i, kind in enumerate(kinds) if kind == "number" and i >= has_index]
    table = [[row.cells[i] for i in fields] for row in rows if len(row.cells) == len(kinds)]
    if len(table) < 3 or not fields:
        return False
    top, *rest = table
    is_unclear = _is_axis(top) and not any(map(_is_axis, rest[:2]))
    if all(map(_WHOLE.fullmatch, top)):
        values = [int(cell) for cell in top]
        # A column of fractions below a whole first cell speaks for a header.
        fractions = [
            sum(bool(_WHOLE.fullmatch(cell)) for cell in cells) * 10 < len(cells)
            for cells in zip(*rest, strict=True)
        ]
        if values == list(range(len(values))):  # as pandas names columns
            is_indexed = has_index and all(row.cells[0] for row in rows[1:])
            if is_indexed or (len(values) > 1 and any(fractions)):
                return True
            is_unclear |= len(values) > 1 or all(fractions)
        is_unclear |= len(values) > 2 and values == sorted(set(values)) and all(fractions)
    if is_unclear:
        raise _unclear(name, rows[0], "may be a header or a row", _ASK_HEADER)
    return False


def _is_axis(cells: Sequence[str]) -> bool:
    """Whether they run in equal steps, as years and wavelengths do and a row hardly ever does."""
    try:
        values = [float(cell.replace(",", ".")) for cell in cells]
    except ValueError:
        return False
    steps = [b - a for a, b in pairwise(values)]
    are_years = all(1800 <= value <= 2200 for value in values) and steps[:1] == [1]
    if not are_years and (len(steps) < 3 or not steps[0]):
        return False
    return all(math.isclose(step, steps[0], rel_tol=1e-6) for step in steps)


def _line(name: str, row: Row) -> str:
    return f"Line {row.first_line + 1} of {name}, {row.cells[:6]},"


def _unclear(name: str, row: Row, problem: str, fix: str) -> ValueError:
    return ValueError(f"{_line(name, row)} {problem}. Say which with bimodal.CSV(path, {fix}).")
