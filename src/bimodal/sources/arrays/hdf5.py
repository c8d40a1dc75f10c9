"""Missing markers and packing in HDF5 attributes, which h5py and h5netcdf leave unapplied."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from bimodal.sources.arrays.packing import ATTRIBUTES
from bimodal.sources.kinds import is_instance


def block_decoder(
    array: Any, nodata: Any = None, is_weights: bool = False
) -> Callable[[Any], Any] | None:
    """A picklable function from stored blocks to real values, if the attributes call for one."""
    if not (is_instance(array, "h5py", "Dataset") or is_instance(array, "h5netcdf", "Variable")):
        return None
    found = {name: array.attrs[name] for name in ATTRIBUTES if name in array.attrs}
    attrs = {name: v.decode() if isinstance(v, bytes) else v for name, v in found.items()}
    return functools.partial(_decode, attrs, nodata, is_weights) if attrs else None


def _decode(attrs: dict[str, Any], nodata: Any, is_weights: bool, block: Any) -> Any:
    import dask.array as da
    import xarray as xr

    from bimodal.sources.arrays.decoding import decode, decode_weights

    # Only a lazy variable is believed to be as it was stored, and not changed in memory.
    dims = [f"dim_{axis}" for axis in range(block.ndim)]
    stored = xr.Variable(dims, da.from_array(block, -1, name=False), attrs, {"dtype": block.dtype})
    real = decode_weights(stored, None) if is_weights else decode(stored, nodata)
    return real.data.compute(scheduler="synchronous")
