"""The form of model files and checkpoints: a ZIP archive of one JSON document and `.npy` arrays."""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


class _NewerFormat(Exception):
    pass


def write_archive(
    file: IO[bytes], kind: str, version: int, header: Mapping[str, Any], arrays: Arrays
) -> None:
    document = json.dumps({"format": f"bimodal-{kind}", "version": version, **header})
    with zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so the same contents always give the same bytes.
        archive.writestr(zipfile.ZipInfo(f"{kind}.json"), document, zipfile.ZIP_DEFLATED, 1)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_archive(file: IO[bytes], kind: str, version: int) -> tuple[dict[str, Any], Arrays]:
    """The document and the arrays. Call it inside `explaining_damage`."""
    with zipfile.ZipFile(file) as archive:
        header = json.loads(archive.read(f"{kind}.json"))
        if header["format"] != f"bimodal-{kind}":
            raise ValueError(f"its format is {header['format']!r}")
        if header["version"] not in range(1, version + 1):
            raise _NewerFormat(f"{header['version']}, but this bimodal reads version {version}")
        # `read` compares each member with its checksum before NumPy parses it.
        return header, {
            name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
            for name in archive.namelist()
            if name.endswith(".npy")
        }


def is_archive(file: IO[bytes], kind: str) -> bool:
    """Whether this is such a file, of any version."""
    try:
        with zipfile.ZipFile(file) as archive:
            return bool(json.loads(archive.read(f"{kind}.json"))["format"] == f"bimodal-{kind}")
    except Exception:  # as in `explaining_damage`
        return False


@contextmanager
def explaining_damage(path: object, expected: str, fix: str) -> Iterator[None]:
    try:
        yield
    except _NewerFormat as error:
        raise ValueError(f"{path} has format version {error}. Upgrade bimodal.") from None
    except MemoryError:
        raise
    except Exception as error:  # damage shows as almost any error, depending on where it is
        raise ValueError(f"{path} is damaged, or is not {expected} ({error}). {fix}") from error
