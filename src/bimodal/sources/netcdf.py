"""NetCDF files."""

from __future__ import annotations

from collections.abc import Sequence

import xarray as xr

from bimodal.sources.files import File
from bimodal.sources.kinds import require
from bimodal.sources.labelled import open_xarray
from bimodal.sources.reader import Options, Reader


def open_netcdf(files: Sequence[File], options: Options) -> Reader:
    require("Reading NetCDF", "netcdf", "netCDF4" if files[0].is_local else "h5netcdf")
    handles = [file.path if file.is_local else file.open() for file in files]
    if len(handles) == 1:
        return open_xarray(xr.open_dataset(handles[0], decode_coords="all", cache=False), options)
    dataset = xr.open_mfdataset(
        handles, decode_coords="all", data_vars="minimal", compat="equals", join="exact"
    )
    return open_xarray(dataset, options)
