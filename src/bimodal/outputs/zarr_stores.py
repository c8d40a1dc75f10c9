"""Opening and moving Zarr stores on file systems that have no folders or no rename."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper, async_wrapper
from fsspec.implementations.dirfs import DirFileSystem
from zarr.storage import FsspecStore

from bimodal.outputs.ownership import files_in, has_bare_chunk_keys, nodes_at
from bimodal.sources.files.file import base_name
from bimodal.sources.files.marks import ROOT
from bimodal.storage.atomic import is_local, look_at, move_file


def choose_chunk_keys(fs: Any, target: str) -> dict[str, Any]:
    """How to name chunks: `c/0/1` as usual on a local disk, and elsewhere `c.0.1` or `0.1`.

    Those two need no folders. They take turns, so that new chunks can lie beside the old ones.
    """
    if is_local(fs):
        return {"name": "default", "configuration": {"separator": "/"}}
    old = nodes_at(fs, target)
    name = "v2" if old and not has_bare_chunk_keys(old) else "default"
    return {"name": name, "configuration": {"separator": "."}}


def open_store(fs: Any, path: str) -> Any:
    if is_local(fs):
        return path
    if fs.async_impl and not isinstance(fs, DirFileSystem):
        return FsspecStore.from_mapper(fs.get_mapper(path))
    return FsspecStore(_Blocking(fs, asynchronous=True), path=path)


class _Blocking(AsyncFileSystemWrapper):  # type: ignore[misc]
    """A file system such as FTP, which needs its folders made and has a single connection."""

    def __init__(self, fs: Any, **options: Any) -> None:
        super().__init__(fs, semaphore=asyncio.Semaphore(), **options)
        write = async_wrapper(fs.pipe_file, semaphore=self.semaphore)

        async def write_in_folder(path: str, content: bytes) -> None:
            await self._makedirs(path.rpartition("/")[0], exist_ok=True)
            await write(path, content)

        self._pipe_file = write_in_folder


def move_store(fs: Any, new: str, path: str) -> None:
    """Put a store at `path`, so that readers always find the old one or the new.

    A remote one moves file by file. Its chunks have other names than the old ones, and the root's
    metadata includes that of its arrays, so replacing that one file switches readers over.
    """
    if is_local(fs):
        move_file(fs, new, path)
        return
    old, files = _listing(fs, path), _listing(fs, new)
    metadata = sorted((file for file in files if base_name(file) == ROOT), key=len)
    chunks = files.difference(metadata)
    try:
        for file in metadata:
            fs.makedirs(f"{path}/{file}".removesuffix(f"/{ROOT}"), exist_ok=True)
        for file in sorted(chunks):
            move_file(fs, f"{new}/{file}", f"{path}/{file}")
    except BaseException:
        with suppress(Exception):
            _delete(fs, path, _listing(fs, path) & (chunks - old))
        raise
    for file in metadata:
        move_file(fs, f"{new}/{file}", f"{path}/{file}")
    _delete(fs, path, old - files)


def _listing(fs: Any, folder: str) -> set[str]:
    return set(files_in(fs, folder)) if look_at(fs, folder) else set()


def _delete(fs: Any, folder: str, files: set[str]) -> None:
    """Delete these files, and the folders that this leaves empty."""
    for file in sorted(files):
        fs.rm_file(f"{folder}/{file}")
    parents = {str(parent) for file in files for parent in PurePosixPath(file).parents}
    for parent in sorted(parents - {"."}, reverse=True):
        with suppress(Exception):  # it is not empty, which each store says in its own way
            fs.rmdir(f"{folder}/{parent}")
