"""Telling earlier labels, which an overwrite may delete, from anything else."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import Any

from bimodal.sources.files.file import base_name
from bimodal.sources.files.marks import ROOT, is_label_store, is_label_table, zarr_nodes
from bimodal.storage.atomic import is_local, look_at

_ARRAY_FILE = r"zarr\.json|c([./]\d+)*|\.DS_Store"
_DOTTED_CHUNK, _BARE_CHUNK = r"c(\.\d+)*", r"\d+(\.\d+)*"  # see `zarr_stores.choose_chunk_keys`


def check_target(fs: Any, path: str, overwrite: bool) -> None:
    """Raise unless `path` is free, or may be replaced and holds only what `write_labels` wrote."""
    name, found = base_name(path), look_at(fs, path)
    if found is None and not (is_local(fs) and os.path.lexists(path)):
        return
    if found and (problem := _problem(fs, path, found)):
        raise FileExistsError(
            f"{name} {problem}, so it is not replaced. Remove it yourself, or choose another path."
        )
    if not overwrite:
        raise FileExistsError(f"{name} exists. Pass overwrite=True to replace it.")
    if is_local(fs) and os.path.isdir(path) and not os.access(path, os.W_OK):
        raise PermissionError(f"{name} is read-only. Make it writable to replace it.")


def _problem(fs: Any, path: str, found: dict[str, Any]) -> str | None:
    if found["type"] == "directory":
        return _problem_with_folder(fs, path)
    is_blank = found["size"] == 0 and is_local(fs)  # as a temporary file starts out
    if found["type"] == "file" and (is_blank or _holds_label_table(fs, path)):
        return None
    return "lacks the mark that write_labels puts on its results"


def files_in(fs: Any, folder: str) -> Iterator[str]:
    """The relative paths of all files and links below `folder`.

    fsspec's `find` would pass over a folder that it fails to list.
    """
    for entry in fs.ls(folder, detail=True):
        if entry["name"].strip("/") == folder.strip("/"):  # an object that marks the folder
            continue
        name = entry["name"].rstrip("/").rsplit("/", 1)[-1]
        if entry["type"] == "directory" and not entry.get("islink"):
            yield from (f"{name}/{inner}" for inner in files_in(fs, f"{folder}/{name}"))
        else:
            yield name


def nodes_at(fs: Any, path: str) -> dict[str, Any]:
    return zarr_nodes(fs.cat_file(f"{path}/{ROOT}")) if look_at(fs, f"{path}/{ROOT}") else {}


def has_bare_chunk_keys(nodes: dict[str, Any]) -> bool:
    return any(node.get("chunk_key_encoding", {}).get("name") == "v2" for node in nodes.values())


def _problem_with_folder(fs: Any, path: str) -> str | None:
    nodes = nodes_at(fs, path)
    if nodes and not is_label_store(nodes):
        return "is a Zarr store without the mark that write_labels puts on its results"
    in_array = _ARRAY_FILE + (f"|{_BARE_CHUNK}" if has_bare_chunk_keys(nodes) else "")
    own = [f"{re.escape(name and f'{name}/')}({in_array})" for name in nodes]
    if not is_local(fs):  # a write that broke off leaves chunks that no metadata lists
        chunk = f"{_DOTTED_CHUNK}|{_BARE_CHUNK}" if nodes else _DOTTED_CHUNK
        own.append(f"([^/]+/)?({chunk})")
    for file in files_in(fs, path):
        if not any(re.fullmatch(pattern, file) for pattern in own):
            return f"is a folder with other files than labels in it, such as {file}"
    return None


def _holds_label_table(fs: Any, path: str) -> bool:
    if path.lower().endswith(".zarr"):
        return False
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with fs.open(path, "rb") as stream:
            return is_label_table(pq.read_schema(stream))
    except pa.ArrowInvalid:
        return False
