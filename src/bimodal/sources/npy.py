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
from bimodal.sources.rows import (
    PIECE_BYTES,
    Stream,
    check_matrix,
    common_dtype,
    cut,
    piece_rows,
    slabs,
)

_GAP_BYTES = 2**14  # between wanted values, that are quicker to read than to skip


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

    def transposed(self) -> _Stored:
        return replace(self, shape=self.shape[::-1], strides=self.strides[::-1])

    @property
    def by_column(self) -> bool:
        return abs(self.strides[1]) > abs(self.strides[0])

    def read(self, stream: Any) -> Any:
        """With plain reads: a file that shrinks under a memory map kills the process."""
        if self.by_column:
            return self.transposed().read(stream).T
        (n_rows, n_features), (down, across) = self.shape, self.strides
        row_bytes = (n_features - 1) * abs(across) + self.dtype.itemsize
        gap = abs(down) - row_bytes
        if n_rows == 1 or (gap <= _GAP_BYTES and n_rows * abs(down) <= 2 * PIECE_BYTES):
            return self._read_span(stream)
        values = np.empty(self.shape, self.dtype)
        if gap > _GAP_BYTES and across == self.dtype.itemsize:
            for i, row in enumerate(values.view(np.uint8)):
                self._fill(stream, self.offset + i * down, row)
            return values
        for (span,) in slabs([n_rows], 1 if gap > _GAP_BYTES else PIECE_BYTES // abs(down) + 1):
            values[span] = self.rows(span)._read_span(stream)
        return values

    def _read_span(self, stream: Any) -> Any:
        """Everything from the first of its bytes to the last. A stride may be negative."""
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        before = -sum(reach for reach in reaches if reach < 0)
        buffer = np.empty(sum(map(abs, reaches)) + self.dtype.itemsize, np.uint8)
        self._fill(stream, self.offset - before, buffer)
        return np.ndarray(self.shape, self.dtype, buffer, before, self.strides)

    def _fill(self, stream: Any, offset: int, buffer: Any) -> None:
        stream.seek(offset)
        if stream.readinto(buffer) != len(buffer):
            raise ValueError(f"{self.file.name} is cut short. Write or copy it again.")


class _NpyStream(Stream):
    def __init__(self, stored: _Stored, dtype: np.dtype[Any]) -> None:
        self.stored, self.dtype = stored, dtype
        self.n_rows, self.n_features = stored.shape

    def pieces(self) -> Iterator[Piece]:
        stored, n_rows = self.stored, self.stored.shape[0]
        # Each column costs a read, so these are best taken whole.
        step = n_rows if stored.by_column else piece_rows(self.n_features, self.dtype)
        with stored.file.open(read_ahead=False) as stream:
            for (span,) in slabs([n_rows], step):
                yield from cut([stored.rows(span).read(stream)], None, self.dtype)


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
    with file.open(read_ahead=False) as stream:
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
    file = File.at(*resolve(filename, None))
    stored = _Stored(file, offset, X.shape, X.strides, X.dtype)
    # Another file may have taken the name since it was mapped.
    with file.open() as stream:
        for row in range(0, len(X), max(1, len(X) // 16)):
            if stored.rows(slice(row, row + 1)).read(stream).tobytes() != X[row].tobytes():
                return None
    return Computed(_open([stored]))
