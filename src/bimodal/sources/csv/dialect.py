"""The delimiter and the decimal mark."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from bimodal.sources.csv.cells import MISSING, is_word

_DECIMAL_COMMA = re.compile(r"[-+−]?[\d. \xa0\u202f]*,\d+([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")
_SPLIT_NUMBER = re.compile(
    r"([-+−]?(?:0|[1-9]\d*(?:[' \xa0\u202f]\d{3})*))(?:,(\d+)(?:[eE][-+]?\d+)?)?"
)
_QUOTED = re.compile(r'(?<![^,;| \t\n])"(?:[^"\n]|"")*"(?![^,;| \t\n])')
_SNIFF_LINES = 100


def find_delimiter(lines: Sequence[str]) -> str:
    """Of lines that are all rows."""
    lines = lines[:_SNIFF_LINES]
    sample = "\n".join(line.rstrip("\r\n") for line in lines) + "\n"
    sample = _QUOTED.sub("x", sample)  # DuckDB takes "1";"2" for one field
    # It would also split at decimal commas, so it first sees the lines without them.
    if (delimiter := _sniff(re.sub(r"(?<=\d),(?=\d)", ".", sample))) != ",":
        return delimiter
    spaced = [line.split() for line in lines]
    if all(
        len(cells) > 1
        and not any(cell.endswith(",") for cell in cells)
        and not any(map(is_word, cells[1:]))
        for cells in spaced
    ):
        return " "
    return _sniff(sample)


def _sniff(sample: str) -> str:
    if not any(mark in sample for mark in ";\t|"):
        return ","  # DuckDB tries no others, and takes longer than a small fit
    with tempfile.TemporaryDirectory() as folder, _database(os.getpid()).cursor() as database:
        path = Path(folder, "sample.csv")
        path.write_text(sample, "utf-8")
        delimiter, width = database.execute(
            "SELECT Delimiter, len(Columns) FROM sniff_csv(?, header=false, all_varchar=true, "
            "comment='', ignore_errors=true, strict_mode=false)",
            [str(path)],
        ).fetchone()
    return str(delimiter) if width > 1 else ","


@cache
def _database(process: int) -> Any:
    """One for each process, since connecting takes longer than finding a dialect."""
    import duckdb

    return duckdb.connect(config={"threads": 1})


def is_one_column(name: str, lines: Sequence[str], decimal: str | None) -> bool:
    """Whether lines such as ``1,5`` each hold one number with a decimal comma, not two."""
    filled = (text for line in lines if (text := line.strip()).strip('"') not in MISSING)
    matches: list[re.Match[str]] = []
    above = ""
    for text in filled:
        if match := _SPLIT_NUMBER.fullmatch(text):
            matches.append(match)
        elif matches:
            return False
        else:
            above = text
    pairs = [match for match in matches if match[2]]
    if not pairs or "," in above:
        return False
    if decimal is not None:
        return decimal == ","
    # Whole numbers have no leading zero. Fractions end in one only to fill a fixed length.
    tails = [match[2] for match in pairs]
    long = [tail for tail in tails if len(tail) > 1]
    if any(tail[0] == "0" for tail in long) or any(match[1] in ("-0", "−0") for match in pairs):
        if not all(_THOUSANDS.fullmatch(match[0]) for match in pairs):
            return True
    elif len({*map(len, tails)}) > 1 and any(tail[-1] == "0" for tail in long):
        return False
    raise ValueError(
        f"{name} has lines such as {pairs[0][0]!r}, which may be two columns or one with decimal "
        "commas. Pass bimodal.CSV(path, delimiter=',') for two, or decimal=',' for one."
    )


def find_decimal(name: str, cells: Sequence[str], delimiter: str) -> str | None:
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
        "bimodal.CSV(path, decimal=',') for decimals, or save it without thousands marks."
    )
