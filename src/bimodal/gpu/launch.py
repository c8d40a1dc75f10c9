"""Compiling and launching the CUDA kernels. CuPy keeps the compiled code on disk."""

from __future__ import annotations

import functools
from importlib.resources import files
from typing import Any, TypeAlias

import cupy

from bimodal.kernels.arrays import LARGEST

Array: TypeAlias = Any  # a CuPy array in C order
_TYPES = {"e": "Half", "f": "float", "d": "double"}
_THREADS = 256


@functools.cache
def _module(file: str, preamble: str) -> Any:
    folder = files(__package__) / "cuda"
    ptx, teams, own = (
        (folder / name).read_text("utf-8") for name in ("ptx.cuh", "teams.cuh", f"{file}.cu")
    )
    # Only comments go beyond ASCII, and CuPy writes the source in the locale's encoding.
    code = (
        "\n".join([ptx, teams, f"#define LARGEST {LARGEST!r}", preamble, own])
        .encode("ascii", "replace")
        .decode()
    )
    return cupy.RawModule(code=code, options=("--std=c++17",))


@functools.cache
def find_kernel(name: str, preamble: str) -> Any:
    """The kernel "file.function", compiled after the given declarations."""
    file, function = name.split(".")
    return _module(file, preamble).get_function(function)


def launch(name: str, n_threads: int, *args: Any) -> None:
    """Run a kernel on at least `n_threads`. A first argument of floats sets its `Row` type.

    Python's ints arrive as `Index`, its floats as `double` and None as a null pointer.
    """
    if n_threads:
        row = _TYPES.get(args[0].dtype.char, "double")
        kernel = find_kernel(name, f"typedef {row} Row;")
        kernel((count_runs(n_threads, _THREADS),), (_THREADS,), args)


def count_runs(count: int, size: int) -> int:
    return -(-count // size)


def team_size(width: int) -> int:
    """How many threads of a warp share a row of this width, eight values each."""
    return min(32, 1 << (count_runs(width, 8) - 1).bit_length())
