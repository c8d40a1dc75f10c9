"""How another process reads a slice of an array that this one has open."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from bimodal.sources.kinds import is_instance

_MAX_PICKLE_BYTES = 2**16  # a larger object carries its values, and every batch would copy it


def take(array: Any, index: tuple[slice, ...]) -> Any:
    """``array[index]``, as one slice where that says as much: some arrays take nothing else."""
    pairs = zip(index[1:], array.shape[1:], strict=False)
    whole_rows = all(span == slice(0, length) for span, length in pairs)
    return array[index[0] if index and whole_rows else index]


def reopener(array: Any) -> Callable[[Any], Any] | None:
    """A picklable function from slices to values, or None if the values must be sent."""
    if is_instance(array, "h5py", "Dataset"):
        return _hdf5_reopener(array)
    if is_instance(array, "netCDF4", "Variable"):
        return _netcdf_reopener(array)
    from distributed.protocol import pickle

    try:
        is_small = len(pickle.dumps(array)) <= _MAX_PICKLE_BYTES
    except Exception:  # each library refuses with an error of its own
        return None
    return functools.partial(take, array) if is_small else None


def _hdf5_reopener(dataset: Any) -> Callable[[Any], Any] | None:
    file = dataset.file
    path = os.path.abspath(file.filename)
    if file.driver != "sec2" or dataset.name is None or not os.path.exists(path):
        return None
    if not os.path.samestat(os.stat(path), os.fstat(file.id.get_vfd_handle())):
        return None  # the file was replaced, or the working folder has changed
    if file.mode != "r":
        if file.id.get_create_plist().get_version()[0] >= 3:
            return None  # this format keeps readers out while a writer has the file
        file.flush()
    return functools.partial(_read_hdf5, path, dataset.name)


def _netcdf_reopener(variable: Any) -> Callable[[Any], Any] | None:
    group = variable.group()
    if not os.path.exists(path := os.path.abspath(group.filepath())):
        return None
    group.sync()
    name = f"{group.path.rstrip('/')}/{variable.name}"
    return functools.partial(_read_netcdf, path, name, variable.mask, variable.scale)


def _read_hdf5(path: str, name: str, index: Any) -> Any:
    import h5py  # type: ignore[import-untyped]

    with _explained(path), h5py.File(path, "r", locking=False) as file:
        return file[name][index]


def _read_netcdf(path: str, name: str, mask: bool, scale: bool, index: Any) -> Any:
    import netCDF4

    with _explained(path), netCDF4.Dataset(path) as file:
        variable = file[name]
        variable.set_auto_mask(mask)
        variable.set_auto_scale(scale)
        return variable[index]


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(
            f"A worker cannot read {path}: {error}. Workers must see the file, and it should be "
            "open for reading only. Or pass client=False to read it in this process."
        ) from error
