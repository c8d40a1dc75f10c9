"""Exact nearest centres."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bimodal.assignment.bundles import bundle_scratch, group, make_bundles
from bimodal.assignment.byte_screen import bounding_table, screen_scratch, suits_bytes
from bimodal.device import on_gpu
from bimodal.kernels.arrays import Doubles, Floats, Labels
from bimodal.kernels.assignment.bundles import Bundles, prune_rows
from bimodal.kernels.assignment.byte_screen import ByteCenters, screen_rows
from bimodal.kernels.assignment.nearest import INFINITE, UNSURE, label_rows
from bimodal.kernels.rows.framing import frame_rows
from bimodal.kernels.simd.vector import SLOTS
from bimodal.rows.checks import refuse_infinity
from bimodal.rows.layout import middle, padded, read_only

if TYPE_CHECKING:
    from bimodal.gpu import nearest as gpu


class Nearest(NamedTuple):
    labels: Labels  # -1 for a row that holds a NaN
    distances: Doubles  # squared, and good to a few digits; `tally` has the exact ones
    margins: Doubles  # the second nearest centre is at least this much farther


Frame = tuple[Floats, Any]  # the origin and scale, in the rows' type
Columns = tuple[Labels, Doubles, Doubles]  # those of `Nearest`, padded to whole panels
Screen = Callable[[Floats, Frame, Columns], None]


class _Rounded(NamedTuple):
    origin: Floats
    scale: float
    narrow: Floats  # (centers - origin) * scale in float32
    suits_float32: bool  # whether float32 rows can be moved likewise


class Finder:
    """Labels rows as float64 brute force would, at any offset and scale."""

    def __init__(self, centers: Floats) -> None:
        self.centers = np.array(centers, np.float64, order="C")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.centers,)  # each process derives what its own processor needs

    def centers_beside(self, rows: Floats) -> Doubles:
        return read_only(self._on_gpu.centers if on_gpu(rows) else self.centers)

    def label(self, rows: Floats) -> Nearest:
        """Raises `BadRow` for a row that holds an infinity."""
        if on_gpu(rows):
            labels, distances, margins, any_infinite = self._on_gpu.label(rows)
            if any_infinite:
                refuse_infinity(rows)
            return Nearest(labels, distances, margins)
        if not self._rounded.suits_float32:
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
        # Bundles take a while to make. A block of megabytes suggests that more will follow.
        enough_rows = n_rows >= min(2048, 2**18 // width + 64)
        if enough_rows and k >= min(768 * width, 2048 if in_bytes else 4096):
            screens.append(self._prune)
        if in_bytes and n_rows >= 64:
            screens.append(self._screen_in_bytes)
        return screens

    def _label(self, rows: Floats, screens: list[Screen]) -> Nearest:
        n, size = len(rows), padded(len(rows))
        marks = np.full(size, UNSURE, np.int32) if screens else np.empty(size, np.int32)
        found: Columns = (marks, np.empty(size), np.empty(size))
        frame = (self._rounded.origin.astype(rows.dtype), rows.dtype.type(self._rounded.scale))
        (screens[0] if screens else self._screen_in_floats)(rows, frame, found)
        labels, distances, margins = _part(found, slice(n))
        if screens and len(left := np.flatnonzero(labels == UNSURE)):
            rest = rows if len(left) == n else read_only(rows[left])
            labels[left], distances[left], margins[left] = self._label(rest, screens[1:])
        return Nearest(labels, distances, margins)

    def _screen_in_floats(self, rows: Floats, frame: Frame, found: Columns) -> None:
        halves = np.empty(len(self.centers), np.float32)
        panels = np.empty((1 + 64 // rows.shape[1], rows.shape[1], SLOTS), np.float32)
        (origin, scale), narrow = frame, self._rounded.narrow
        label_rows(rows, self.centers, origin, scale, narrow, halves, panels, *found)

    def _screen_in_bytes(self, rows: Floats, frame: Frame, found: Columns) -> None:
        (table, coarseness), (origin, scale) = self._bytes, frame
        # One distance in float64 costs about as much as eight in the plain kernel.
        patience, scratch = min(len(self.centers) // 8, 256), screen_scratch(table)
        given = (self.centers, origin, scale, table, coarseness, patience, scratch)
        for part in slice(2 * SLOTS), slice(2 * SLOTS, None):
            labels, distances, margins = _part(found, part)
            screen_rows(rows[part], *given, labels, distances, margins)
            if np.count_nonzero(labels == UNSURE) > SLOTS:
                break  # the clusters are too tight for bytes

    def _prune(self, rows: Floats, frame: Frame, found: Columns) -> None:
        (bundles, middles), (origin, scale) = self._bundles, frame
        budget = len(self.centers) // (8 if suits_bytes(*self.centers.shape) else 2)
        scratch = bundle_scratch(bundles, 2, rows.dtype)

        def mostly_settles(order: Labels, budget: int) -> bool:
            prune_rows(rows, order, origin, scale, bundles, budget, scratch, *found)
            return bool((found[0][order] == UNSURE).mean() <= 0.5)

        # The rows of a panel share their scan, so one by itself must need less.
        if mostly_settles(
            np.linspace(0, len(rows) - 1, 4, dtype=np.int32).repeat(SLOTS), budget // 3
        ):
            homes = middles._label(rows, middles._choose_screens(len(rows))).labels
            order = group(homes.clip(0), len(bundles.radii)).order
            cut = padded(len(rows) // 16)
            if mostly_settles(order[:cut], budget):
                mostly_settles(order[cut:], budget)

    @cached_property
    def _on_gpu(self) -> gpu.Screen:
        from bimodal.gpu import nearest as gpu

        return gpu.Screen(self.centers)

    @cached_property
    def _rounded(self) -> _Rounded:
        origin, narrow = middle(self.centers), np.empty(self.centers.shape, np.float32)
        scale, largest = frame_rows(self.centers, origin, True, narrow)
        return _Rounded(origin, scale, narrow, 1e-30 < scale < 1e30 and largest < 1e37)

    @cached_property
    def _bytes(self) -> tuple[ByteCenters, float]:
        return bounding_table(self._rounded.narrow)

    @cached_property
    def _bundles(self) -> tuple[Bundles, Finder]:
        bundles = make_bundles(self._rounded.narrow)
        return bundles, Finder(
            self._rounded.origin + bundles.middles[:-3].astype(np.float64) / self._rounded.scale
        )


def _part(found: Columns, rows: slice) -> Columns:
    return found[0][rows], found[1][rows], found[2][rows]
