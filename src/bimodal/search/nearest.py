"""Exact nearest centres."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bimodal.kernels.arrays import Doubles, Floats, Labels
from bimodal.kernels.bundles import Bundles, prune_rows
from bimodal.kernels.exact import INFINITE, UNSURE, label_rows
from bimodal.kernels.screen import ByteCenters, screen_rows
from bimodal.kernels.vector import LANES
from bimodal.search.bundles import bundle_scratch, group, make_bundles
from bimodal.search.cleaning import refuse_infinity
from bimodal.search.samples import middle, padded, read_only
from bimodal.search.screen import bounding_table, screen_scratch, suits_bytes


class Nearest(NamedTuple):
    labels: Labels  # -1 for a row that holds a NaN
    distances: Doubles  # squared, and good to a few digits; `tally` has the exact ones
    margins: Doubles  # the second nearest centre is at least this much farther


Frame = tuple[Floats, Any]  # the origin and scale, in the rows' type
Screen = Callable[[Floats, Frame, Nearest], None]


class Finder:
    """Labels rows as float64 brute force would, at any offset and scale."""

    def __init__(self, centers: Doubles) -> None:
        self.centers = np.array(centers, np.float64, order="C")
        origin = middle(self.centers)
        if np.abs(origin).max() < 1e38:  # so that float32 rows can subtract it too
            origin = origin.astype(np.float32).astype(np.float64)
        self._origin = origin
        centered = self.centers - origin
        reach = float(np.abs(centered).max()) or float(np.abs(origin).max())
        self._scale = 2.0 ** min(max(-math.frexp(reach)[1], -1000), 1000)
        self._narrow = (centered * self._scale).astype(np.float32)
        self._suits_float32 = 1e-30 < self._scale < 1e30 and np.abs(origin).max() < 1e37

    def label(self, rows: Floats) -> Nearest:
        """Raises `BadRow` for a row that holds an infinity."""
        if not self._suits_float32:
            rows = rows.astype(np.float64, copy=False)
        found = self._label(read_only(rows), self._choose_screens(len(rows)))
        if len(rows) and found.labels.min() == INFINITE:
            refuse_infinity(rows)
        return found

    def _choose_screens(self, n_rows: int) -> list[Screen]:
        """Faster ways to label, each of which may leave rows to the next."""
        k, width = self.centers.shape
        in_bytes = suits_bytes(k, width)
        screens: list[Screen] = []
        # Bundles take a while to make. A piece of megabytes suggests that more will follow.
        if k >= (2048 if in_bytes else 512) and n_rows >= min(2048, 2**18 // width):
            screens.append(self._prune)
        if in_bytes and n_rows >= 64:
            screens.append(self._screen_in_bytes)
        return screens

    def _label(self, rows: Floats, screens: list[Screen]) -> Nearest:
        n, size = len(rows), padded(len(rows))
        found = Nearest(np.full(size, UNSURE, np.int32), np.empty(size), np.empty(size))
        frame = (self._origin.astype(rows.dtype), rows.dtype.type(self._scale))
        (screens[0] if screens else self._screen_in_floats)(rows, frame, found)
        found = Nearest(*(column[:n] for column in found))
        if screens and len(left := np.flatnonzero(found.labels == UNSURE)):
            rest = self._label(rows if len(left) == n else read_only(rows[left]), screens[1:])
            for column, values in zip(found, rest, strict=True):
                column[left] = values
        return found

    def _screen_in_floats(self, rows: Floats, frame: Frame, found: Nearest) -> None:
        halves = np.empty(len(self.centers), np.float32)
        panels = np.empty((1 + 64 // rows.shape[1], rows.shape[1], LANES), np.float32)
        label_rows(rows, self.centers, *frame, self._narrow, halves, panels, *found)

    def _screen_in_bytes(self, rows: Floats, frame: Frame, found: Nearest) -> None:
        table, coarseness = self._bytes
        # One distance in float64 costs about as much as eight in the plain kernel.
        given = (table, coarseness, min(len(self.centers) // 8, 256), screen_scratch(table))
        for part in slice(2 * LANES), slice(2 * LANES, None):
            columns = (column[part] for column in found)
            screen_rows(rows[part], self.centers, *frame, *given, *columns)
            if (found.labels[: 2 * LANES] == UNSURE).mean() > 0.5:
                break  # the clusters are too tight for bytes

    def _prune(self, rows: Floats, frame: Frame, found: Nearest) -> None:
        bundles, middles = self._bundles
        k, width = self.centers.shape
        budget = k // (6 if suits_bytes(k, width) else 2)
        scratch = bundle_scratch(bundles, 2, rows.dtype)
        # The rows of a panel share their scan, so one by itself must need less.
        probes = np.linspace(0, len(rows) - 1, 4).astype(np.int32)
        prune_rows(rows, probes.repeat(LANES), *frame, bundles, budget // 2, scratch, *found)
        if (found.labels[probes] >= 0).sum() >= 2:
            homes = middles._label(rows, middles._choose_screens(len(rows))).labels
            order = group(homes.clip(0), len(bundles.radii)).order
            prune_rows(rows, order, *frame, bundles, budget, scratch, *found)

    @cached_property
    def _bytes(self) -> tuple[ByteCenters, float]:
        return bounding_table(self._narrow)

    @cached_property
    def _bundles(self) -> tuple[Bundles, Finder]:
        bundles = make_bundles(self._narrow)
        return bundles, Finder(self._origin + bundles.middles[:-3].astype(np.float64) / self._scale)
