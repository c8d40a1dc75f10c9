"""Where the table in a text file starts and how it is written, from the file's first lines."""

from __future__ import annotations

import csv
import io
import logging
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from bimodal.sources.csv.chunks import decoded, wrong_encoding
from bimodal.sources.csv.dialect import (
    find_decimal,
    find_delimiter,
    is_one_column,
    split_rows,
    table_body,
)
from bimodal.sources.csv.header import Top, column_names, folded
from bimodal.sources.csv.options import CSV
from bimodal.sources.csv.values import MISSING, VECTOR, is_number, is_word, split_vectors
from bimodal.sources.files import File

logger = logging.getLogger("bimodal")

# The sniff reads until it has seen this many lines with digits, or fewer if they are long.
_HEAD_LINES, _LONG_HEAD_LINES, _LONG_HEAD_BYTES, _MAX_HEAD_BYTES = 200, 20, 2**18, 8 * 2**20


@dataclass(frozen=True)
class Layout:
    delimiter: str
    decimal: str | None  # None if the first rows hold only whole numbers
    names: tuple[Any, ...]  # of every field; positions if there is no header
    spare: frozenset[int]  # fields that are no columns: row numbers, or after a last delimiter
    text: dict[int, str]  # fields that hold no numbers, with what they hold
    widths: dict[int, int]  # fields that hold vectors, with the length of the first
    offset: int  # the length of the text above the rows, in bytes of UTF-8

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
        head, is_whole = _read_head(file, settings.encoding)
        if is_whole and len(head.strip('\ufeff,;|" \t\r\n').splitlines()) < 2:
            bare[i] = head
        else:
            layouts[i] = _sniff(head, is_whole, file.name, settings)
    usual = next(iter(layouts.values()), None)
    for i, head in bare.items():
        if usual is None or (above := _above_empty_rows(head, usual)) is None:
            layouts[i] = _sniff(head, True, files[i].name, settings)
        elif head[len(above) :].strip("\ufeff \r\n"):
            layouts[i] = replace(usual, offset=len(above.encode()))
    return [(files[i], layouts[i]) for i in sorted(layouts)]


def _read_head(file: File, encoding: str) -> tuple[str, bool]:
    """Enough lines with numbers to show how the file is written, and whether they are all."""
    head, n_lines, is_whole = bytearray(), 0, True
    for text in decoded(file, encoding, 2**16):
        enough = _HEAD_LINES if len(head) < _LONG_HEAD_BYTES else _LONG_HEAD_LINES
        if text and (n_lines >= enough or len(head) >= _MAX_HEAD_BYTES):
            is_whole = False
            break
        head += text
        n_lines += len(re.findall(rb"\d[^\r\n]*", text))
    if b"\0" in head:  # UTF-16 may be valid UTF-8
        raise wrong_encoding(file, encoding)
    return head.decode(), is_whole


def _lines(head: str) -> tuple[str, list[str]]:
    """The byte-order mark, if there is one, and the lines after it."""
    text = head.removeprefix("\ufeff")
    return head[: len(head) - len(text)], io.StringIO(text, newline="").readlines()


def _above_empty_rows(head: str, usual: Layout) -> str | None:
    """None unless the one line with values, if there is one, is the header of the other files."""
    mark, lines = _lines(head)
    if not (rows := split_rows(lines, usual.delimiter)):
        return mark
    if {*map(folded, rows[0].cells)} != {*map(folded, usual.names)}:
        return None
    return mark + "".join(lines[: rows[0].next_line])


def _sniff(head: str, is_whole: bool, name: str, settings: CSV) -> Layout:
    csv.field_size_limit(max(csv.field_size_limit(), len(head)))  # the default is 128 kB
    skip = settings.skip or 0
    mark, all_lines = _lines(head)
    lines = all_lines[skip : None if is_whole else -1]
    if not any(re.search(r"\d", line) for line in lines):
        raise ValueError(f"{name} has no rows of numbers." if head else f"{name} is empty.")
    delimiter = settings.delimiter or find_delimiter("".join(lines))
    if not settings.delimiter and delimiter == "," and is_one_column(name, lines, settings.decimal):
        delimiter = ";"
    rows = split_rows(lines, delimiter)
    body = table_body(rows) or [rows[-1].cells]
    width = len(body[0])
    text = {
        i: f"text such as {words[0]!r:.40}"
        for i, cells in enumerate(zip(*body, strict=True))
        if (words := list(filter(is_word, cells))) and len(words) > sum(map(is_number, cells))
    }
    header, start = Top(name, rows, width, text, skip).find_start(settings)
    data = [row.cells for row in rows if row.first_line >= start]
    names = column_names(header, width, delimiter)
    spare = _spare_fields(name, names, data)
    numbers = [cell for cells in data for i, cell in enumerate(cells) if i not in text]
    decimal = settings.decimal or find_decimal(name, numbers, delimiter)
    widths = {}
    for i in set(range(width)) - spare:
        values = (cells[i] for cells in data if len(cells) > i and cells[i] not in MISSING)
        if (first := next(values, None)) is None and is_whole:
            text[i] = "no values"
        elif first and VECTOR.fullmatch(first):
            widths[i] = len(split_vectors(pa.array([first]))[0])
    logger.info(
        "%s: delimiter %r, decimal mark %r, rows from line %d, columns %s",
        *(name, delimiter, decimal, skip + start + 1, names[:20]),
    )
    above = mark + "".join(all_lines[: skip + start])
    return Layout(delimiter, decimal, names, spare, text, widths, len(above.encode()))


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
