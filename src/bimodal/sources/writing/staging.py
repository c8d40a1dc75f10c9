"""Writing beside the target and moving into place, so that a result is whole or absent."""

from __future__ import annotations

import functools
import os
import uuid
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import dask
from dask import threaded
from dask.base import get_scheduler
from fsspec.implementations.local import LocalFileSystem

from bimodal.sources.files import LABEL_SUFFIXES, ZARR_METADATA, base_name, is_zarr, resolve
from bimodal.sources.kinds import require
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
    `path` only when it is whole, and replaces an earlier one only with ``overwrite=True``.
    """
    if isinstance(labels, tuple):
        raise TypeError("Write labels and distances one at a time, each to its own path.")
    fs, path = resolve(path, storage_options)
    path = path.rstrip("/")
    name = base_name(path)
    suffix = name.lower().rsplit(".", 1)[-1]
    if suffix not in LABEL_SUFFIXES:
        raise ValueError(f"{name} must end in .zarr or .parquet, which chooses the format.")
    if suffix == "zarr":
        from bimodal.sources.writing.to_zarr import write
    else:
        require("Writing Parquet", "tables", "pandas", "pyarrow")
        from bimodal.sources.writing.to_parquet import write
    _check_target(fs, path, overwrite)
    # A hidden folder beside the target: on the same disk, and left out when a folder is read.
    work = f"{path[: -len(name)]}.{name}.{uuid.uuid4().hex[:12]}.partial"
    fs.makedirs(work, exist_ok=True)
    try:
        # Leaving the pool waits for its tasks, which would otherwise write on after a failure.
        with ThreadPoolExecutor(thread_count()) as pool:
            is_lazy = dask.is_dask_collection(labels)
            here = not is_lazy or get_scheduler(collections=[labels]) is threaded.get
            compute = functools.partial(dask.compute, scheduler=pool if here else None)
            write(labels, fs, work, compute)
        _check_target(fs, path, overwrite)
        _publish(fs, work, path)
    finally:
        with suppress(OSError):  # a leftover must not hide the outcome
            fs.rm(work, recursive=True)


def _check_target(fs: Any, path: str, overwrite: bool) -> None:
    fs.invalidate_cache()
    if not fs.exists(path):
        return
    if not overwrite:
        raise FileExistsError(f"{base_name(path)} exists. Pass overwrite=True to replace it.")
    if fs.isdir(path) and not is_zarr(fs, path):
        kept = [name for name in map(base_name, fs.find(path)) if not name.startswith(("_", "."))]
        if others := [name for name in kept if not name.endswith(".parquet")]:
            raise FileExistsError(
                f"{base_name(path)} is a folder with other files in it, such as {others[0]}, "
                "so it is not replaced. Remove it yourself, or choose another path."
            )


def _publish(fs: Any, work: str, path: str) -> None:
    new = f"{work}/new"
    if isinstance(fs, LocalFileSystem):
        in_the_way = os.path.isdir(path) or (os.path.isdir(new) and os.path.lexists(path))
        if in_the_way:
            os.rename(path, f"{work}/old")
        try:
            os.replace(new, path)
        except BaseException:
            if in_the_way:
                os.rename(f"{work}/old", path)
            raise
        return
    # Without an atomic rename, a store's metadata goes first and comes last, the root's outermost.
    for old in _metadata_last(fs.find(path))[::-1] if fs.isdir(path) else ():
        fs.rm_file(old)
    if fs.isdir(new) and fs.isfile(path):
        fs.rm_file(path)
    for file in _metadata_last(fs.find(new)):
        target = path + file[len(new) :]
        fs.makedirs(target.rsplit("/", 1)[0], exist_ok=True)
        fs.cp_file(file, target)


def _metadata_last(files: Sequence[str]) -> list[str]:
    return sorted(files, key=lambda file: (base_name(file) in ZARR_METADATA, -file.count("/")))
