"""Labels by the least squared distance plus a price for each centre."""

from __future__ import annotations

from typing import Any

import numpy as np

from bimodal.assignment.nearest import Finder, Nearest
from bimodal.kernels.arrays import Doubles, Floats, Labels


class PricedFinder(Finder):
    """A price acts as one more feature: its root for the centre, and zero for every row.

    So the usual screens find the labels, exactly. An assigner's distances and sums stay plain.
    """

    def __init__(self, centers: Floats, prices: Doubles) -> None:
        super().__init__(centers)
        self.prices = prices
        self._lifted = Finder(np.column_stack([centers, np.sqrt(prices - prices.min())]))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.centers, self.prices)

    def label(self, rows: Floats) -> Nearest:
        """Its distances and margins include the prices, less the lowest."""
        return self._lifted.label(_lift(rows))

    def rank(self, rows: Floats, m: int) -> Labels:
        return self._lifted.rank(_lift(rows), m)


def make_finder(centers: Floats, prices: Doubles | None) -> Finder:
    return Finder(centers) if prices is None else PricedFinder(centers, prices)


def _lift(rows: Floats) -> Floats:
    if type(rows) is not np.ndarray:
        raise ValueError(
            "A model that was fitted with size_min or size_max labels only dense rows on the CPU. "
            "Pass those, and leave out `device`."
        )
    lifted = np.empty((len(rows), rows.shape[1] + 1), rows.dtype)
    lifted[:, :-1], lifted[:, -1] = rows, 0
    return lifted
