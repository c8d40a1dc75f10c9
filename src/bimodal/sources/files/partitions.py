"""Columns that are held only in folder names, as in ``year=2024/``."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from bimodal.sources.features import listed
from bimodal.sources.files.file import File
from bimodal.sources.reader import Options

_FOLDER = re.compile(r"/([^/=]+)=([^/]*)(?=/)")
_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # that int64 holds, with no leading zero to lose

Partition = dict[str, Any]  # one file's Arrow scalar for each column


def kept_partitions(
    files: Sequence[File], stored: Sequence[Any], options: Options
) -> list[Partition]:
    """Each file's values of the columns that `keep` names and that are not `stored` in the files.

    Warns of any other such column that the caller may take for a feature.
    """
    folders = [{unquote(key): text for key, text in _FOLDER.findall(file.path)} for file in files]
    keys = {key for found in folders for key in found}.difference(stored)
    kept = [name for name in options.names("keep") or () if name in keys]
    varying = [
        key
        for key in sorted(keys.difference(kept))
        if len({found[key] for found in folders if key in found}) > 1
    ]
    if varying and options.get("columns") is None:
        warnings.warn(
            f"The partition column {listed(varying)}, held in folder names, is not a feature. "
            "Choose the features with columns to confirm this.",
            stacklevel=2,
        )
    for file, found in zip(files, folders, strict=True):
        if missing := [name for name in kept if name not in found]:
            raise ValueError(f"keep names {listed(missing)}, which the path of {file.name} lacks.")
    columns = {name: _parsed([found[name] for found in folders]) for name in kept}
    return [{name: values[i] for name, values in columns.items()} for i in range(len(files))]


def _parsed(texts: Sequence[str]) -> Any:
    values = [None if text == _NULL else unquote(text) for text in texts]
    are_integers = all(value is None or _INTEGER.fullmatch(value) for value in values)
    return pa.array(values, pa.string()).cast(pa.int64() if are_integers else pa.string())


def kept_columns(names: Sequence[Any], table: Any, partition: Partition, n_rows: int) -> list[Any]:
    """These columns for some rows of a file, from its `partition` or else from their `table`."""
    return [
        pa.repeat(partition[name], n_rows) if name in partition else table.column(str(name))
        for name in names
    ]
