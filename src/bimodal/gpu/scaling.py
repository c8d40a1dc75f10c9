"""Checking, shifting, scaling and normalising rows."""

from __future__ import annotations

import cupy

from bimodal.device import to_gpu
from bimodal.gpu.launch import Array, count_runs, launch, team_size
from bimodal.kernels.arrays import Doubles


def all_finite(rows: Array) -> bool:
    found = cupy.zeros(1, "i4")
    launch("scaling.find_fault", count_runs(rows.size, 8), rows, rows.size, found)
    return not found.item()


def rescale(rows: Array, shift: Doubles, scale: Doubles, out: Array) -> None:
    given = (rows, rows.size, rows.shape[1], to_gpu(shift), to_gpu(scale))
    launch("scaling.rescale_rows", rows.size, *given, *_by_type(out))


def normalize(rows: Array, out: Array) -> None:
    size = team_size(4 * rows.shape[1])
    launch("scaling.normalize_rows", len(rows) * size, rows, *rows.shape, size, *_by_type(out))


def _by_type(out: Array) -> tuple[Array | None, Array | None]:
    return (out, None) if out.itemsize == 4 else (None, out)
