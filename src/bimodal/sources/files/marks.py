"""Recognising the labels, models and checkpoints that bimodal itself wrote."""

from __future__ import annotations

import json
import re
from typing import Any

from bimodal.sources.files.file import File

LABEL_SUFFIXES = ("zarr", "parquet", "parq", "pq")  # that `write_labels` writes
# A Zarr attribute or a Parquet key. It lists the arrays or columns that were written, since
# libraries pass such metadata on to data that a user derives from the labels.
MARK = "bimodal_labels"
ROOT = "zarr.json"
_FIRST_MEMBER = re.compile(rb"PK\x03\x04.{26}(model|checkpoint)\.json", re.DOTALL)


def is_label_table(schema: Any) -> bool:
    return bool(json.loads((schema.metadata or {}).get(MARK.encode(), "null")) == schema.names)


def zarr_nodes(root: bytes) -> dict[str, Any]:
    """From a store's `ROOT`: its own metadata, under "", and that of the arrays that it lists."""
    try:
        node = json.loads(root)
    except ValueError:
        return {}
    return {"": node, **(node.get("consolidated_metadata") or {}).get("metadata", {})}


def is_label_store(nodes: dict[str, Any]) -> bool:
    return bool(nodes.get("", {}).get("attributes", {}).get(MARK) == sorted(filter(None, nodes)))


def without_label_stores(files: list[File]) -> list[File]:
    stores = tuple(
        file.path.removesuffix(ROOT)
        for file in files
        if file.path.lower().endswith(f".zarr/{ROOT}")
        and is_label_store(zarr_nodes(file.fs.cat_file(file.path)))
    )
    return [file for file in files if not file.path.startswith(stores)]


def is_model_or_checkpoint(file: File) -> bool:
    with file.open(read_ahead=False) as stream:
        return _FIRST_MEMBER.match(stream.read(64)) is not None
