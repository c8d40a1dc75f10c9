"""Telling the rows of numbers from the header and whatever stands above it."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

from bimodal.sources.files.csv.dialect import Row
from bimodal.sources.files.csv.names import without_comment_mark
from bimodal.sources.files.csv.options import CSV
from bimodal.sources.files.csv.values import MISSING, is_number, is_word


class Top:
    """The first rows of a file, whose table has `width` fields, some of them `text`."""

    def __init__(
        self, name: str, rows: Sequence[Row], width: int, text: Iterable[int], skip: int
    ) -> None:
        self.name, self.rows, self.width, self.skip = name, rows, width, skip
        # A column of notes may be empty in most rows, and so not be known as text.
        self.numeric = [
            i
            for i in sorted(set(range(width)) - set(text))
            if any(len(row.cells) > i and is_number(row.cells[i]) for row in rows)
        ]

    def _count(self, row: Row, test: Callable[[str], bool]) -> int:
        return sum(test(row.cells[i]) for i in self.numeric if i < len(row.cells))

    def _is_data(self, row: Row) -> bool:
        return (
            len(row.cells) == self.width
            and not self._count(row, is_word)
            and (any(row.cells[i] for i in self.numeric))
        )

    def _lacks_numbers(self, row: Row) -> bool:
        """Whether it has the shape of a row, with text only where the rows have text."""
        fits = len(row.cells) == self.width and bool(self.numeric)
        return fits and all(row.cells[i] in MISSING for i in self.numeric)

    def _is_names(self, row: Row) -> bool:
        """Whether it has a word for each column, bar row numbers and a last delimiter."""
        cells = without_comment_mark(row.cells)
        if not self.width - 1 <= len(cells) <= self.width + 1 or not any(map(is_word, cells)):
            return False
        if self._lacks_numbers(row):
            return False
        filled = [cell for cell in cells if cell]
        ends_empty = not any(other.cells[-1] for other in self.rows)
        enough = max(min(self.width - ends_empty, 2), self.width - 2)
        return len(filled) >= enough and not self._count(row._replace(cells=cells), is_number)

    def _fail(self, row: Row, problem: str, fix: str) -> ValueError:
        line = self.skip + row.first_line + 1
        return ValueError(
            f"Line {line} of {self.name}, {row.cells[:6]}, {problem}. "
            f"Say which with bimodal.CSV(path, {fix})."
        )

    def find_start(self, settings: CSV) -> tuple[list[str] | None, int]:
        """The header's cells, if any, and the line at which the rows start."""
        rows = self.rows
        first = next((i for i, row in enumerate(rows) if self._is_data(row)), min(1, len(rows) - 1))
        names = [i for i in range(first) if self._is_names(rows[i]) or not self.numeric]
        if settings.skip is not None and settings.header is not None:
            return (rows[0].cells, rows[0].next_line) if settings.header else (None, 0)
        if names and settings.header is not False:
            return self._named(names)
        mixed = [i for i in range(first) if self._may_be_data(rows[i])]
        if settings.header:
            at = mixed[-1] if mixed else first
            return rows[at].cells, rows[at].next_line
        if settings.header is None:
            if mixed and any(map(is_word, rows[mixed[-1]].cells)):
                problem = "has words among its numbers, so it may be a header or a damaged row"
                raise self._fail(rows[mixed[-1]], problem, "header=True or False")
            if not mixed and self._is_numbered_header(first):
                return rows[first].cells, rows[first].next_line
        at = mixed[0] if mixed else first
        if at and self._lacks_numbers(rows[at - 1]):
            if settings.skip is not None:
                return None, 0
            problem = "may be a title or a row whose numbers are missing"
            line = rows[at - 1].first_line
            raise self._fail(rows[at - 1], problem, f"skip={line + 1} or {line}")
        return None, rows[at].first_line if at else 0

    def _may_be_data(self, row: Row) -> bool:
        """Whether it is too like a row to pass for a title."""
        fits = len(row.cells) == self.width or not any(map(is_word, row.cells))
        return fits and self._count(row, is_number) > 0

    def _named(self, names: Sequence[int]) -> tuple[list[str], int]:
        rows, last = self.rows, names[-1]
        top = last
        while top - 1 in names and rows[top - 1].next_line == rows[top].first_line:
            top -= 1
        # Of several rows of words, the fullest names the columns; the others group or explain them.
        run = range(top, last + 1)
        at = max(run, key=lambda i: len({*rows[i].cells} - {""}))
        for i in range(at + 1, last + 1):
            if self.width == 1 and re.search(r"^#|\d", rows[i].cells[0]):
                return rows[i - 1].cells, rows[i - 1].next_line  # a damaged number, not a name
            warnings.warn(
                f"Line {self.skip + rows[i].first_line + 1} of {self.name}, "
                f"{rows[i].cells[:6]}, has no numbers and was read as part of the header.",
                stacklevel=2,
            )
        return rows[last if self.width == 1 else at].cells, rows[last].next_line

    def _is_numbered_header(self, first: int) -> bool:
        """Whether a first row of numbers is in fact the columns' names, such as 0, 1, 2."""
        row, rest = self.rows[first], [row.cells for row in self.rows[first + 1 :]]
        whole = re.compile(r"-?\d+").fullmatch
        cells = [row.cells[i] for i in self.numeric if row.cells[i] or i > 0]
        if len(rest) < 2:
            return False
        below = ([cells[i] for i in self.numeric if i < len(cells)] for cells in rest[:2])
        is_axis = _is_axis(cells) and not any(map(_is_axis, below))
        if not all(map(whole, cells)):
            if is_axis:
                raise self._fail(row, "may be a header or a row", "header=True or False")
            return False
        values = [int(cell) for cell in cells]
        # A column of fractions below a whole first cell speaks for a header.
        columns = [
            [cells[i] for cells in rest if i < len(cells)] for i in self.numeric[-len(values) :]
        ]
        fractions = [sum(map(bool, map(whole, cells))) * 10 < len(cells) for cells in columns]
        counts = values == list(range(len(values)))  # as pandas names columns
        if counts and not row.cells[0] and all(cells[0] for cells in rest):
            return True
        if counts and len(values) > 1 and any(fractions):
            return True
        rising = len(values) > 2 and values == sorted(set(values))
        if is_axis or (counts and len(values) > 1) or (all(fractions) and (rising or counts)):
            raise self._fail(row, "may be a header or a row", "header=True or False")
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
