"""Where the table in a text file starts and how it is written, from the file's first lines."""

from __future__ import annotations

import codecs
import logging
import re
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from bimodal.sources.files.csv import dialect
from bimodal.sources.files.csv.cells import MISSING, VALUES, Row, kind_of, split_rows
from bimodal.sources.files.csv.chunks import Text, decoded, opened
from bimodal.sources.files.csv.header import find_header
from bimodal.sources.files.csv.names import UNNAMED_INDEX, column_names, column_positions, folded
from bimodal.sources.files.csv.options import CSV
from bimodal.sources.files.file import File

logger = logging.getLogger("bimodal")

# The sniff reads 64 kB, then twice as much and so on, until it has seen enough lines with values.
_HEAD_BYTES, _HEAD_DOUBLINGS = 2**16, 8
_HEAD_LINES, _LONG_HEAD_LINES, _LONG_HEAD_BYTES = 200, 20, 2**18
_LINE_WITH_VALUES = re.compile(rb"(?:\d|[Tt]rue\b|TRUE\b|[Ff]alse\b|FALSE\b)[^\r\n]*")


class Field(NamedTuple):
    position: int
    name: Any  # its position, if there is no header
    kind: str  # the kind of its cells, or "missing" if none has a value
    example: str


class Layout(NamedTuple):
    text: Text
    decimal: str | None
    grouped: bool  # whether the first rows show that the other mark stands for thousands
    n_fields: int
    columns: list[Field]  # all fields but row numbers, and those after a last delimiter
    has_quotes: bool  # in the first rows


def find_layouts(files: Sequence[File], settings: CSV, keeps_index: bool) -> list[Layout]:
    """The files that have rows. Dask and Spark write an empty partition as a header, or nothing."""
    layouts, bare = {}, {}
    for i, file in enumerate(files):
        head, is_whole = _read_head(file, settings.encoding)
        if is_whole and len(head.strip(codecs.BOM_UTF8 + b',;|" \t\r\n').splitlines()) < 2:
            bare[i] = head
        else:
            layouts[i] = _sniff(head, is_whole, file, settings, keeps_index)
    usual = next(iter(layouts.values()), None)
    for i, head in bare.items():
        rows = _filled_rows(head.decode("utf-8-sig"), usual.text.delimiter, 0) if usual else []
        names = {folded(field.name) for field in usual.columns} if usual else None
        unnamed = {"", folded(UNNAMED_INDEX)}
        if names is None or (rows and {*map(folded, rows[0].cells)} - unnamed != names - unnamed):
            layouts[i] = _sniff(head, True, files[i], settings, keeps_index)
        elif usual and head[(first := _offset(head, rows[0].next_line if rows else 0)) :].strip(
            b" \r\n"
        ):
            layouts[i] = usual._replace(text=usual.text._replace(file=files[i], first=first))
    return [layouts[i] for i in sorted(layouts)]


def _read_head(file: File, encoding: str) -> tuple[bytes, bool]:
    """The first lines, and whether they are all."""
    with opened(file, encoding) as stream:
        texts, head = decoded(stream, encoding, _HEAD_BYTES), b""
        for doubling in range(_HEAD_DOUBLINGS):
            head += b"".join(islice(texts, 2**doubling))
            enough = _HEAD_LINES if len(head) < _LONG_HEAD_BYTES else _LONG_HEAD_LINES
            if len(_LINE_WITH_VALUES.findall(head)) >= enough:
                break
        if head.count(0) > len(head) // 8:  # UTF-16 without a byte-order mark may be valid UTF-8
            raise UnicodeError
        return head, not next(texts, None)


def _offset(head: bytes, line: int) -> int:
    above = sum(map(len, head.splitlines(keepends=True)[:line]))
    return above or len(head) - len(head.removeprefix(codecs.BOM_UTF8))


def _filled_rows(text: str, delimiter: str, start: int) -> list[Row]:
    return [row for row in split_rows(text, delimiter, start) if any(row.cells)]


def _sniff(head: bytes, is_whole: bool, file: File, settings: CSV, keeps_index: bool) -> Layout:
    name, skip = file.name, settings.skip or 0
    table = b"".join(head.splitlines(keepends=True)[skip : None if is_whole else -1])
    if not _LINE_WITH_VALUES.search(table):
        raise ValueError(f"{name} has no rows of numbers." if head else f"{name} is empty.")
    lines = table.decode("utf-8-sig")
    delimiter = settings.delimiter or dialect.find_delimiter(name, lines, settings.decimal)
    text = Text(file, settings.encoding, delimiter, _offset(head, skip))
    if is_whole:
        text.check_quotes(text.first, head[text.first :])
    rows = _filled_rows(lines, delimiter, skip)
    body = dialect.table_body(rows) or [rows[-1].cells]
    kinds = [_column_kind(i, cells, rows) for i, cells in enumerate(zip(*body, strict=True))]
    header, start = find_header(name, rows, kinds, settings)
    data = [row.cells for row in rows if row.first_line >= start]
    names = column_names(header, len(kinds), delimiter)
    if keeps_index and names[0] == "":
        names = (UNNAMED_INDEX, *names[1:])
    columns = []
    for i in column_positions(name, names, data):
        kind = kinds[i] if i < len(kinds) else "missing"
        filled = (cells[i] for cells in data if len(cells) > i and cells[i] not in MISSING)
        example = next((cell for cell in filled if kind in (kind_of(cell), "missing")), "")
        columns.append(Field(i, names[i], kind if example or not is_whole else "missing", example))
    numbers = [
        cell for cells in data for cell, kind in zip(cells, kinds, strict=False) if kind != "text"
    ]
    decimal = settings.decimal or dialect.find_decimal(name, numbers, delimiter)
    logger.info(
        "%s: delimiter %r, decimal mark %r, rows from line %d, columns %s",
        *(name, delimiter, decimal, start + 1, names[:20]),
    )
    text = text._replace(first=_offset(head, start))
    grouped = dialect.has_thousands(numbers, decimal)
    return Layout(text, decimal, grouped, len(names), columns, b'"' in head)


def _column_kind(i: int, body: Sequence[str], rows: Sequence[Row]) -> str:
    """A column of notes may be empty in most rows, so one without any value is "missing"."""
    kinds = [kind_of(cell) for cell in body if cell not in MISSING]
    if 2 * kinds.count("text") > len(kinds):
        return "text"
    cells = (row.cells[i] for row in reversed(rows) if i < len(row.cells))
    return next((kind for kind in map(kind_of, cells) if kind in VALUES), "missing")
