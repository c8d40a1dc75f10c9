"""From stored values to real ones by the CF conventions: missing markers, valid range, packing."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bimodal.sources.nodata import as_stored

MARKERS = ("_FillValue", "missing_value", "nodata")
PACKING = ("scale_factor", "add_offset")
LIMITS = ("valid_range", "valid_min", "valid_max")
ATTRIBUTES = frozenset({*MARKERS, *PACKING, *LIMITS, "_Unsigned"})
# What NetCDF leaves in cells that were never written. Bytes have none, since they need all values.
_UNWRITTEN = {
    **dict.fromkeys(["f4", "f8"], 9.969209968386869e36),
    **{f"i{size}": 1 - 2 ** (8 * size - 1) for size in (2, 4)},
    **{f"u{size}": 2 ** (8 * size) - 1 for size in (2, 4)},
    "i8": 2 - 2**63,
    "u8": 2**64 - 2,
}


@dataclass(frozen=True)
class Decoder:
    """Gives the real values of a block, with NaN for those that are missing."""

    dtype: np.dtype[Any]
    markers: Sequence[Any] = ()
    low: Any = None
    high: Any = None
    scale: Any = 1
    offset: Any = 0
    view: np.dtype[Any] | None = None  # for integers that are stored with the other signedness
    refusal: str | None = None  # the error if `doubtful` occurs
    doubtful: float = 0
    restored: Any = None  # the value that another library mistook for missing

    def __call__(self, block: Any) -> Any:
        if self.view is not None:
            block = block.astype(self.view)
        if self.refusal is not None:
            found = np.isnan(block) if np.isnan(self.doubtful) else block == self.doubtful
            if found.any():
                raise ValueError(self.refusal)
        values = self.unpack(block)
        if self.restored is not None:
            values = np.where(np.isnan(values), self.dtype.type(self.restored), values)
        tests = [block == marker for marker in self.markers]
        tests += [] if self.low is None else [block < self.low]
        tests += [] if self.high is None else [block > self.high]
        for is_missing in tests:
            if is_missing.any():
                values = values.copy() if values is block else values
                values[is_missing] = np.nan
        return values

    def unpack(self, block: Any) -> Any:
        """With the rounding of xarray's unpacking, so that the two can be compared."""
        is_packed = self.scale != 1 or self.offset != 0
        values = block.astype(self.dtype, copy=bool(is_packed))
        if is_packed:
            with np.errstate(over="ignore"):  # a marker may be as large as its type allows
                values *= self.scale
                values += self.offset
        return values


def numbers_in(attrs: Mapping[str, Any], *names: str) -> list[Any]:
    """The numbers that these attributes hold. GDAL writes some as text, such as "0, 100"."""
    found: list[Any] = []
    for name in names:
        for value in np.ravel(attrs.get(name, ())):
            with suppress(ValueError):  # such as "none"
                found += map(float, value.split(",")) if isinstance(value, str) else [value]
    return [value for value in found if isinstance(value, numbers.Real)]


def scale_and_offset(attrs: Mapping[str, Any]) -> tuple[Any, Any]:
    scale, offset = (numbers_in(attrs, name) for name in PACKING)
    return scale[0] if scale else 1, offset[0] if offset else 0


def value_dtype(stored: np.dtype[Any], attrs: Mapping[str, Any]) -> np.dtype[Any]:
    """NetCDF 3 has no unsigned types, so `_Unsigned` says how its integers are meant."""
    kind = {"true": "u", "false": "i"}.get(str(attrs.get("_Unsigned")).lower())
    return np.dtype(f"{kind}{stored.itemsize}") if kind and stored.kind in "iu" else stored


def unwritten(stored: np.dtype[Any]) -> list[Any]:
    return [_UNWRITTEN[code]] if (code := stored.str[1:]) in _UNWRITTEN else []


def in_value_dtype(number: Any, stored: np.dtype[Any], meant: np.dtype[Any]) -> Any:
    """A number that is given in either signedness, as the values are compared with it."""
    cast = as_stored(number, stored)
    return as_stored(number, meant) if np.isnan(cast) else cast.astype(meant)


def limits(attrs: Mapping[str, Any], stored: np.dtype[Any]) -> list[Any]:
    """The least and the greatest valid stored value, each None if there is none."""
    ends = numbers_in(attrs, "valid_range")
    if len(ends) != 2:
        ends = [next(iter(numbers_in(attrs, name)), None) for name in ("valid_min", "valid_max")]
    given = [end for end in ends if end is not None]
    scale, offset = scale_and_offset(attrs)
    meant = value_dtype(stored, attrs)
    if stored.kind in "iu" and (scale, offset) != (1, 0) and np.array(given).dtype.kind == "f":
        # Against the conventions, some reanalyses give the range in real units, and as floats.
        packed = [None if end is None else np.rint((end - offset) / scale) for end in ends]
        fits = not any(np.isnan(as_stored(end, meant)) for end in packed if end is not None)
        if fits or any(np.isnan(in_value_dtype(end, stored, meant)) for end in given):
            return packed[::-1] if scale < 0 else packed
    cast = [np.nan if end is None else in_value_dtype(end, stored, meant) for end in ends]
    return [end if np.isnan(value) else value for end, value in zip(ends, cast, strict=True)]


def unpacked(stored: Sequence[Any], attrs: Mapping[str, Any], dtype: Any) -> NDArray[Any]:
    """What stored numbers became when another library unpacked them to `dtype`."""
    scale, offset = scale_and_offset(attrs)
    with np.errstate(over="ignore"):
        values: NDArray[Any] = Decoder(dtype, scale=scale, offset=offset).unpack(np.array(stored))
    return values


def netcdf_marker(variable: Any, nodata: Any) -> Any:
    """`nodata`, or else the attribute of that name, in the values that a netCDF4 variable gives.

    netCDF4 applies all the other attributes itself.
    """
    attrs = {name: variable.getncattr(name) for name in variable.ncattrs() if name in ATTRIBUTES}
    marker = next(iter(numbers_in(attrs, "nodata")), None) if nodata is None else nodata
    if marker is None or marker is False or not variable.scale:
        return marker
    scale, offset = scale_and_offset(attrs)
    return (np.array([as_stored(marker, variable.dtype)]) * scale + offset).item()
