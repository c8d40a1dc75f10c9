"""Applying the attributes that say how an xarray variable is stored, lazily."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing  # as xarray's guide to writing a backend does

from bimodal.sources.arrays import packing, staleness
from bimodal.sources.arrays.packing import Decoder
from bimodal.sources.graphs.guards import find_origins
from bimodal.sources.kinds import is_instance
from bimodal.sources.reader import Options
from bimodal.threads import dask_get

_SETTLE = "Pass nodata=0 if zeros are missing values, or nodata=False if they are real."
_STALE_ZERO = "holds zeros, and its attributes mark 0 as missing, but arithmetic keeps attributes"
_DEFAULT_ZERO = "holds zeros, and its fill value is 0, which is also Zarr's default"


def with_stored_values(raw: Any) -> Any:
    """A dataset opened with ``decode_cf=False``, decoded but for the numbers that may be rows."""
    dataset = xr.decode_cf(raw, decode_coords="all")
    dataset.encoding = raw.encoding
    numeric = [name for name in dataset.data_vars if dataset.variables[name].dtype.kind in "iuf"]
    return dataset.assign({name: raw.variables[name] for name in numeric})


def with_shared_attributes(variable: Any, dataset: Any) -> Any:
    """``to_dataset("band")`` moves an array's attributes to the dataset."""
    shared = {key: value for key, value in dataset.attrs.items() if key in packing.ATTRIBUTES}
    if not shared or variable.attrs or dataset.encoding:
        return variable
    variable = variable.copy(deep=False)
    variable.attrs = shared
    return variable


def marking(options: Options, variables: Iterable[Any]) -> dict[str, Any]:
    """`nodata` as a model remembers it, with the markers of the fitted data that it overrode.

    Other data may have other markers, and those still hold.
    """
    if options.nodata is None:
        return options.remembered("nodata") | options.remembered("overridden")
    own = {float(n) for v in variables for n in packing.numbers_in(v.attrs, *packing.MARKERS)}
    return {"nodata": options.nodata, "overridden": sorted(filter(math.isfinite, own))}


def decode(variable: Any, marked: Mapping[str, Any], name: Any = None, coords: Any = None) -> Any:
    """The variable with real values, and NaN where they are missing; itself if it has them.

    `marked` comes from `marking`. `coords` are those of the object that holds the variable.
    """
    if variable.dtype.kind not in "biuf":
        return variable
    decoder = _decoder(variable, marked, name, coords or {})
    return variable if decoder is None else _applied(decoder, variable)


def decode_weights(variable: Any, name: Any) -> Any:
    """As `decode`, but a marker of 0 needs no settling: such a row has no weight either way."""
    if variable.dtype.kind not in "iuf" or (decoder := _decoder(variable, {}, name, {})) is None:
        return variable
    if decoder.offset == 0:
        markers = [marker for marker in decoder.markers if marker != 0]
        restored = 0 if np.isnan(decoder.doubtful) else None
        decoder = replace(decoder, markers=markers, refusal=None, restored=restored)
    return _applied(decoder, variable)


