"""Which columns of a table are features, whatever library holds the table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bimodal.search.piece import BadRow, Piece
from bimodal.sources.features import Features, listed
from bimodal.sources.reader import Options, within
from bimodal.sources.rows import FLOAT32, FLOAT64, Stream, as_rows, as_weights, piece_rows, slabs


class Column(NamedTuple):
    name: Any
    dtype: np.dtype[Any]
    width: int | None = None  # the length of its lists, if it holds lists


class Unusable(Exception):
    """Says what a column holds in place of numbers."""


@dataclass(frozen=True)
class Selection:
    columns: tuple[Column, ...]
    weight: Any = None  # the name of the column of weights

    @property
    def names(self) -> list[Any]:
        """Every column to read."""
        names = [column.name for column in self.columns]
        return names if self.weight is None or self.weight in names else [*names, self.weight]

    @property
    def n_features(self) -> int:
        return sum(column.width or 1 for column in self.columns)

    @property
    def dtype(self) -> np.dtype[Any]:
        return FLOAT64 if any(column.dtype == FLOAT64 for column in self.columns) else FLOAT32


def select(
    available: Sequence[Any],
    inspect: Callable[[Any], Column],
    options: Options,
    weight: Any = None,
) -> tuple[Selection, Features]:
    """The chosen columns, or all of them. `inspect` describes one, or raises `Unusable`."""
    options.allow("a table", "columns")
    # A command line can only spell the column 0 as "0".
    spelled = {str(name): name for name in available} | {name: name for name in available}
    if isinstance(options.weights, str):
        weight = spelled.get(options.weights, options.weights)
    if (chosen := options.names("columns")) is not None:
        chosen = [spelled.get(name, name) for name in chosen]
    names = [name for name in available if name != weight] if chosen is None else chosen
    counts = Counter(available)
    needed = names if weight is None else [*names, weight]
    if missing := [name for name in needed if name not in counts]:
        raise ValueError(f"X has no column {listed(missing)}. Its columns are {listed(available)}.")
    if repeated := [name for name, times in Counter(names).items() if times * counts[name] > 1]:
        raise ValueError(f"The column {listed(repeated)} appears twice. Give each its own name.")
    if not names:
        raise ValueError("X has no columns to use as features.")
    columns, faults = [], []
    for name in names:
        try:
            columns.append(inspect(name))
        except Unusable as fault:
            faults.append(f"{name!r} holds {fault}")
    if faults:
        more = f"; and {len(faults) - 5} more" if len(faults) > 5 else ""
        usable = listed([column.name for column in columns])
        fix = f"Choose the features with columns=[{usable}]" if columns else "Convert it"
        raise ValueError(
            f"Features must be numbers, but column {'; '.join(faults[:5])}{more}. {fix}."
        )
    if weight is not None:
        try:
            if inspect(weight).width is not None:
                raise Unusable("lists")
        except Unusable as fault:
            raise ValueError(f"sample_weight must be numbers, but it holds {fault}.") from None
    selection = Selection(tuple(columns), weight)
    return selection, _features(selection, remember=chosen is not None or weight is not None)


def _features(selection: Selection, remember: bool) -> Features:
    columns = selection.columns
    names = [column.name for column in columns]
    remembered: dict[str, Any] = {}
    if remember:
        # Dates and tuples are not JSON, and `select` knows a column by its spelling too.
        remembered["columns"] = [
            name if isinstance(name, str | int | float) else str(name) for name in names
        ]
    if widths := {str(column.name): column.width for column in columns if column.width}:
        remembered["widths"] = widths
    feature_names = tuple(
        str(column.name) if column.width is None else f"{column.name}[{i}]"
        for column in columns
        for i in range(column.width or 1)
    )
    unnamed = names == list(range(len(names)))
    return Features(selection.n_features, None if unnamed else feature_names, remembered)


def wrong_length(row: int, column: Column, length: int) -> BadRow:
    return BadRow(
        row,
        f"The list in row {{row}} of column {column.name!r} has length {length}, but the first "
        f"has length {column.width}. Give every row the same length, or make it null.",
    )


class TableStream(Stream):
    """Rows of a table, converted a piece at a time.

    `convert(table, columns)` gives the parts for some columns of a slice of the table.
    """

    def __init__(
        self,
        table: Any,
        convert: Callable[[Any, Sequence[Column]], list[Any]],
        selection: Selection,
        start: int = 0,
        where: str | None = None,
    ) -> None:
        self.table, self.convert, self.selection = table, convert, selection
        self.start, self.where = start, where
        self.n_rows, self.n_features, self.dtype = len(table), selection.n_features, selection.dtype

    @property
    def nbytes(self) -> int:
        return len(self.table) * self.n_features * self.dtype.itemsize

    def __getitem__(self, slab: tuple[slice, ...]) -> TableStream:
        table = getattr(self.table, "iloc", self.table)[slab[0]]
        start = self.start + slab[0].start
        return type(self)(table, self.convert, self.selection, start, self.where)

    def pieces(self) -> Iterator[Piece]:
        for slab in slabs([len(self.table)], piece_rows(self.n_features, self.dtype)):
            yield self[slab]._piece()

    def _piece(self) -> Piece:
        try:
            rows = as_rows(self.convert(self.table, self.selection.columns), self.dtype)
        except BadRow as error:
            # Its row is final: a plain error keeps the callers from adding their offsets.
            moved = error.moved(self.start)
            raise ValueError(str(within(moved, self.where) if self.where else moved)) from None
        if self.selection.weight is None:
            return Piece(rows)
        (weights,) = self.convert(self.table, [Column(self.selection.weight, FLOAT64)])
        return Piece(rows, as_weights(weights[:, 0]))
