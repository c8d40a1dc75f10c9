"""`write_labels`, which chooses the format."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fsspec.implementations.cached import CachingFileSystem

from bimodal.outputs.draft import drafting
from bimodal.sources.files.file import base_name, resolve
from bimodal.sources.files.marks import LABEL_SUFFIXES
from bimodal.sources.kinds import require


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
    if suffix == "zarr":
        from bimodal.outputs.zarr import write
    else:
        require("Writing Parquet", "tables", "pandas", "pyarrow")
        from bimodal.outputs.parquet import write
    with drafting(labels, fs, path, overwrite) as draft:
        write(labels, draft)
