"""Labels by the least squared distance plus a price for each centre."""

from __future__ import annotations

from typing import Any

import numpy as np

from bimodal.assignment.nearest import Finder, Nearest
from bimodal.kernels.arrays import Doubles, Floats, Labels
from bimodal.kernels.sizes.arcs import rank_centers
from bimodal.rows.buffers import read_only

_LOPSIDED = 1e6  # times the squared distance between two centres: a higher price dwarfs it
_ROWS_AT_ONCE = 512  # so that they stay in cache


class PricedFinder(Finder):
    """A price acts as one more feature: its root for the centre, and zero for every row.

    So the usual screens find the labels, exactly. An assigner's distances and sums stay plain.
    Under lopsided prices that feature would drown the others, so rows are ranked directly.
    """

    def __init__(self, centers: Floats, prices: Doubles) -> None:
        super().__init__(centers)
        self.prices = prices
        self._lifted = Finder(np.column_stack([centers, np.sqrt(prices - prices.min())]))
        self._is_lopsided = is_lopsided(centers, prices)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.centers, self.prices)

    def label(self, rows: Floats) -> Nearest:
        """Its distances and margins include the prices, less the lowest."""
        nearest = self._lifted.label(_lift(rows))
        if not self._is_lopsided:
            return nearest
        labels = self._rank_again(rows, nearest.labels[:, None])[:, 0]
        return nearest._replace(labels=labels, margins=np.zeros_like(nearest.margins))

    def rank(self, rows: Floats, m: int) -> Labels:
        ranks = self._lifted.rank(_lift(rows), m)
        return self._rank_again(rows, ranks) if self._is_lopsided else ranks

    def _rank_again(self, rows: Floats, ranks: Labels) -> Labels:
        """Rows without a label keep their marks."""
        prices = self.prices - base_price(self.centers, self.prices)
        direct = rank_directly(rows, self.centers, prices, ranks.shape[1])
        return np.where(ranks < 0, ranks, direct)


def base_price(centers: Floats, prices: Doubles) -> float:
    """What to subtract from all prices so that they cost the distances fewest digits.

    That is the lowest, unless it would dwarf the distance between two centres with higher prices.
    """
    order = prices.argsort(kind="stable")
    ranked, gaps = prices[order], (np.diff(centers[order], axis=0) ** 2).sum(axis=1)
    dwarfed = np.flatnonzero((gaps > 0) & (ranked[:-1] - ranked[0] > _LOPSIDED * gaps))
    return float(ranked[dwarfed[len(dwarfed) // 2] if len(dwarfed) else 0])


def is_lopsided(centers: Floats, prices: Doubles) -> bool:
    """Whether some prices lie far below the rest, as for far outliers that must draw rows."""
    return bool(base_price(centers, prices) > prices.min())


def rank_directly(rows: Floats, centers: Floats, prices: Doubles, m: int) -> Labels:
    """Each row's m cheapest centres in order, by float64 sums and without a screen."""
    found, wide = np.empty((len(rows), m), np.int32), read_only(centers.astype(np.float64))
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        columns = np.array(rows[start : start + _ROWS_AT_ONCE].T, np.float64, order="C")
        ranks = np.empty((m + 1, columns.shape[1]), np.int64)
        rank_centers(columns, wide, read_only(prices), np.empty(ranks.shape), ranks)
        found[start : start + _ROWS_AT_ONCE] = ranks[:m].T
    return found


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
