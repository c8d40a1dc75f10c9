"""Opening a local NetCDF file as it is now, in whichever process reads it.

While any handle on a file is open, HDF5 answers a new open from the metadata that it has cached,
even if the file was rewritten. xarray keeps handles open, so those must be closed first.
"""

from __future__ import annotations

import os
from typing import Any

import netCDF4
from xarray.backends import CachingFileManager, NetCDF4DataStore

from bimodal._compat import netcdf_lock, open_files
from bimodal.sources.files.file import File

_last_opened: dict[str, Any] = {}  # each path's version


def open_store(file: File, group: str | None) -> Any:
    manager = CachingFileManager(_open, file, mode="r", lock=netcdf_lock())
    store: Any = NetCDF4DataStore
    return store(manager, group=group, mode="r", lock=netcdf_lock())


def _open(file: File, mode: Any) -> Any:
    """Runs under xarray's lock. The owner of a closed handle opens it again when it needs it."""
    file.check_unchanged()
    path = os.path.realpath(file.path)
    if _last_opened.get(path) != file.version:
        for key in list(open_files()):
            handle: Any = open_files().get(key)
            is_open = isinstance(handle, netCDF4.Dataset) and handle.isopen()
            if is_open and os.path.realpath(handle.filepath()) == path:
                open_files().pop(key).close()
        _last_opened[path] = file.version
    return netCDF4.Dataset(file.path, mode)
