"""Where the table in a text file starts and how it is written, from the file's first lines."""

from __future__ import annotations

import codecs
import csv
import logging
import math
import re
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from bimodal.sources.csv_options import CSV

logger = logging.getLogger("bimodal")

MISSING = frozenset(
    ["", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N"]
)
# Looser than what is accepted, so that a badly written number is reported as one.
_LIKE_A_NUMBER = re.compile(
    r"[-+−(]?((\d[\d.,'\xa0\u202f]*|[.,]\d+)([eE][-+]?\d+)?|inf|infinity)[-)]?", re.IGNORECASE
)
_DECIMAL_COMMA = re.compile(r"[-+−]?[\d.\xa0\u202f]*,\d+([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")
_SNIFF_LINES = 100


@dataclass(frozen=True)
class Layout:
    delimiter: str
    decimal: str | None  # None if the first rows hold only whole numbers
    names: tuple[Any, ...]  # of every field; positions if there is no header
    spare: frozenset[int]  # fields that are no columns: row numbers, or after a last delimiter
    text: dict[int, str]  # fields that hold no numbers, with what they hold
    offset: int  # the byte at which the rows start
    quoted_text: bool  # whether a line end may lie inside a field


class _Row(NamedTuple):
    first_line: int  # from 0
    cells: list[str]


def split_rows(lines: Iterable[str], delimiter: str) -> Iterator[_Row]:
    if delimiter == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    first_line = 0
    for cells in reader:
        yield _Row(first_line, [cell.strip() for cell in cells])
        first_line = reader.line_num


def find_layout(head: bytes, is_whole: bool, name: str, settings: CSV, database: Any) -> Layout:
    if b"\0" in head:
        raise ValueError(f"{name} is not UTF-8 text; it may be UTF-16. Save it as UTF-8.")
    raw = head.splitlines(keepends=True)[: None if is_whole else -1]
    skip = settings.skip or 0
    lines = [line.decode("utf-8-sig", "replace") for line in raw[skip:]]
    body = _body([line for line in lines if re.search(r"\d", line)])
    if not body:
        raise ValueError(f"{name} has no rows of numbers." if raw else f"{name} is empty.")
    delimiter = settings.delimiter or _find_delimiter(body[:_SNIFF_LINES], database)
    try:
        rows = [row for row in split_rows(lines, delimiter) if any(row.cells)]
    except csv.Error as error:
        raise ValueError(f"{name} cannot be read as CSV: {error}. Is a quote left open?") from None
    sample = _body(
        [row.cells for row in rows if any(map(_is_number, row.cells))] or [rows[-1].cells]
    )
    width = Counter(map(len, sample)).most_common(1)[0][0]
    fields = list(zip(*(cells for cells in sample if len(cells) == width), strict=True))
    text = {
        i: f"text such as {words[0]!r:.40}"
        for i, cells in enumerate(fields)
        if len(words := [cell for cell in cells if _is_word(cell)]) > sum(map(_is_number, cells))
    }
    header, start = _Table(name, rows, width, text, skip).find_start(settings)
    data = [row.cells for row in rows if row.first_line >= start]
    names = _names(header, width, delimiter)
    spare = _spare_fields(name, names, data)
    numbers = [cell for cells in data for i, cell in enumerate(cells) if i not in text]
    decimal = settings.decimal or _find_decimal(name, numbers, delimiter)
    if is_whole:
        for i in set(range(width)) - spare:
            if all(cells[i] in MISSING for cells in data if len(cells) > i):
                text[i] = "no values"
    offset = sum(map(len, raw[: skip + start]))
    if offset == 0 and head.startswith(codecs.BOM_UTF8):
        offset = len(codecs.BOM_UTF8)
    logger.info(
        "%s: delimiter %r, decimal mark %r, rows from line %d, columns %s",
        *(name, delimiter, decimal, skip + start + 1, names[:20]),
    )
    return Layout(delimiter, decimal, names, spare, text, offset, bool(text) and b'"' in head)


def _body(items: Sequence[Any]) -> Sequence[Any]:
    """Those that are clear of any title above the table and any note below it."""
    return items[len(items) // 2 : -1 if len(items) > 4 else None]


def _is_number(cell: str) -> bool:
    return _LIKE_A_NUMBER.fullmatch(cell) is not None


def _is_word(cell: str) -> bool:
    return cell not in MISSING and not _is_number(cell)


def _find_delimiter(lines: Sequence[str], database: Any) -> str:
    sample = "\n".join(line.rstrip("\r\n") for line in lines) + "\n"
    # duckdb would split at decimal commas, so it first sees the lines without them.
    delimiter, width = _sniff(re.sub(r"(?<=\d),(?=\d)", ".", sample), database)
    if delimiter == "," or width == 1:
        spaced = [line.split() for line in lines]
        if all(
            len(cells) > 1 and "," not in [cell[-1] for cell in cells] for cells in spaced
        ) and all(not _is_word(cell) for cells in spaced for cell in cells[1:]):
            return " "
        delimiter, width = _sniff(sample, database)
    return delimiter if width > 1 else ","


def _sniff(sample: str, database: Any) -> tuple[str, int]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sample.csv")
        path.write_text(sample, encoding="utf-8")
        delimiter, width = database.execute(
            "SELECT Delimiter, len(Columns) FROM sniff_csv(?, header=false, all_varchar=true, "
            "comment='', ignore_errors=true, strict_mode=false)",
            [str(path)],
        ).fetchone()
    return delimiter, width


class _Table:
    """Tells the rows of numbers from the header and whatever stands above it."""

    def __init__(
        self, name: str, rows: Sequence[_Row], width: int, text: Iterable[int], skip: int
    ) -> None:
        self.name, self.rows, self.width, self.skip = name, rows, width, skip
        self.numeric = sorted(set(range(width)) - set(text))

    def _count(self, row: _Row, test: Any) -> int:
        return sum(test(row.cells[i]) for i in self.numeric if i < len(row.cells))

    def _is_data(self, row: _Row) -> bool:
        return (
            len(row.cells) == self.width
            and not self._count(row, _is_word)
            and (any(row.cells[i] for i in self.numeric))
        )

    def _lacks_numbers(self, row: _Row) -> bool:
        """Whether it has the shape of a row, with text only where the rows have text."""
        fits = len(row.cells) == self.width and bool(self.numeric)
        return fits and all(row.cells[i] in MISSING for i in self.numeric)

    def _is_names(self, row: _Row) -> bool:
        """Whether it has a word for each column, bar row numbers and a last delimiter."""
        cells = _without_comment_mark(row.cells)
        if not self.width - 1 <= len(cells) <= self.width + 1 or not any(map(_is_word, cells)):
            return False
        if self._lacks_numbers(row):
            return False
        filled = [cell for cell in cells if cell]
        enough = max(min(self.width, 2), self.width - 2)
        return len(filled) >= enough and not self._count(_Row(0, cells), _is_number)

    def _fail(self, row: _Row, problem: str, fix: str) -> ValueError:
        line = self.skip + row.first_line + 1
        return ValueError(
            f"Line {line} of {self.name}, {row.cells[:6]}, {problem}. "
            f"Say which with bimodal.sources.CSV(path, {fix})."
        )

    def find_start(self, settings: CSV) -> tuple[list[str] | None, int]:
        """The header's cells, if any, and the line at which the rows start."""
        rows = self.rows
        first = next((i for i, row in enumerate(rows) if self._is_data(row)), min(1, len(rows) - 1))
        names = [i for i in range(first) if self._is_names(rows[i]) or not self.numeric]
        if settings.skip is not None and settings.header is not None:
            return (rows[0].cells, self._after(0)) if settings.header else (None, 0)
        if names and settings.header is not False:
            return self._named(names)
        mixed = [i for i in range(first) if self._may_be_data(rows[i])]
        if settings.header:
            at = mixed[-1] if mixed else first
            return rows[at].cells, self._after(at)
        if settings.header is None:
            if mixed and any(map(_is_word, rows[mixed[-1]].cells)):
                problem = "has words among its numbers, so it may be a header or a damaged row"
                raise self._fail(rows[mixed[-1]], problem, "header=True or False")
            if not mixed and self._is_numbered_header(first, settings):
                return rows[first].cells, self._after(first)
        at = mixed[0] if mixed else first
        if at and self._lacks_numbers(rows[at - 1]):
            if settings.skip is not None:
                return None, 0
            problem = "may be a title or a row whose numbers are missing"
            line = rows[at - 1].first_line
            raise self._fail(rows[at - 1], problem, f"skip={line + 1} or {line}")
        return None, rows[at].first_line if at else 0

    def _may_be_data(self, row: _Row) -> bool:
        """Whether it is too like a row to pass for a title."""
        fits = len(row.cells) == self.width or not any(map(_is_word, row.cells))
        return fits and self._count(row, _is_number) > 0

    def _after(self, position: int) -> int:
        """The line below a row."""
        row = self.rows[position]
        return row.first_line + 1 + sum(cell.count("\n") for cell in row.cells)

    def _named(self, names: Sequence[int]) -> tuple[list[str], int]:
        rows, last = self.rows, names[-1]
        top = last
        while top - 1 in names and self._after(top - 1) == rows[top].first_line:
            top -= 1
        # Of several rows of words, the fullest names the columns; the others group or explain them.
        run = range(top, last + 1)
        at = max(run, key=lambda i: len({*rows[i].cells} - {""}))
        for i in range(at + 1, last + 1):
            if self.width == 1 and re.search(r"^#|\d", rows[i].cells[0]):
                return rows[i - 1].cells, self._after(i - 1)  # a damaged number, not a name
            warnings.warn(
                f"Line {self.skip + rows[i].first_line + 1} of {self.name}, "
                f"{rows[i].cells[:6]}, has no numbers and was read as part of the header.",
                stacklevel=2,
            )
        return rows[last if self.width == 1 else at].cells, self._after(last)

    def _is_numbered_header(self, first: int, settings: CSV) -> bool:
        """Whether a first row of numbers is in fact the columns' names, such as 0, 1, 2."""
        row, rest = self.rows[first], [row.cells for row in self.rows[first + 1 :]]
        whole = re.compile(r"-?\d+").fullmatch
        if first and self.width == 2 and len(self.rows[first - 1].cells) == 1:
            unset = settings.delimiter is None and settings.skip is None
            if unset and all(whole(cell) for cells in rest for cell in cells):
                problem = "may be a title above two columns or the name of one with decimal commas"
                raise self._fail(self.rows[first - 1], problem, "header=False or delimiter=';'")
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


def _without_comment_mark(cells: Sequence[str]) -> list[str]:
    """NumPy writes its header as a comment."""
    if not cells or (not cells[0].startswith("# ") and cells[0] != "#"):
        return list(cells)
    return [cells[0][2:], *cells[1:]]


def _names(header: Sequence[str] | None, width: int, delimiter: str) -> tuple[Any, ...]:
    if header is None:
        return tuple(range(width))
    cells = _without_comment_mark(header)
    if len(cells) > width and not cells[0] and delimiter == " ":
        cells = cells[1:]
    while len(cells) > width and not cells[-1]:
        cells.pop()
    return (*cells, *[""] * (width - len(cells)))


def _spare_fields(name: str, names: Sequence[Any], data: Sequence[list[str]]) -> frozenset[int]:
    spare = set()
    for i in reversed(range(1, len(names))):
        if names[i] not in ("", i) or any(cells[i] for cells in data if len(cells) > i):
            break
        spare.add(i)
    if names[0] == "" and len(names) > 1:
        warnings.warn(
            f"The first column of {name} has no name, so it is taken for an index, not a feature.",
            stacklevel=2,
        )
        spare.add(0)
    if unnamed := [i + 1 for i, label in enumerate(names) if label == "" and i not in spare]:
        raise ValueError(
            f"The header of {name} has no name for column {unnamed[0]} of {len(names)}. Name every "
            "column, or pass bimodal.sources.CSV(path, delimiter=...) if the delimiter is wrong."
        )
    return frozenset(spare)


def _find_decimal(name: str, cells: Sequence[str], delimiter: str) -> str | None:
    commas = [cell for cell in cells if "," in cell and _DECIMAL_COMMA.fullmatch(cell)]
    if not commas:
        return "." if delimiter != ";" or any("." in cell for cell in cells) else None
    # Spreadsheets write semicolons where the comma is the decimal mark.
    if not all(map(_THOUSANDS.fullmatch, commas)):
        return ","
    if any("." in cell for cell in cells):
        return "."
    if delimiter == ";":
        return ","
    raise ValueError(
        f"{name} holds {commas[0]!r}, whose comma may mark decimals or thousands. Pass "
        "bimodal.sources.CSV(path, decimal=',') for decimals, or save it without thousands marks."
    )
