"""The rows near a border between clusters, which a pass keeps so that prices can be corrected."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from bimodal.assignment.nearest import Nearest
from bimodal.assignment.priced import PricedFinder
from bimodal.assignment.tally import Tally, Tallying, merge_tallies
from bimodal.kernels.arrays import Doubles, Floats
from bimodal.kernels.sizes.arcs import mark_border
from bimodal.rows.block import Block
from bimodal.rows.space import Space
from bimodal.sizes.settling import find_equal_rows

_DISTANCES_AT_ONCE = 2**18  # so that they stay in cache
_SURE = 0.99  # of a band's reach, which leaves the rows outside it a margin


class Piles(NamedTuple):
    """Distinct rows in a space. Each stands for the rows that equal it, and perhaps for others."""

    rows: Floats
    sums: Doubles  # (n, 4), with the columns below

    @property
    def weights(self) -> Doubles:
        return np.ascontiguousarray(self.sums[:, 0])

    @property
    def counts(self) -> Doubles:
        return self.sums[:, 1]

    @property
    def variances(self) -> Doubles:
        """Of the weights, as estimates."""
        return self.sums[:, 2]

    @property
    def n_drawn(self) -> Doubles:
        return self.sums[:, 3]

    def take(self, picks: np.ndarray) -> Piles:
        return Piles(self.rows[picks], self.sums[picks])

    def merged(self) -> Piles:
        if not len(self.rows):
            return self
        firsts, kinds = find_equal_rows(self.rows)
        if len(firsts) == len(kinds):
            return self
        sums = [np.bincount(kinds, column) for column in self.sums.T]
        return Piles(self.rows[firsts], np.column_stack(sums))


def pile_up(rows: Floats, weights: Doubles | None, repeats: Doubles | float | None) -> Piles:
    """Rows that each stand for `repeats` rows of their weight."""
    sums = np.ones((len(rows), 4))
    sums[:, 1] = 1.0 if repeats is None else repeats
    sums[:, 0] = sums[:, 1] if weights is None else sums[:, 1] * weights
    sums[:, 2] = sums[:, 0] ** 2 * (1 - 1 / sums[:, 1]).clip(0)
    return Piles(rows, sums).merged()


def join_piles(groups: Sequence[Piles]) -> Piles:
    return Piles(*map(np.concatenate, zip(*groups, strict=True)))


class Band(NamedTuple):
    """The rows whose label would change if any of some shifts were added to the prices."""

    finder: PricedFinder
    shifts: Doubles  # (m, k)
    rate: float = 1.0  # the share of those rows that a pass keeps

    def holds(self, rows: Floats, nearest: Nearest) -> np.ndarray:
        finder, shifts, (labels, _, margins) = self.finder, self.shifts, nearest
        prices, near = finder.prices, np.zeros(len(rows), bool)
        # The margins of the labels rule out most rows, at no cost.
        widest = (shifts - shifts.min(axis=1, keepdims=True)).max(axis=0)
        own = np.sqrt(nearest.distances + (prices - prices.min())[labels])
        unsure = np.flatnonzero((labels >= 0) & ~(margins * (2 * own + margins) > widest[labels]))
        step, allowance = max(_DISTANCES_AT_ONCE // len(prices), 256), np.empty(len(prices))
        for start in range(0, len(unsure), step):
            picks = unsure[start : start + step]
            some, homes, found = rows.take(picks, axis=0), labels[picks], np.empty(len(picks), bool)
            distances = finder.assigner(some).all_distances(some, some.dtype)
            mark_border(distances, homes, homes.argsort(), prices, shifts, allowance, found)
            near[picks] = found
        return near

    def covers(self, prices: Doubles) -> bool:
        """Whether these prices leave every row outside the band in its cluster."""
        moved, shifts = prices - self.finder.prices, _SURE * self.shifts
        return all(
            (moved[home] - moved <= (shifts[:, home, None] - shifts).max(axis=0).clip(0)).all()
            for home in range(len(prices))
        )


class Border(NamedTuple):
    """What a pass found in some batches."""

    tally: Tally
    piles: list[Piles]


def scan_border(
    blocks: Iterable[Block], index: int, band: Band, space: Space, seed: tuple[int, ...]
) -> Border:
    tallying, piles = Tallying(band.finder, space), []
    rng = np.random.default_rng([*seed, index])
    for block in blocks:
        rows, nearest = tallying.add(block)
        if band.rate < 1:  # rows that are not drawn count as having no label
            drawn = rng.random(len(rows), np.float32) < band.rate
            nearest = nearest._replace(labels=np.where(drawn, nearest.labels, np.int32(-1)))
        picks = np.flatnonzero(band.holds(rows, nearest))
        weights = None if block.weights is None else block.weights[picks]
        piles.append(pile_up(rows[picks], weights, 1 / band.rate))
    return Border(tallying.finish(), _together(piles))


def merge_borders(borders: Sequence[Border], *_: object) -> Border:
    tally = merge_tallies([border.tally for border in borders])
    return Border(tally, _together([piles for border in borders for piles in border.piles]))


def _together(groups: list[Piles]) -> list[Piles]:
    return [join_piles(groups).merged()] if len(groups) > 1 else groups
