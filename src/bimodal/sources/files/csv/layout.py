"""Where the table in a text file starts and how it is written, from the file's first lines."""

from __future__ import annotations

import csv
import io
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from bimodal.sources.files.csv.chunks import Rows, decoded, opened, wrong_encoding
from bimodal.sources.files.csv.dialect import (
    find_decimal,
    find_delimiter,
    has_thousands,
    is_one_column,
    split_rows,
    table_body,
)
from bimodal.sources.files.csv.header import Top
from bimodal.sources.files.csv.names import column_names, folded, spare_fields
from bimodal.sources.files.csv.options import CSV
from bimodal.sources.files.csv.values import MISSING, VECTOR, is_number, is_word, split_vectors
from bimodal.sources.files.file import File

logger = logging.getLogger("bimodal")

# The sniff reads until it has seen this many lines with digits, or fewer if they are long.
_HEAD_LINES, _LONG_HEAD_LINES, _LONG_HEAD_BYTES, _MAX_HEAD_BYTES = 200, 20, 2**18, 8 * 2**20


@dataclass(frozen=True)
class Layout:
    rows: Rows
    decimal: str | None  # None if the first rows hold only whole numbers
    grouped: bool  # whether they show that the other mark stands for thousands
    names: tuple[Any, ...]  # of every field; positions if there is no header
    spare: frozenset[int]  # fields that are no columns: row numbers, or after a last delimiter
    text: dict[int, str]  # fields that hold no numbers, with what they hold
    widths: dict[int, int]  # fields that hold vectors, with the length of the first

    @property
    def columns(self) -> list[Any]:
        return [name for i, name in enumerate(self.names) if i not in self.spare]

    @cached_property
    def fields(self) -> dict[Any, int]:
        return {name: i for i, name in enumerate(self.names) if i not in self.spare}


def find_layouts(files: Sequence[File], settings: CSV) -> list[Layout]:
    """The files that have rows. Dask and Spark write an empty partition as a header, or nothing."""
    layouts, bare = {}, {}
    for i, file in enumerate(files):
        head, is_whole = _read_head(file, settings.encoding)
        if is_whole and len(head.strip('\ufeff,;|" \t\r\n').splitlines()) < 2:
            bare[i] = head
        else:
            layouts[i] = _sniff(head, is_whole, file, settings)
    usual = next(iter(layouts.values()), None)
    for i, head in bare.items():
        if usual is None or (above := _above_empty_rows(head, usual)) is None:
            layouts[i] = _sniff(head, True, files[i], settings)
        elif head[len(above) :].strip("\ufeff \r\n"):
            rows = usual.rows._replace(file=files[i], first=len(above.encode()))
            layouts[i] = replace(usual, rows=rows)
    return [layouts[i] for i in sorted(layouts)]


def _read_head(file: File, encoding: str) -> tuple[str, bool]:
    """Enough lines with numbers to show how the file is written, and whether they are all."""
    head, n_lines, is_whole = bytearray(), 0, True
    with opened(file, encoding) as stream:
        for text in decoded(stream, encoding, 2**16):
            enough = _HEAD_LINES if len(head) < _LONG_HEAD_BYTES else _LONG_HEAD_LINES
            if text and (n_lines >= enough or len(head) >= _MAX_HEAD_BYTES):
                is_whole = False
                break
            head += text
            n_lines += len(re.findall(rb"\d[^\r\n]*", text))
    if head.count(0) > len(head) // 8:  # UTF-16 without a byte-order mark may be valid UTF-8
        raise wrong_encoding(file, encoding)
    return head.decode(), is_whole


def _lines(head: str) -> tuple[str, list[str]]:
    """The byte-order mark, if there is one, and the lines after it."""
    text = head.removeprefix("\ufeff")
    return head[: len(head) - len(text)], io.StringIO(text, newline="").readlines()


def _above_empty_rows(head: str, usual: Layout) -> str | None:
    """None unless the one line with values, if there is one, is the header of the other files."""
    mark, lines = _lines(head)
    if not (rows := split_rows(lines, usual.rows.delimiter)):
        return mark
    if {*map(folded, rows[0].cells)} != {*map(folded, usual.names)}:
        return None
    return mark + "".join(lines[: rows[0].next_line])


def _sniff(head: str, is_whole: bool, file: File, settings: CSV) -> Layout:
    csv.field_size_limit(max(csv.field_size_limit(), len(head)))  # the default is 128 kB
    name, skip = file.name, settings.skip or 0
    mark, all_lines = _lines(head)
    lines = all_lines[skip : None if is_whole else -1]
    if not any(re.search(r"\d", line) for line in lines):
        raise ValueError(f"{name} has no rows of numbers." if head else f"{name} is empty.")
    delimiter = settings.delimiter or find_delimiter("".join(lines))
    if not settings.delimiter and delimiter == "," and is_one_column(name, lines, settings.decimal):
        delimiter = ";"

    def rows_from(line: int) -> Rows:
        above = mark + "".join(all_lines[:line])
        return Rows(file, settings.encoding, delimiter, len(above.encode()))

    if is_whole:
        (table := rows_from(skip)).check_quotes(table.first, "".join(lines).encode())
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
    spare = spare_fields(name, names, data)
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
    grouped = has_thousands(numbers, decimal)
    return Layout(rows_from(skip + start), decimal, grouped, names, spare, text, widths)
