"""Arrays that read on being sliced: HDF5 data sets, NetCDF variables and their like."""

from __future__ import annotations

import functools
import math
import numbers
import os
import threading
import uuid
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from bimodal.sources.arrays import packing
from bimodal.sources.arrays.reopening import reopener, take
from bimodal.sources.conversion import BLOCK_BYTES, as_loaded
from bimodal.sources.kinds import is_instance
from bimodal.sources.nodata import as_stored

_IN_MEMORY = ("__array_interface__", "__cuda_array_interface__", "__dlpack__")
_LOCK = threading.RLock()  # the NetCDF and HDF5 libraries crash if two threads call them
_Index = tuple[slice, ...]
_Decode = Callable[[Any], Any]


def is_stored(values: Any) -> bool:
    """Whether this has a shape, a dtype and slices, but offers no memory to view."""
    return (
        hasattr(type(values), "__getitem__")
        and not any(hasattr(type(values), name) for name in _IN_MEMORY)
        and hasattr(values, "dtype")
        and isinstance(getattr(values, "shape", None), Sequence)
    )


def stored_attributes(values: Any) -> dict[str, Any] | None:
    """The markers, range and packing of an HDF5 or NetCDF array. None for any other."""
    if is_instance(values, "netCDF4", "Variable"):
        attrs = {name: values.getncattr(name) for name in values.ncattrs()}
    elif is_instance(values, "h5py", "Dataset") or is_instance(values, "h5netcdf", "Variable"):
        attrs = values.attrs
    else:
        return None
    found = {name: attrs[name] for name in packing.ATTRIBUTES if name in attrs}
    return {name: v.decode() if isinstance(v, bytes) else v for name, v in found.items()}


def find_decoder(
    values: Any, marked: Mapping[str, Any], is_weights: bool = False
) -> _Decode | None:
    """A picklable function from what the array's library reads to real values, if they differ."""
    if (attrs := stored_attributes(values)) is None or np.dtype(values.dtype).kind not in "biuf":
        return None
    if not is_instance(values, "netCDF4", "Variable"):
        is_netcdf = "DIMENSION_LIST" in values.attrs or not is_instance(values, "h5py", "Dataset")
        decoder = packing.make_decoder(attrs, values.dtype, marked, is_netcdf=is_netcdf)
        return (decoder.for_weights() if is_weights else decoder) or None
    # netCDF4 applies every attribute itself, apart from `nodata`.
    marker = marked.get("nodata", next(iter(packing.numbers_in(attrs, "nodata")), False))
    if marker is False:
        return None
    scale, offset = packing.scale_and_offset(attrs if values.scale else {})
    real = (np.array([as_stored(marker, values.dtype)]) * scale + offset).item()
    return None if is_weights and real == 0 else functools.partial(np.ma.masked_equal, value=real)


def open_array(values: Any, decode: _Decode | None = None) -> Any:
    """A `StoredArray` if the values are stored and large, else an array in memory.

    `decode` is applied to all that is read from a stored array.
    """
    if isinstance(values, StoredArray):
        return values
    if is_instance(values, "torch", "Tensor"):
        values = values.detach()
        narrow = values.is_floating_point() and values.element_size() < 4
        return as_loaded(values.float() if narrow else values)  # NumPy has no bfloat16
    if not is_stored(values) or hasattr(values, "__arrow_c_stream__"):
        return as_loaded(values)
    shape = tuple(map(int, values.shape))
    origin = _Origin(values, decode or as_loaded)
    if math.prod(shape) * 8 <= BLOCK_BYTES:
        return origin.read(tuple(slice(0, length) for length in shape))
    # Unpacking makes the values' dtype differ from the declared one.
    dtype = origin.read((slice(0, 1),)).dtype
    return StoredArray(origin, tuple(map(range, shape)), dtype)


class _Origin:
    """The caller's object, which other processes read through `remote`."""

    def __init__(self, array: Any, decode: _Decode) -> None:
        self.array, self.decode, self.token = array, decode, uuid.uuid4().hex
        _origins[os.getpid(), self.token] = self

    def read(self, index: _Index) -> Any:
        with _LOCK:
            values = as_loaded(take(self.array, index))
        return self.decode(values)

    @functools.cached_property
    def remote(self) -> Callable[[_Index], Any] | None:
        with _LOCK:
            return reopener(self.array)


_origins: weakref.WeakValueDictionary[tuple[int, str], _Origin] = weakref.WeakValueDictionary()


class _Remote:
    """An origin after it was pickled."""

    def __init__(self, token: str, remote: Callable[[_Index], Any], decode: _Decode) -> None:
        self.token, self.remote, self.decode = token, remote, decode

    def read(self, index: _Index) -> Any:
        # A worker in the caller's process may not open the same HDF5 file in another way.
        if (origin := _origins.get((os.getpid(), self.token))) is not None:
            return origin.read(index)
        with _LOCK:
            values = as_loaded(self.remote(index))
        return self.decode(values)


class StoredArray:
    """A slice of a stored array. Slicing narrows it, and `as_loaded` reads it."""

    def __init__(self, origin: Any, spans: tuple[range, ...], dtype: np.dtype[Any]) -> None:
        self.origin, self.spans, self.dtype = origin, spans, dtype
        self.shape, self.ndim = tuple(map(len, spans)), len(spans)
        self.nbytes = math.prod(self.shape) * dtype.itemsize

    @property
    def stored_chunks(self) -> Sequence[int] | None:
        """The shape of the chunks that are decoded whole, as h5py, PyTables or netCDF4 tell it."""
        array = self.origin.array
        chunks = getattr(array, "chunks", None) or getattr(array, "chunkshape", None)
        if is_instance(array, "netCDF4", "Variable"):
            chunks = array.chunking()
        if isinstance(chunks, tuple | list) and all(
            isinstance(n, numbers.Integral) for n in chunks
        ):
            return [int(length) for length in chunks]
        return None

    def __getitem__(self, index: _Index) -> StoredArray:
        spans = [span[cut] for span, cut in zip(self.spans, index, strict=False)]
        return StoredArray(self.origin, (*spans, *self.spans[len(index) :]), self.dtype)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        values = self.origin.read(tuple(slice(span.start, span.stop) for span in self.spans))
        if values.shape != self.shape:
            raise ValueError(
                f"A slice of shape {self.shape} was read with shape {values.shape}. "
                "Keep the array unchanged while it is in use."
            )
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        if self.origin.remote is None:
            return as_loaded, (as_loaded(self),)
        remote = _Remote(self.origin.token, self.origin.remote, self.origin.decode)
        return StoredArray, (remote, self.spans, self.dtype)
