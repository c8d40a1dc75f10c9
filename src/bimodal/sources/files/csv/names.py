"""The columns' names, from the cells of a header."""

from __future__ import annotations

import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from bimodal.sources.features import listed

UNNAMED_INDEX = "Unnamed: 0"  # as pandas calls a first column that has no name


def without_comment_mark(cells: Sequence[str]) -> list[str]:
    """NumPy writes its header as a comment."""
    if not cells or (not cells[0].startswith("# ") and cells[0] != "#"):
        return list(cells)
    return [cells[0][2:], *cells[1:]]


def column_names(header: Sequence[str] | None, width: int, delimiter: str) -> tuple[Any, ...]:
    if header is None:
        return tuple(range(width))
    cells = without_comment_mark(header)
    if len(cells) > width and not cells[0] and delimiter == " ":
        cells = cells[1:]
    while len(cells) > width and not cells[-1]:
        cells.pop()
    return (*cells, *[""] * (width - len(cells)))


def column_positions(name: str, names: Sequence[Any], data: Sequence[list[str]]) -> range:
    """Leaves out row numbers, and the empty fields after a delimiter that ends each line."""
    start, stop = 0, len(names)
    while stop > 1 and names[stop - 1] in ("", stop - 1):
        if any(any(cells[stop - 1 : stop]) for cells in data):
            break
        stop -= 1
    if names[0] == "" and len(names) > 1:
        warnings.warn(
            f"The first column of {name} has no name, so it is taken for an index, not a feature. "
            f"keep=[{UNNAMED_INDEX!r}] copies it beside the labels.",
            stacklevel=2,
        )
        start = 1
    if "" in names[start:stop]:
        raise ValueError(
            f"The header of {name} has no name for column {names.index('', start) + 1}. Name every "
            "column, or pass bimodal.CSV(path, delimiter=...) if the delimiter is wrong."
        )
    return range(start, stop)


def folded(name: Any) -> str:
    return " ".join(unicodedata.normalize("NFC", str(name)).casefold().split())


def respelled(names: Sequence[Any], wanted: Sequence[Any], file_name: str) -> tuple[Any, ...]:
    """The names, spelled as `wanted` where only letter case or spaces differ."""
    exact = {*names} & {*wanted}
    spellings: dict[str, Any] = {}
    others = defaultdict(list)
    for name in names:
        if isinstance(name, str) and name not in exact:
            others[folded(name)].append(name)
    for name in wanted:
        if name in exact or not (matches := others.get(folded(name))):
            continue
        if len(matches) > 1 or spellings.setdefault(matches[0], name) != name:
            raise ValueError(
                f"{file_name} has no column {name!r}, and its {listed(matches)} cannot be "
                "matched beyond doubt. Spell the names alike."
            )
    return tuple(spellings.get(name, name) for name in names)
