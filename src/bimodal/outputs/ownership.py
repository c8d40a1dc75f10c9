"""Telling earlier labels, which an overwrite may delete, from anything else."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from bimodal.sources.files.file import base_name
from bimodal.storage.atomic import is_local, look_at

# A Zarr attribute or a Parquet key. It lists the arrays or columns that were written, since
# libraries pass such metadata on to data that a user derives from the labels.
MARK = "bimodal_labels"
ROOT = "zarr.json"
_ARRAY_FILE = r"zarr\.json|c([./]\d+)*|\.DS_Store"
_DOTTED_CHUNK, _BARE_CHUNK = r"c(\.\d+)*", r"\d+(\.\d+)*"  # see `to_zarr.choose_chunk_keys`


def check_replaceable(fs: Any, path: str) -> None:
    """Raise unless `path` holds only what `write_labels` wrote, or nothing at all."""
    if (found := look_at(fs, path)) is None:
        return
    if found["type"] == "directory":
        problem = _problem_with_folder(fs, path)
    elif found["type"] == "file" and (
        (found["size"] == 0 and is_local(fs)) or _is_label_table(fs, path)
    ):
        problem = None
    else:
        problem = "is not known to be labels that write_labels wrote"
    if problem:
        raise FileExistsError(
            f"{base_name(path)} {problem}, so it is not replaced. "
            "Remove it yourself, or choose another path."
        )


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


def zarr_nodes(fs: Any, path: str) -> dict[str, Any]:
    """The metadata of a store's root, under "", and of the arrays that it lists."""
    if look_at(fs, f"{path}/{ROOT}") is None:
        return {}
    content = fs.cat_file(f"{path}/{ROOT}")
    try:
        root = json.loads(content)
    except ValueError:
        return {}
    return {"": root, **(root.get("consolidated_metadata") or {}).get("metadata", {})}


def has_bare_chunk_keys(nodes: dict[str, Any]) -> bool:
    return any(node.get("chunk_key_encoding", {}).get("name") == "v2" for node in nodes.values())


def _problem_with_folder(fs: Any, path: str) -> str | None:
    nodes = zarr_nodes(fs, path)
    if nodes and not _is_label_store(nodes):
        return "holds Zarr data that is not known to be labels"
    in_array = _ARRAY_FILE + (f"|{_BARE_CHUNK}" if has_bare_chunk_keys(nodes) else "")
    own = [f"{re.escape(name and f'{name}/')}({in_array})" for name in nodes]
    if not is_local(fs):  # a write that broke off leaves chunks that no metadata lists
        chunk = f"{_DOTTED_CHUNK}|{_BARE_CHUNK}" if nodes else _DOTTED_CHUNK
        own.append(f"([^/]+/)?({chunk})")
    for file in files_in(fs, path):
        if not any(re.fullmatch(pattern, file) for pattern in own):
            return f"is a folder with other files than labels in it, such as {file}"
    return None


def _is_label_store(nodes: dict[str, Any]) -> bool:
    root, arrays = nodes[""], {name: node for name, node in nodes.items() if name}
    if attributes := root.get("attributes"):
        return bool(attributes.get(MARK) == sorted(arrays))
    # Labels from before there was a mark are known by their type and their fill value.
    labels = arrays.get("label", root)
    if (labels.get("data_type"), labels.get("fill_value")) != ("int32", -1):
        return False
    if labels is root:
        return len(root["shape"]) == 1
    coordinates = labels["attributes"].get("coordinates", "").split()
    return arrays.keys() <= {"label", *labels.get("dimension_names", ()), *coordinates}


def _is_label_table(fs: Any, path: str) -> bool:
    if path.lower().endswith(".zarr"):
        return False
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with fs.open(path, "rb") as stream:
            schema = pq.read_schema(stream)
    except pa.ArrowInvalid:
        return False
    if mark := (schema.metadata or {}).get(MARK.encode()):
        return bool(json.loads(mark) == schema.names)
    # Labels from before there was a mark are known by being the only column beside the index.
    index = (schema.pandas_metadata or {}).get("index_columns", ())
    columns = [(field.name, field.type) for field in schema if field.name not in index]
    return schema.pandas_metadata is not None and columns == [("label", pa.int32())]
