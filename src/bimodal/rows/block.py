"""Rows as they arrive from a source."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Block:
    """A few megabytes of whole rows. Nothing may write to them."""

    rows: NDArray[Any]  # (n, d), C order, native float32 or float64; NaN marks a missing value
    weights: NDArray[np.float64] | None = None  # (n,), C order; None means all ones
    kept: Any = None  # a pyarrow Table of these rows' kept columns and index

    def __iter__(self) -> Iterator[Any]:
        """What is clustered: ``rows, weights = block``."""
        return iter((self.rows, self.weights))


class BadRow(ValueError):
    """A row that cannot be used. Callers that know where its block starts add that with `moved`."""

    def __init__(self, row: int, template: str) -> None:
        super().__init__(row, template)
        self.row, self.template = row, template

    def __str__(self) -> str:
        return self.template.replace("{row}", str(self.row))

    def moved(self, offset: int) -> BadRow:
        return BadRow(self.row + offset, self.template)
