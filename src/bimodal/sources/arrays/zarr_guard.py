"""Telling from its metadata whether a Zarr array is still the one that was opened."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from fsspec.implementations.local import LocalFileSystem
from zarr.storage import FsspecStore, LocalStore, MemoryStore

from bimodal.sources.arrays.packing import ATTRIBUTES
from bimodal.sources.files.file import File, base_name

_N_SAMPLED = 64  # chunks


@dataclass(frozen=True)
class _MetadataGuard:
    """The time of the metadata's file also shows a rewrite that keeps the layout."""

    name: str
    metadata: File

    def check_unchanged(self) -> None:
        try:
            self.metadata.check_unchanged()
        except FileNotFoundError:
            raise _gone(self.name) from None
        except OSError as error:
            raise OSError(f"The Zarr array {self.name} cannot be read: {error}") from None


@dataclass(frozen=True)
class _LocalGuard(_MetadataGuard):
    grid: Sequence[int]  # the number of chunk files along each axis
    chunk_key: Callable[[tuple[int, ...]], str]

    def sample_chunks(self) -> _ChunkGuard:
        n_chunks, folder = math.prod(self.grid), os.path.dirname(self.metadata.path)
        places = np.linspace(0, n_chunks - 1, min(n_chunks, _N_SAMPLED)).round().astype(int)
        indices = (tuple(map(int, np.unravel_index(place, self.grid))) for place in places)
        paths = [os.path.join(folder, self.chunk_key(index)) for index in indices]
        return _ChunkGuard(self.name, paths, _times(paths))


@dataclass(frozen=True)
class _ChunkGuard:
    """Values that are assigned into an array leave its metadata as it was."""

    name: str
    paths: Sequence[str]
    times: list[float | None]

    def check_unchanged(self) -> None:
        if _times(self.paths) != self.times:
            raise OSError(
                f"The Zarr array {self.name} has changed since the read was planned. Run the call "
                "again once nothing writes to it."
            )


@dataclass(frozen=True)
class _LayoutGuard:
    array: Any

    def check_unchanged(self) -> None:
        if self.array is not None:
            _check_layout(self.array)

    def __reduce__(self) -> tuple[Any, ...]:
        # A store in memory travels by value, and its copy cannot change.
        is_copied = self.array is None or isinstance(self.array.store, MemoryStore)
        return _LayoutGuard, (None if is_copied else self.array,)


def guard_array(array: Any) -> _MetadataGuard | _LayoutGuard:
    """Also refuses an array whose store has changed since the caller opened it."""
    _check_layout(array)
    store, name = array.store, "zarr.json" if array.metadata.zarr_format == 3 else ".zarray"
    key = f"{array.path}/{name}".lstrip("/")
    if isinstance(store, LocalStore):
        file = File.at(LocalFileSystem(), str(store.root / key))
    elif isinstance(store, FsspecStore) and (fs := _blocking(store.fs)) is not None:
        file = File.at(fs, f"{store.path.rstrip('/')}/{key}")
    else:
        return _LayoutGuard(array)
    if not file.is_local:
        return _MetadataGuard(_name(array), file)
    steps = zip(array.shape, array.shards or array.chunks, strict=True)
    grid = [-(-length // max(step, 1)) for length, step in steps]
    return _LocalGuard(_name(array), file, grid, array.metadata.encode_chunk_key)


def _times(paths: Sequence[str]) -> list[float | None]:
    return [os.path.getmtime(path) if os.path.exists(path) else None for path in paths]


def _blocking(fs: Any) -> Any:
    """The same file system for ordinary calls, if it tells when its files were written."""
    if hasattr(fs, "sync_fs"):
        return fs.sync_fs if isinstance(fs.sync_fs, LocalFileSystem) else None
    protocols = {fs.protocol} if isinstance(fs.protocol, str) else set(fs.protocol)
    if protocols & {"s3", "gs", "abfs"}:
        return type(fs)(*fs.storage_args, **{**fs.storage_options, "asynchronous": False})
    return None


def _check_layout(array: Any) -> None:
    try:
        now = zarr.open_array(array.store_path, zarr_format=array.metadata.zarr_format, mode="r")
    except FileNotFoundError:
        raise _gone(_name(array)) from None
    # Rows that were appended leave those before them as they were.
    if _layout(now) != _layout(array) or any(map(int.__lt__, now.shape, array.shape)):
        raise OSError(
            f"The Zarr array {_name(array)} has changed since it was opened. Open it again once "
            "nothing writes to it. If its group has consolidated metadata, renew that with "
            "zarr.consolidate_metadata."
        )


def _layout(array: Any) -> str:
    """All that gives meaning to the stored bytes, as text, in which NaN equals itself."""
    attrs = sorted(item for item in array.attrs.items() if item[0] in ATTRIBUTES)
    codecs = array.filters, array.serializer, array.compressors
    return repr((array.chunks, array.shards, array.dtype, array.fill_value, codecs, attrs))


def _gone(name: str) -> FileNotFoundError:
    return FileNotFoundError(
        f"The Zarr array {name} is gone, or out of this worker's reach. Keep it in place "
        "until the result is computed, on storage that every worker sees, and open it by its "
        "absolute path."
    )


def _name(array: Any) -> str:
    root = getattr(array.store, "root", None) or getattr(array.store, "path", "")
    return repr(f"{base_name(str(root))}/{array.path}".strip("/"))
