"""The checkpoint file: named values, each stored as JSON that refers to arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bimodal.device import on_gpu, to_gpu
from bimodal.storage import atomic, checkpoint_v1
from bimodal.storage.archive import Arrays, explaining_damage, read_archive, write_archive

_KIND, _VERSION = "checkpoint", 2

# For each stored name of a record: its named tuple, and the attribute for each stored field.
Records = Mapping[str, tuple[Any, Mapping[str, str]]]


class Entry(NamedTuple):
    """One value as it is stored."""

    json: Any
    arrays: Arrays


def write_checkpoint(path: Path, entries: Mapping[str, Entry]) -> None:
    header = {"entries": {name: entry.json for name, entry in entries.items()}}
    arrays = {name: array for entry in entries.values() for name, array in entry.arrays.items()}
    with atomic.new_file(path, private=True) as file:
        write_archive(file, _KIND, _VERSION, header, arrays)


def read_checkpoint(path: Path) -> dict[str, Entry]:
    fix = "Delete it to start again, or give another path."
    with path.open("rb") as file, explaining_damage(path, "a checkpoint of bimodal", fix):
        if file.read(len(checkpoint_v1.MAGIC)) == checkpoint_v1.MAGIC:
            values = checkpoint_v1.read(file)
            return {name: encode(name, value, {}) for name, value in values.items()}
        header, arrays = read_archive(file, _KIND, _VERSION)
        entries = {name: Entry(json, {}) for name, json in header["entries"].items()}
        for name, array in arrays.items():
            entries[name.rpartition("/")[0]].arrays[name] = array
        return entries


def take_apart(record: Any, records: Records) -> tuple[str, dict[str, Any]]:
    """A record's stored name, and its values under the stored names of their fields."""
    if isinstance(record, checkpoint_v1.Record):
        return record.name, record.fields
    for name, (kind, fields) in records.items():
        if type(record) is kind and len(fields) == len(kind.__match_args__):
            return name, {field: getattr(record, own) for field, own in fields.items()}
    raise TypeError(f"The table of stored records lacks {type(record)}, or one of its fields.")


def encode(name: str, value: Any, records: Records) -> Entry:
    """The entry shares the value's arrays, which must not be changed afterwards."""
    arrays: Arrays = {}
    members: dict[int, str] = {}  # so that an array which occurs twice is stored once

    def store(array: Any) -> dict[str, Any]:
        member = members.setdefault(id(array), f"{name}/{len(members)}")
        arrays[member] = array.get() if on_gpu(array) else array
        return {"array": member, "gpu": on_gpu(array) or type(array) is checkpoint_v1.FromGpu}

    return Entry(_to_json(value, store, records), arrays)


def _to_json(value: Any, store: Callable[[Any], Any], records: Records) -> Any:
    convert = partial(_to_json, store=store, records=records)
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) is list:
        return list(map(convert, value))
    if type(value) is tuple:
        return {"tuple": list(map(convert, value))}
    if type(value) is dict:
        return {"dict": [[convert(key), convert(item)] for key, item in value.items()]}
    if isinstance(value, np.generic):
        return {"scalar": value.item(), "dtype": value.dtype.str}
    if isinstance(value, np.ndarray) or on_gpu(value):
        return store(value)
    name, fields = take_apart(value, records)
    return {"record": name, "fields": {field: convert(item) for field, item in fields.items()}}


def decode(json: Any, arrays: Arrays, records: Records) -> Any:
    """The value of an entry."""
    match json:
        case list():
            return [decode(item, arrays, records) for item in json]
        case {"tuple": items}:
            return tuple(decode(items, arrays, records))
        case {"dict": pairs}:
            return dict(decode(pairs, arrays, records))
        case {"scalar": value, "dtype": dtype}:
            return np.dtype(dtype).type(value)
        case {"array": member, "gpu": gpu}:
            return to_gpu(arrays[member]) if gpu else arrays[member]
        case {"record": name, "fields": values}:
            kind, fields = records[name]
            # A field that the file lacks takes its default, and one since dropped is ignored.
            found = {own: values[field] for field, own in fields.items() if field in values}
            return kind(**{own: decode(value, arrays, records) for own, value in found.items()})
    return json
