"""Zarr arrays and groups."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
import zarr

from bimodal.sources.arrays.packing import ATTRIBUTES
from bimodal.sources.conversion import check_matrix, working_dtype
from bimodal.sources.features import Features, listed
from bimodal.sources.files.file import File
from bimodal.sources.graphs.chunking import block_shape, fresh_name
from bimodal.sources.graphs.dask_array import DaskReader
from bimodal.sources.graphs.guards import guarded
from bimodal.sources.reader import Options, Reader


def open_store(fs: Any, path: str, options: Options) -> Reader:
    store = path if File(fs, path, None).is_local else fs.get_mapper(path)
    return open_zarr(zarr.open(store, mode="r"), options)


def open_zarr(node: Any, options: Options) -> Reader:
    if isinstance(node, zarr.Group):
        return _open_group(node, options)
    working_dtype(node.dtype)
    dims = _dimension_names(node)
    if dims and (node.ndim != 2 or options.get("feature_dim") is not None):
        from bimodal.sources.arrays.xarray import open_xarray

        return open_xarray(_as_xarray(node, dims, node.chunks), options)
    options.allow("a Zarr array")
    check_matrix(node.shape)
    n_rows, n_features = node.shape
    n_across = -(-n_features // node.chunks[1])
    block = block_shape([n_rows], node.chunks[:1], n_features * node.dtype.itemsize, n_across)
    if dims or ATTRIBUTES & node.attrs.keys():
        from bimodal.sources.arrays.decoding import decode, marking

        stored = _as_xarray(node, dims or ["row", "feature"], (*block, -1)).variable
        marked = marking(options, [stored])
        array = decode(stored, marked).data
        features = Features(n_features, options=marked)
    else:
        array, features = _as_dask(node, (*block, -1)), Features(n_features)
    return guarded(DaskReader([array], features), node)


def open_weights(array: Any) -> Any:
    """A Zarr array of weights as a Dask array of their real values."""
    from bimodal.sources.arrays.decoding import decode_weights

    dims = [f"dim_{axis}" for axis in range(array.ndim)]
    return decode_weights(_as_xarray(array, dims, array.chunks).variable, None).data


def _open_group(group: Any, options: Options) -> Reader:
    arrays = dict(group.arrays())
    if arrays and all(_dimension_names(array) or array.ndim == 0 for array in arrays.values()):
        import xarray as xr

        from bimodal.sources.arrays.decoding import with_stored_values
        from bimodal.sources.arrays.xarray import open_xarray

        dataset = xr.open_zarr(
            group.store,
            group=group.path or None,
            chunks=None,
            consolidated=group.metadata.consolidated_metadata is not None,
            decode_cf=False,
        )
        return open_xarray(with_stored_values(dataset), options)
    raise ValueError(
        f"X is a Zarr group that holds {listed(sorted(group.keys())) or 'nothing'}. "
        "Pass one array, by adding its name to the path."
    )


def _dimension_names(array: Any) -> Sequence[str] | None:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return names if names and all(names) else None


def _as_dask(array: Any, chunks: Sequence[int]) -> Any:
    meta = np.empty((0,) * array.ndim, array.dtype)
    return da.from_array(array, tuple(chunks), name=fresh_name(), inline_array=True, meta=meta)


def _as_xarray(array: Any, dims: Sequence[str], chunks: Sequence[int]) -> Any:
    """One array of a store that xarray wrote, which xarray itself opens only with its group."""
    import xarray as xr
    from xarray.backends.zarr import FillValueCoder

    attrs = {name: value for name, value in array.attrs.items() if name in ATTRIBUTES}
    encoding = {"dtype": array.dtype}
    if "_ARRAY_DIMENSIONS" in array.attrs and array.fill_value is not None:
        if "_FillValue" not in attrs:
            attrs["_FillValue"] = array.fill_value
            encoding["compressors"] = array.compressors  # as xarray describes format 2
    elif isinstance(attrs.get("_FillValue"), str):
        attrs["_FillValue"] = FillValueCoder.decode(attrs["_FillValue"], array.dtype)
    stored = xr.DataArray(_as_dask(array, chunks), dims=dims, attrs=attrs)
    stored.encoding = encoding
    return stored
