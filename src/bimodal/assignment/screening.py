"""Labelling NumPy rows by a chain of screens. Each settles the rows that it can prove."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bimodal.assignment.byte_screen import bounding_table, screen_scratch, suits_bytes
from bimodal.kernels.arrays import Doubles, Floats, Labels
from bimodal.kernels.assignment.byte_screen import ByteCenters, screen_rows
from bimodal.kernels.assignment.nearest import UNSURE, label_rows
from bimodal.kernels.rows.framing import frame_rows
from bimodal.kernels.simd.vector import SLOTS
from bimodal.rows.buffers import padded, read_only
from bimodal.rows.centering import middle

_LEAST_ROWS_FOR_BYTES = 64  # fewer do not pay for rounding the centres

Frame = tuple[Floats, Any]  # the origin and scale, in the rows' type
Columns = tuple[Labels, Doubles, Doubles]  # labels, squared distances and margins
Screen = Callable[[Floats, Frame, Columns], None]


class _Rounded(NamedTuple):
    origin: Floats
    scale: float
    narrow: Floats  # (centers - origin) * scale in float32
    suits_float32: bool  # whether float32 rows can be moved likewise


class Scanner:
    """Compares every row with every centre, in bytes or float32, and in float64 where in doubt."""

    def __init__(self, centers: Floats) -> None:
        self.centers: Doubles = np.asarray(centers, np.float64, order="C")

    def label(self, rows: Floats) -> Columns:
        if not self._rounded.suits_float32:
            rows = rows.astype(np.float64, copy=False)
        return self._label(read_only(rows), self._choose_screens(len(rows)))

    def _choose_screens(self, n_rows: int) -> list[Screen]:
        """Ways to label that are faster than float32. Each may leave rows to the next."""
        in_bytes = n_rows >= _LEAST_ROWS_FOR_BYTES and suits_bytes(*self.centers.shape)
        return [self._screen_in_bytes] if in_bytes else []

    def _label(self, rows: Floats, screens: list[Screen]) -> Columns:
        n, size = len(rows), padded(len(rows))
        marks = np.full(size, UNSURE, np.int32) if screens else np.empty(size, np.int32)
        found: Columns = (marks, np.empty(size), np.empty(size))
        frame = (self._rounded.origin.astype(rows.dtype), rows.dtype.type(self._rounded.scale))
        (screens[0] if screens else self._screen_in_floats)(rows, frame, found)
        labels, distances, margins = _slice(found, slice(n))
        if screens and len(left := np.flatnonzero(labels == UNSURE)):
            rest = rows if len(left) == n else read_only(rows[left])
            labels[left], distances[left], margins[left] = self._label(rest, screens[1:])
        return labels, distances, margins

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
        # The first two panels are a trial.
        for span in slice(2 * SLOTS), slice(2 * SLOTS, None):
            labels, distances, margins = _slice(found, span)
            screen_rows(rows[span], *given, labels, distances, margins)
            if np.count_nonzero(labels == UNSURE) > SLOTS:
                break  # the clusters are too tight for bytes

    @cached_property
    def _rounded(self) -> _Rounded:
        origin, narrow = middle(self.centers), np.empty(self.centers.shape, np.float32)
        scale, largest = frame_rows(self.centers, origin, True, narrow)
        return _Rounded(origin, scale, narrow, 1e-30 < scale < 1e30 and largest < 1e37)

    @cached_property
    def _bytes(self) -> tuple[ByteCenters, float]:
        return bounding_table(self._rounded.narrow)


def _slice(found: Columns, rows: slice) -> Columns:
    return found[0][rows], found[1][rows], found[2][rows]
