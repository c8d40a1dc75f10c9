"""Writing beside the target and moving into place, so that a result is whole or absent."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

import dask
from dask import threaded
from dask.base import get_scheduler
from fsspec.implementations.cached import CachingFileSystem

from bimodal.outputs.ownership import ROOT, check_replaceable, files_in
from bimodal.sources.files.file import LABEL_SUFFIXES, base_name, resolve
from bimodal.sources.kinds import require
from bimodal.storage.atomic import is_local, look_at, move_file, work_folder
from bimodal.threads import thread_count


def write_labels(
    labels: Any,
    path: Any,
    overwrite: bool = False,
    *,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Write what `predict` or `transform` returned to a ``.zarr`` store or a ``.parquet`` file.

    Lazy labels are computed once, block by block, whatever their chunks. The result appears at
    `path` only when it is whole, and replaces earlier labels only with ``overwrite=True``. Anything
    else at `path` is never replaced.
    """
    if isinstance(labels, tuple):
        raise TypeError("Write labels and distances one at a time, each to its own path.")
    fs, path = resolve(path, storage_options)
    while isinstance(fs, CachingFileSystem):  # it would show what was at `path`, not what is
        fs = fs.fs
    path = path.rstrip("/")
    name = base_name(path)
    suffix = name.lower().rsplit(".", 1)[-1]
    if suffix not in LABEL_SUFFIXES:
        raise ValueError(f"{name} must end in .zarr or .parquet, which chooses the format.")
    if suffix != "zarr":
        require("Writing Parquet", "tables", "pandas", "pyarrow")
    _check_target(fs, path, overwrite)
    # An FTP file system has one connection, which threads cannot share.
    n_threads = 1 if fs.protocol == "ftp" else thread_count()
    # Leaving the pool waits for its tasks, which would otherwise write on after a failure.
    with work_folder(fs, path) as work, ThreadPoolExecutor(n_threads) as pool:
        is_lazy = dask.is_dask_collection(labels)
        here = not is_lazy or get_scheduler(collections=[labels]) is threaded.get
        compute = functools.partial(dask.compute, scheduler=pool if here else None)
        new = f"{work}/new"
        if suffix == "zarr":
            from bimodal.outputs import zarr as to_zarr

            to_zarr.write(labels, fs, work, compute, to_zarr.choose_chunk_keys(fs, path))
        else:
            from bimodal.outputs.parquet import write

            write(labels, fs, work, compute)
        _check_target(fs, path, overwrite)
        if suffix == "zarr" and not is_local(fs):
            _move_store(fs, new, path)
        else:
            move_file(fs, new, path)


def _check_target(fs: Any, path: str, overwrite: bool) -> None:
    if not (os.path.lexists(path) if is_local(fs) else look_at(fs, path)):
        return
    check_replaceable(fs, path)
    if not overwrite:
        raise FileExistsError(f"{base_name(path)} exists. Pass overwrite=True to replace it.")
    if is_local(fs) and os.path.isdir(path) and not os.access(path, os.W_OK):
        raise PermissionError(f"{base_name(path)} is read-only. Make it writable to replace it.")


def _move_store(fs: Any, new: str, path: str) -> None:
    """Move a Zarr store file by file, so that readers always find the old one or the new.

    The new chunks have other names than the old. The root's metadata includes that of its arrays,
    so replacing that one file switches readers over.
    """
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
