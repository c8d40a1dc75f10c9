"""What every kind of input offers once it is opened."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bimodal.search.piece import BadRow, Piece
from bimodal.sources.features import Features
from bimodal.sources.source import Source

RowFunction = Callable[[NDArray[Any]], Sequence[NDArray[Any]]]


class Output(NamedTuple):
    """One result for each row: a number, or `width` numbers, one for each cluster."""

    name: str
    dtype: DTypeLike
    width: int | None = None

    @property
    def tail(self) -> tuple[int, ...]:
        return () if self.width is None else (self.width,)


class Reader(Protocol):
    """An opened input. Opening reads metadata only."""

    @property
    def features(self) -> Features: ...

    def source(self, weights: Any) -> Source: ...

    def map(self, fn: RowFunction, outputs: Sequence[Output]) -> tuple[Any, ...]: ...


@dataclass(frozen=True)
class Options:
    """The caller's choice of features, over the choice that a model remembers."""

    given: Mapping[str, Any] = field(default_factory=dict)
    fitted: Features | None = None
    storage_options: Mapping[str, Any] | None = None

    def get(self, name: str) -> Any:
        remembered = None if self.fitted is None else self.fitted.options.get(name)
        return self.given.get(name, remembered)

    def allow(self, kind: str, *names: str) -> None:
        """Refuse options that `kind` of input would otherwise ignore in silence."""
        for name in self.given:
            if name not in names:
                fix = f"Use {' or '.join(names)}" if names else "Slice it"
                raise ValueError(f"{name} does not apply to {kind}. {fix} to choose its features.")


def empty_results(n_rows: int, outputs: Sequence[Output]) -> list[NDArray[Any]]:
    return [np.empty((n_rows, *output.tail), output.dtype) for output in outputs]


def fill_results(
    results: Sequence[NDArray[Any]], fn: RowFunction, pieces: Iterable[Piece], start: int = 0
) -> None:
    """Write `fn` of each piece into `results`, from row `start` on."""
    for rows, _ in pieces:
        try:
            values = fn(rows)
        except BadRow as error:
            raise error.moved(start) from None
        for result, value in zip(results, values, strict=True):
            result[start : start + len(rows)] = value
        start += len(rows)


def placed(error: BadRow, start: int | None, where: str) -> BadRow:
    """Count a block's bad row in the whole input, or name the block if its start is unknown."""
    if start is not None:
        return error.moved(start)
    return BadRow(error.row, error.template.replace("{row}", f"{{row}} of {where}"))
