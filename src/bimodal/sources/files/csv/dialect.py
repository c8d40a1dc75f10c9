"""The delimiter and the decimal mark."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice

from bimodal.sources.files.csv.cells import MISSING, VALUES, VECTOR, Row, kind_of, split_rows

_DECIMAL_COMMA = re.compile(r"[-+−]?[\d. \xa0\u202f]*,\d+([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")
_SPLIT_NUMBER = re.compile(
    r"([-+−]?(?:0|[1-9]\d*(?:[' \xa0\u202f]\d{3})*))(?:,(\d+)(?:[eE][-+]?\d+)?)?"
)
_SNIFF_ROWS = 200


def table_body(rows: Sequence[Row]) -> list[list[str]]:
    """Rows of the usual width, clear of any title above the table and any note below it."""
    body = [row.cells for row in rows if any(kind_of(cell) in VALUES for cell in row.cells)]
    body = body[len(body) // 2 : -1 if len(body) > 4 else None]
    widths = Counter(map(len, body))
    width = max(widths, key=widths.__getitem__, default=0)
    return [cells for cells in body if len(cells) == width]


def find_delimiter(name: str, text: str, decimal: str | None) -> str:
    """The mark that gives most rows one width, the header included, and then most numbers."""
    text, n_vectors = VECTOR.subn("0", text)  # the commas and spaces in a vector do not count

    def score(mark: str) -> tuple[float, float]:
        rows = list(islice((row for row in split_rows(text, mark) if any(row.cells)), _SNIFF_ROWS))
        body = table_body(rows)
        if not body or (width := len(body[0])) == 1:
            return 0, 0
        even = sum(len(row.cells) == width for row in rows) / len(rows)
        return even, sum(kind_of(cell) in VALUES for cell in body[0]) / width

    # The first of equals wins, so a file of one column gets the first mark.
    marks = "\t,;| " if n_vectors else ",;\t| "
    best = max(marks, key=lambda mark: score(mark) if mark in text else (0, 0))
    return ";" if best == "," and _is_one_column(name, text.splitlines(), decimal) else best


def _is_one_column(name: str, lines: Sequence[str], decimal: str | None) -> bool:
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
    """None if a file of semicolons starts with whole numbers, so that either mark may follow."""
    commas = [cell for cell in cells if "," in cell and _DECIMAL_COMMA.fullmatch(cell)]
    if not commas:
        return "." if delimiter != ";" or any("." in cell for cell in cells) else None
    if not all(map(_THOUSANDS.fullmatch, commas)):
        return ","
    if any("." in cell for cell in cells) or has_thousands(cells, "."):
        return "."
    if delimiter == ";":  # which spreadsheets write where the comma is the decimal mark
        return ","
    raise ValueError(
        f"{name} holds {commas[0]!r}, whose comma may mark decimals or thousands. Pass "
        "bimodal.CSV(path, decimal=',') for decimals, or save it without thousands marks."
    )


def has_thousands(cells: Sequence[str], decimal: str | None) -> bool:
    """Whether a number such as ``1,234.5`` or ``1,234,567`` shows what ``1,234`` means."""
    other = "." if decimal == "," else ","
    proof = re.compile(rf"[-+−]?\d{{1,3}}[{other}]\d{{3}}[.,][\d.,]+")
    return any(proof.fullmatch(cell) for cell in cells if other in cell)
