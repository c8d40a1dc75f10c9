"""Where the table in a text file starts and how it is written, from the file's first lines."""

from __future__ import annotations

import codecs
import csv
import logging
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from bimodal.sources.csv.cells import MISSING, is_number, is_word, split_rows
from bimodal.sources.csv.dialect import find_decimal, find_delimiter, is_one_column
from bimodal.sources.csv.header import Top, column_names
from bimodal.sources.csv.lines import LINE_END, read_head
from bimodal.sources.csv.options import CSV
from bimodal.sources.files import File

logger = logging.getLogger("bimodal")

_NO_VALUES = b',;|" \t\r\n'


@dataclass(frozen=True)
class Layout:
    delimiter: str
    decimal: str | None  # None if the first rows hold only whole numbers
    names: tuple[Any, ...]  # of every field; positions if there is no header
    spare: frozenset[int]  # fields that are no columns: row numbers, or after a last delimiter
    text: dict[int, str]  # fields that hold no numbers, with what they hold
    offset: int  # the byte at which the rows start
    quoted_text: bool  # whether a line end may lie inside a field

    @property
    def columns(self) -> list[Any]:
        return [name for i, name in enumerate(self.names) if i not in self.spare]

    @cached_property
    def fields(self) -> dict[Any, int]:
        return {name: i for i, name in enumerate(self.names) if i not in self.spare}


def find_layouts(files: Sequence[File], settings: CSV) -> list[tuple[File, Layout]]:
    """The files that have rows. Dask and Spark write an empty partition as a header, or nothing."""
    layouts, bare = {}, {}
    for i, file in enumerate(files):
        head, is_whole = read_head(file)
        if is_whole and not LINE_END.search(head.strip(_NO_VALUES)):
            bare[i] = head
        else:
            layouts[i] = _find_layout(head, is_whole, file.name, settings)
    usual = next(iter(layouts.values()), None)
    for i, head in bare.items():
        if usual is None or (offset := _start_of_empty_rows(head, usual)) is None:
            layouts[i] = _find_layout(head, True, files[i].name, settings)
        elif head[offset:].strip(b" \r\n"):
            layouts[i] = replace(usual, offset=offset)
    return [(files[i], layouts[i]) for i in sorted(layouts)]


def _start_of_empty_rows(head: bytes, usual: Layout) -> int | None:
    """None unless the one line with values, if there is one, is the header of the other files."""
    rows = split_rows(head.decode("utf-8-sig", "replace").splitlines(), usual.delimiter)
    row = next((row for row in rows if any(row.cells)), None)
    if row is None:
        return _bom_length(head)
    if set(row.cells) != set(usual.names):
        return None
    return sum(map(len, head.splitlines(keepends=True)[: row.first_line + 1]))


def _bom_length(head: bytes) -> int:
    return len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0


def _find_layout(head: bytes, is_whole: bool, name: str, settings: CSV) -> Layout:
    if b"\0" in head:
        raise ValueError(f"{name} is not UTF-8 text; it may be UTF-16. Save it as UTF-8.")
    raw = head.splitlines(keepends=True)[: None if is_whole else -1]
    skip = settings.skip or 0
    lines = [line.decode("utf-8-sig", "replace") for line in raw[skip:]]
    body = _body([line for line in lines if re.search(r"\d", line)])
    if not body:
        raise ValueError(f"{name} has no rows of numbers." if raw else f"{name} is empty.")
    delimiter = settings.delimiter or find_delimiter(body)
    if not settings.delimiter and delimiter == "," and is_one_column(name, lines, settings.decimal):
        delimiter = ";"
    try:
        rows = [row for row in split_rows(lines, delimiter) if any(row.cells)]
    except csv.Error as error:
        raise ValueError(f"{name} cannot be read as CSV: {error}. Is a quote left open?") from None
    sample = _body(
        [row.cells for row in rows if any(map(is_number, row.cells))] or [rows[-1].cells]
    )
    width = Counter(map(len, sample)).most_common(1)[0][0]
    fields = list(zip(*(cells for cells in sample if len(cells) == width), strict=True))
    text = {
        i: f"text such as {words[0]!r:.40}"
        for i, cells in enumerate(fields)
        if (words := list(filter(is_word, cells))) and len(words) > sum(map(is_number, cells))
    }
    header, start = Top(name, rows, width, text, skip).find_start(settings)
    data = [row.cells for row in rows if row.first_line >= start]
    names = column_names(header, width, delimiter)
    spare = _spare_fields(name, names, data)
    numbers = [cell for cells in data for i, cell in enumerate(cells) if i not in text]
    decimal = settings.decimal or find_decimal(name, numbers, delimiter)
    if is_whole:
        for i in set(range(width)) - spare:
            if all(cells[i] in MISSING for cells in data if len(cells) > i):
                text[i] = "no values"
    offset = sum(map(len, raw[: skip + start])) or _bom_length(head)
    logger.info(
        "%s: delimiter %r, decimal mark %r, rows from line %d, columns %s",
        *(name, delimiter, decimal, skip + start + 1, names[:20]),
    )
    return Layout(delimiter, decimal, names, spare, text, offset, bool(text) and b'"' in head)


def _body(items: Sequence[Any]) -> Sequence[Any]:
    """Those that are clear of any title above the table and any note below it."""
    return items[len(items) // 2 : -1 if len(items) > 4 else None]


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
            "column, or pass bimodal.CSV(path, delimiter=...) if the delimiter is wrong."
        )
    return frozenset(spare)
