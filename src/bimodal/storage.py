"""The model file: a ZIP archive of one JSON document and a few `.npy` arrays."""

from __future__ import annotations

import dataclasses
import io
import json
import os
import secrets
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import fsspec
import numpy as np
from fsspec.implementations.local import LocalFileSystem

from bimodal import events
from bimodal.search.space import Space
from bimodal.sources import Features

FORMAT, VERSION = "bimodal-model", 1
_HEADER = "model.json"
_SCALARS = {"inertia": float, "n_skipped": int, "exact": bool, "random_state": int}
# Each array's type, and its shape in terms of k clusters and d features.
_ARRAYS = {
    "centers": ("f8", "kd"),
    "counts": ("i8", "k"),
    "weights": ("f8", "k"),
    "inertias": ("f8", "k"),
    "positions": ("f8", "kd"),
    "shift": ("f8", "d"),
    "scale": ("f8", "d"),
}


class _NewerFormat(ValueError):
    pass


def write_model(
    fields: Mapping[str, Any], path: str | os.PathLike[str], options: Mapping[str, Any] | None
) -> None:
    """Write a model's fields, so that `path` holds either its old contents or all of the new."""
    content = _encode(fields)
    filesystem, location = fsspec.url_to_fs(os.fspath(path), **options or {})
    if isinstance(filesystem, LocalFileSystem):
        _replace(Path(location).resolve(), content)
    else:
        filesystem.pipe_file(location, content)  # object stores show an upload once it is whole


def read_model(path: str | os.PathLike[str], options: Mapping[str, Any] | None) -> dict[str, Any]:
    """The fields of the model at `path`."""
    filesystem, location = fsspec.url_to_fs(os.fspath(path), **options or {})
    with filesystem.open(location, "rb") as file:
        try:
            return _decode(file)
        except _NewerFormat as error:
            raise ValueError(
                f"{path} has format version {error}, but this bimodal reads version {VERSION}. "
                "Upgrade bimodal."
            ) from None
        except Exception as error:  # damage shows as almost any error, depending on where it is
            raise ValueError(
                f"{path} is damaged, or is not a bimodal model ({error}). "
                "Give a file that Model.save or `bimodal fit` wrote."
            ) from error


def _encode(fields: Mapping[str, Any]) -> bytes:
    space = fields["space"]
    header = {
        "format": FORMAT,
        "version": VERSION,
        **{name: kind(fields[name]) for name, kind in _SCALARS.items()},
        "cosine": bool(space.spherical),
        "scaled": space.shift is not None,
        "unit": float(space.unit),
        "features": fields["features"].to_json(),
        "history": [
            {"event": type(event).__name__, **dataclasses.asdict(event)}
            for event in fields["history"]
        ],
    }
    arrays = {**fields, "shift": space.shift, "scale": space.scale}
    if space.shift is None:
        arrays["positions"] = None  # they are the centres
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        # A bare ZipInfo has a fixed date, so one model always gives the same bytes.
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header), zipfile.ZIP_DEFLATED)
        for name, (dtype, _) in _ARRAYS.items():
            if arrays[name] is not None:
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    np.save(member, np.ascontiguousarray(arrays[name], f"<{dtype}"))
    return buffer.getvalue()


def _decode(file: IO[bytes]) -> dict[str, Any]:
    with zipfile.ZipFile(file) as archive:
        header = json.loads(archive.read(_HEADER))
        if header["format"] != FORMAT:
            raise ValueError(f"its format is {header['format']!r}")
        if header["version"] != VERSION:
            raise _NewerFormat(header["version"])
        features = Features.from_json(header["features"])
        names = list(_ARRAYS) if header["scaled"] else list(_ARRAYS)[:4]
        # `read` compares each member with its checksum before NumPy parses it.
        arrays = {
            name: np.load(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)
            for name in names
        }
    # Kernels do not check bounds, so shapes that disagree must never reach them.
    lengths = {"k": max(len(arrays["centers"]), 1), "d": max(features.count, 1)}
    for name, array in arrays.items():
        dtype, axes = _ARRAYS[name]
        if array.shape != (shape := tuple(lengths[axis] for axis in axes)):
            raise ValueError(f"{name} has shape {array.shape}, not {shape}")
        if "d" in axes and not np.isfinite(array).all():
            raise ValueError(f"{name} is not finite")
        arrays[name] = array.astype(dtype, order="C", casting="equiv", copy=False)
    shift, scale = arrays.pop("shift", None), arrays.pop("scale", None)
    return {
        "positions": arrays["centers"],
        **arrays,
        **{name: kind(header[name]) for name, kind in _SCALARS.items()},
        "space": Space(shift, scale, bool(header["cosine"]), float(header["unit"])),
        "features": features,
        "history": tuple(_decode_event(**saved) for saved in header["history"]),
    }


def _decode_event(event: str, **values: Any) -> events.Event:
    kinds = {kind.__name__: kind for kind in events.Event.__subclasses__()}
    return kinds[event](**{name: _tuples(value) for name, value in values.items()})


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _replace(path: Path, content: bytes) -> None:
    partial = path.with_name(f".bimodal-{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            if path.exists():
                partial.chmod(path.stat().st_mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None  # the name that was given
    finally:
        partial.unlink(missing_ok=True)
