"""Files on any file system that fsspec knows."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Any

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

_FETCH_WHOLE_BYTES = 8 * 2**20
LABEL_SUFFIXES = ("zarr", "parquet", "parq", "pq")  # that `write_labels` writes
ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")


@dataclass(frozen=True)
class File:
    """A file that any worker can open."""

    fs: Any
    path: str
    size: int | None

    @property
    def name(self) -> str:
        """Its name for messages, without the parts of a URL that may be secret."""
        return base_name(self.path)

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    def open(self, compression: str | None = None) -> Any:
        small = not self.is_local and self.size is not None and self.size <= _FETCH_WHOLE_BYTES
        extra = {"cache_type": "all"} if small else {}
        return self.fs.open(self.path, "rb", compression=compression, **extra)


def base_name(path: str) -> str:
    return _without_query(path).rstrip("/").rsplit("/", 1)[-1]


def _without_query(path: str) -> str:
    return path.split("?")[0] if "://" in path else path


def resolve(url: Any, storage_options: Mapping[str, Any] | None) -> tuple[Any, str]:
    """A file system and an absolute path on it, since workers have their own directory."""
    fs, path = url_to_fs(os.fspath(url), **(storage_options or {}))
    return fs, path


def is_zarr(fs: Any, path: str) -> bool:
    return any(fs.exists(f"{path.rstrip('/')}/{name}") for name in ZARR_METADATA)


def list_files(fs: Any, path: str) -> list[File]:
    """The file at `path`, or those in that folder or matching that pattern, in natural order."""
    try:
        info = fs.info(path)
    except FileNotFoundError:
        if not glob.has_magic(_without_query(path)):
            raise
        matches = {
            name: entry
            for name, entry in fs.glob(path, detail=True).items()
            if not _is_hidden_from(path, name)
        }
        found = {name: entry for name, entry in matches.items() if entry["type"] != "directory"}
        for name in matches.keys() - found.keys():
            found.update(_inside(fs, name))
    else:
        # A web server calls everything a file, and lists a folder as a page.
        is_page = info.get("mimetype") == "text/html" and "." not in base_name(path)
        if info["type"] != "directory" and not is_page and not path.endswith("/"):
            return [File(fs, path, info.get("size"))]
        found = _inside(fs, path)
    names = sorted(found, key=_natural)
    return [File(fs, name, found[name].get("size") or fs.size(name)) for name in names]


def _is_hidden_from(pattern: str, path: str) -> bool:
    """Whether only a wildcard reached a name such as ``.ipynb_checkpoints`` or ``_temporary``."""
    spelled = pattern.split("/")
    return any(
        not any(own[:1] == part[0] and (own == part or fnmatch(part, own)) for own in spelled)
        for part in path.split("/")
        if part.startswith(".") or (part.startswith("_") and "." not in part)
    )


def _inside(fs: Any, folder: str) -> dict[str, Any]:
    """A folder's files, without the hidden and bookkeeping ones such as ``_SUCCESS``."""
    found = fs.find(folder, detail=True)
    if any("/_delta_log/" in name[len(folder) - 1 :] for name in found):
        raise ValueError(
            f"{base_name(folder)} holds a Delta table, whose files include deleted and replaced "
            "rows. Pass the list of its current files, or read it with a Delta reader."
        )
    return {
        name: entry
        for name, entry in found.items()
        if not any(part.startswith((".", "_")) for part in name[len(folder) :].split("/"))
    }


def _natural(path: str) -> list[Any]:
    """Sorts part.2 before part.10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", path))]