def _decoder(
    variable: Any, marked: Mapping[str, Any], name: Any, coords: Mapping[Any, Any]
) -> Decoder | None:
    attrs, described = variable.attrs, {**variable.encoding, **variable.attrs}
    nodata = marked.get("nodata")
    if nodata is None and "dtype" not in described and packing.ATTRIBUTES.isdisjoint(described):
        return None
    stored = staleness.stored_dtype(variable)
    is_stored = staleness.is_as_stored(variable)
    is_integer = variable.dtype.kind in "iu"
    meant = packing.value_dtype(stored, described)
    # Packing in the encoding was applied on opening, so stored numbers must follow it.
    applied = {key: described[key] for key in packing.PACKING if key in described.keys() - attrs}
    pending = {key: attrs[key] for key in packing.PACKING if key in attrs}
    pending = pending if is_stored or is_integer else {}

    def as_read(value: Any) -> Any:
        if variable.dtype.kind != "f" or value is None:
            return value
        return packing.unpacked([value], applied, variable.dtype)[0]

    markers = packing.numbers_in(attrs, *packing.MARKERS)
    what = "X" if name is None else f"The variable {name!r}"
    fields: dict[str, Any] = {}
    if nodata is not None:
        is_zero_sure = is_stored and not _has_default_fill(variable)
        overridden = [*marked.get("overridden", ()), *([] if is_zero_sure else [0])]
        markers = [marker for marker in markers if float(marker) not in overridden]
        markers += [] if nodata is False else [nodata]
    elif 0 in markers and not is_stored and staleness.may_be_computed(variable, coords):
        fields["refusal"] = f"{what} {_STALE_ZERO}. {_SETTLE}"
    if _has_default_fill(variable):
        was_masked = "_FillValue" in variable.encoding
        if nodata is None:
            fields["refusal"] = f"{what} {_DEFAULT_ZERO}. {_SETTLE}"
            fields["doubtful"] = np.nan if was_masked else 0
        elif was_masked and (nodata is False or nodata != 0):
            _refuse_lost_zeros(variable, stored, what)
            fields["restored"] = as_read(0)
    if nodata is not False and _is_netcdf(variable, stored) and "_FillValue" not in described:
        markers += packing.unwritten(stored)
    if nodata is not False and is_stored:
        ends = [as_read(end) for end in packing.limits(described, stored)]
        low, high = ends[::-1] if packing.scale_and_offset(applied)[0] < 0 else ends
        if staleness.limits_apply(variable, name, low, high):
            fields |= {"low": low, "high": high}
    if is_integer and meant.kind != variable.dtype.kind:
        fields["view"] = meant
    found = [as_read(packing.in_value_dtype(marker, stored, meant)) for marker in markers]
    found = [value for value in found if not np.isnan(value)]
    scale, offset = packing.scale_and_offset(pending)
    if not found and (scale, offset) == (1, 0) and all(v is None for v in fields.values()):
        return None
    # rioxarray unpacks to the narrowest float, which matters for chunks of a whole band.
    dtype = _unpacked_dtype(variable.dtype, {} if "rasterio_dtype" in described else pending)
    return Decoder(dtype, found, scale=scale, offset=offset, **fields)


def _is_netcdf(variable: Any, stored: np.dtype[Any]) -> bool:
    """SciPy's reader of NetCDF 3, which has no unsigned types, names no source."""
    keys = variable.encoding.keys()
    is_other = bool(keys & {"rasterio_dtype", "compressors"})
    return "dtype" in keys and not is_other and ("source" in keys or stored.kind != "u")


def _unpacked_dtype(dtype: np.dtype[Any], pending: Mapping[str, Any]) -> np.dtype[Any]:
    """The float type that xarray would give."""
    if packing.scale_and_offset(pending) == (1, 0):
        return np.promote_types(dtype, np.float32)
    empty = xr.Dataset({"values": ("cell", np.empty(0, dtype), dict(pending))})
    return np.promote_types(xr.decode_cf(empty)["values"].dtype, np.float32)


def _has_default_fill(variable: Any) -> bool:
    """Whether a Zarr 2 array's `fill_value` of 0 is all that marks zeros as missing."""
    described = {**variable.encoding, **variable.attrs}
    return (
        "compressors" in variable.encoding
        and "serializer" not in variable.encoding
        and 0 in packing.numbers_in(described, "_FillValue")
        and 0 not in packing.numbers_in(described, "missing_value", "nodata")
    )


def _refuse_lost_zeros(variable: Any, stored: np.dtype[Any], what: str) -> None:
    """The NaN that xarray made of zeros can be put back only if the store has none of its own."""
    import dask.array as da

    if stored.kind in "iu":
        return
    arrays = [found for found in find_origins(variable) if is_instance(found, "zarr", "Array")]
    if not arrays or any(
        np.isnan(da.from_array(array, array.chunks)).any().compute(scheduler=dask_get)
        for array in arrays
    ):
        raise ValueError(
            f"{what} was opened with its zeros masked, and nodata cannot tell them from other "
            "missing values. Open it with mask_and_scale=False, or pass its path."
        )


class _Decoded(BackendArray):
    """A variable that is decoded as it is sliced, so that a part of it costs only that part."""

    def __init__(self, variable: Any, decoder: Decoder) -> None:
        self.variable, self.decoder = variable, decoder
        self.shape, self.dtype = variable.shape, decoder.dtype

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> Any:
        return self.decoder(self.variable[key].values)


def _applied(decoder: Decoder, variable: Any) -> Any:
    if variable.chunks is None:
        data = indexing.LazilyIndexedArray(_Decoded(variable, decoder))
    else:
        from bimodal.sources.graphs.chunking import fresh_name

        lazy = variable.data
        meta = lazy._meta.astype(decoder.dtype)
        data = lazy.map_blocks(decoder, name=fresh_name("decode"), meta=meta)
    attrs = {key: value for key, value in variable.attrs.items() if key not in packing.ATTRIBUTES}
    kept = variable.encoding.keys() & {"preferred_chunks", "grid_mapping"}
    return xr.Variable(variable.dims, data, attrs, {key: variable.encoding[key] for key in kept})
