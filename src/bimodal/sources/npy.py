"""`.npy` files and memory maps, opened inside each task so that only a path travels."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.lib.array_utils import byte_bounds

from bimodal.search.piece import Piece
from bimodal.sources.blocks import block_shape
from bimodal.sources.features import Features
from bimodal.sources.files import File, resolve
from bimodal.sources.lazy import open_streams
from bimodal.sources.reader import Computed, Options, Reader
from bimodal.sources.rows import Stream, check_matrix, common_dtype, cut, slabs


@dataclass(frozen=True)
class _Stored:
    """A matrix at some offset in a file."""

    file: File
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]

    def rows(self, span: slice) -> _Stored:
        offset = self.offset + span.start * self.strides[0]
        return replace(self, offset=offset, shape=(span.stop - span.start, self.shape[1]))

    def read(self) -> Any:
        if self.file.is_local:
            # Each block has its own mapping, so its pages leave the process with it.
            with open(self.file.path, "rb") as stream:
                mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
            return np.ndarray(self.shape, self.dtype, mapped, self.offset, self.strides)
        (n_rows, n_features), size = self.shape, self.dtype.itemsize
        by_row = self.strides[1] == size
        starts = [self.offset + j * self.strides[1] for j in range(1 if by_row else n_features)]
        runs = []
        with self.file.open() as stream:
            for start in starts:
                stream.seek(start)
                runs.append(stream.read(n_rows * n_features * size // len(starts)))
        return np.ndarray(self.shape, self.dtype, b"".join(runs), order="C" if by_row else "F")


class _NpyStream(Stream):
    def __init__(self, stored: _Stored, dtype: np.dtype[Any]) -> None:
        self.stored, self.dtype = stored, dtype
        self.n_rows, self.n_features = stored.shape

    def pieces(self) -> Iterator[Piece]:
        return cut([self.stored.read()], None, self.dtype) if self.n_rows else iter(())


def _open(matrices: Sequence[_Stored]) -> Reader:
    dtype, n_features = common_dtype(matrices), matrices[0].shape[1]
    streams = []
    for stored in matrices:
        if stored.shape[1] != n_features:
            raise ValueError(
                f"{stored.file.name} has {stored.shape[1]} features, "
                f"but {matrices[0].file.name} has {n_features}."
            )
        (step,) = block_shape(stored.shape[:1], None, n_features * stored.dtype.itemsize)
        spans = [span for (span,) in slabs(stored.shape[:1], step)] or [slice(0, 0)]
        streams += [_NpyStream(stored.rows(span), dtype) for span in spans]
    return open_streams(streams, Features(n_features))


def open_npy(files: Sequence[File], options: Options) -> Reader:
    options.allow("an npy file")
    return _open([_read_header(file) for file in files])


def _read_header(file: File) -> _Stored:
    with file.open() as stream:
        try:
            is_first = npy_format.read_magic(stream) == (1, 0)
            read = (
                npy_format.read_array_header_1_0 if is_first else npy_format.read_array_header_2_0
            )
            shape, by_column, dtype = read(stream)
        except ValueError as error:
            raise ValueError(f"{file.name} is not an npy file: {error}.") from None
        offset = stream.tell()
    check_matrix(shape, file.name)
    if dtype.hasobject:
        raise ValueError(f"{file.name} holds pickled objects. Save an array of numbers instead.")
    size = dtype.itemsize
    if file.size is not None and file.size < (needed := offset + shape[0] * shape[1] * size):
        raise ValueError(
            f"{file.name} is cut short: it has {file.size:,} bytes, but its shape {shape} needs "
            f"{needed:,}. Write or copy it again."
        )
    strides = (size, shape[0] * size) if by_column else (shape[1] * size, size)
    return _Stored(file, offset, shape, strides, dtype)


def reopen_memmap(X: np.memmap[Any, Any], options: Options) -> Reader | None:
    """A reader of the file behind `X`, unless that file may not hold what `X` does."""
    options.allow("an array")
    root: Any = X
    while isinstance(root.base, np.ndarray):
        root = root.base
    filename = X.filename
    if not isinstance(root.base, mmap.mmap) or X.mode == "c" or not filename:
        return None
    if not os.path.isfile(filename) or os.path.getsize(filename) != root.base.size():
        return None
    offset = root.offset + X.ctypes.data - byte_bounds(root)[0]
    file = File(*resolve(filename, None), None)
    stored = _Stored(file, offset, X.shape, X.strides, X.dtype)
    # Another file may have taken the name since it was mapped.
    probe = slice(None, None, max(1, len(X) // 16))
    if stored.read()[probe].tobytes() != X[probe].tobytes():
        return None
    return Computed(_open([stored]))
