"""Whether an xarray variable still holds the values that its attributes were written for.

xarray keeps `attrs` through arithmetic and drops `encoding`, so a variable whose encoding names
its stored type is as it was read. Arithmetic in place, as in ``X -= 273``, keeps both, and shows
only in the values or in their Dask graph.
"""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from bimodal.sources.arrays import packing
from bimodal.threads import dask_get

_OPERATORS = {"add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "neg", "abs"}
_N_PROBES = 64


def is_held(variable: Any) -> bool:
    """Whether its values are in memory. Touching `.data` would load them."""
    return variable.chunks is None and bool(variable._in_memory)


def stored_dtype(variable: Any) -> np.dtype[Any]:
    """Integers are as they were stored. Floats may have been unpacked or masked."""
    own: np.dtype[Any] = variable.dtype
    stored = np.dtype(variable.encoding.get("dtype", own))
    return stored if own.kind == "f" or stored.itemsize == own.itemsize else own


def is_as_stored(variable: Any) -> bool:
    encoding = variable.encoding
    if (stored_as := encoding.get("dtype", encoding.get("rasterio_dtype"))) is None:
        return False
    if variable.chunks is not None:
        return not any(map(_is_arithmetic, _steps(variable)))
    awaits_unpacking = packing.scale_and_offset(variable.attrs) != (1, 0)
    was_integer = np.dtype(stored_as).kind in "iu" and variable.dtype.kind == "f"
    return not (awaits_unpacking and was_integer and is_held(variable)) or not bool(
        (variable.data % 1 > 0).any()
    )


def _steps(variable: Any) -> set[str]:
    graph = variable.data.__dask_graph__()
    keys = getattr(graph, "layers", graph)
    return {str(key[0] if isinstance(key, tuple) else key).partition("-")[0] for key in keys}


def _is_arithmetic(step: str) -> bool:
    function = vars(np).get(step)
    is_real = isinstance(function, np.ufunc) and not {"d->d", "dd->d"}.isdisjoint(function.types)
    return is_real or step in _OPERATORS


def may_be_computed(variable: Any, coords: Mapping[Any, Any]) -> bool:
    """For a variable that is not as stored. Integers count only if they once came from a file."""
    if variable.dtype.kind == "f" or variable.encoding.keys() & {"dtype", "rasterio_dtype"}:
        return True
    return not variable.encoding and any(
        coord.encoding.keys() & {"source", "chunks"} or "crs_wkt" in coord.attrs
        for coord in coords.values()
    )


def limits_apply(variable: Any, name: Any, low: Any, high: Any) -> bool:
    """Whether the values outside the valid range are the file's own.

    If a variable in memory has any, this reads its file once more to look for them.
    """
    if (low is None and high is None) or not is_held(variable):
        return True
    values = variable.data
    if (meant := packing.value_dtype(values.dtype, variable.attrs)) != values.dtype:
        values = values.astype(meant)
    low, high = -np.inf if low is None else low, np.inf if high is None else high
    if not (outside := values[(values < low) | (values > high)]).size:
        return True
    probes = np.unique(outside[:: math.ceil(outside.size / _N_PROBES)])
    n_found = _count_in_file(probes.astype(variable.dtype), variable, name)
    if n_found not in (0, len(probes)):
        raise ValueError(
            f"{'X' if name is None else repr(name)} has values outside its valid range, such as "
            f"{probes[0]:g}, but may have been changed since it was loaded. Mask them with "
            "`where` if they are missing, or pass nodata=False if they are real."
        )
    return bool(n_found)


def _count_in_file(probes: Any, variable: Any, name: Any) -> int | None:
    """None if the file that holds all of the variable is not known."""
    from dask.array.routines import isin, unique

    from bimodal.sources.graphs.expressions import as_graph_array

    if not os.path.isfile(source := variable.encoding.get("source", "")):
        return None
    is_unpacked = bool(variable.encoding.keys() & {"_FillValue", "_Unsigned", *packing.PACKING})
    with xr.open_dataset(source, mask_and_scale=is_unpacked, decode_times=False) as file:
        limited = [key for key in file if file.variables[key].attrs.keys() & {*packing.LIMITS}]
        names = [name] if name in file.variables else limited
        if len(names) != 1:
            return None
        stored = as_graph_array(file.variables[names[0]].chunk("auto").data)
        found = unique(stored[isin(stored, probes)]).compute(scheduler=dask_get)
    return len(found) if len(found) or variable.size <= stored.size else None
