"""Checking, shifting, scaling and normalising rows."""

from __future__ import annotations

import cupy

from bimodal.gpu.launch import Array, count_runs, launch
from bimodal.kernels.arrays import Doubles


def is_clean(rows: Array) -> bool:
    found = cupy.zeros(1, "i4")
    launch("scaling.find_fault", count_runs(rows.size, 8), rows, rows.size, found)
    return not found.item()


def move_rows(rows: Array, shift: Doubles | None, scale: Doubles | None, spherical: bool) -> Array:
    (n_rows, width), moved = rows.shape, cupy.empty(rows.shape)
    by = (None, None) if shift is None else (cupy.asarray(shift), cupy.asarray(scale))
    launch("scaling.rescale_rows", rows.size, rows, rows.size, width, *by, moved)
    if spherical:
        launch("scaling.normalize_rows", 32 * n_rows, moved, n_rows, width)
    return moved
