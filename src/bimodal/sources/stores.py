"""Zarr arrays and groups."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
import zarr

from bimodal.sources.blocks import block_shape, fresh_name
from bimodal.sources.features import Features, listed
from bimodal.sources.files import File
from bimodal.sources.lazy import DaskReader
from bimodal.sources.reader import Options, Reader
from bimodal.sources.rows import ENCODING, check_matrix, working_dtype


def open_store(fs: Any, path: str, options: Options) -> Reader:
    store = path if File(fs, path, None).is_local else fs.get_mapper(path)
    return open_zarr(zarr.open(store, mode="r"), options)


def open_zarr(node: Any, options: Options) -> Reader:
    if isinstance(node, zarr.Group):
        return _open_group(node, options)
    working_dtype(node.dtype)
    dims = _dimension_names(node)
    if dims and (node.ndim != 2 or options.get("feature_dim") is not None):
        from bimodal.sources.labelled import open_xarray

        return open_xarray(_decoded(node, dims, node.chunks), options)
    options.allow("a Zarr array")
    check_matrix(node.shape)
    n_rows, n_features = node.shape
    n_across = -(-n_features // node.chunks[1])
    block = block_shape([n_rows], node.chunks[:1], n_features * node.dtype.itemsize, n_across)
    if dims or ENCODING & node.attrs.keys():
        array = _decoded(node, dims or ["row", "feature"], (*block, -1)).data
    else:
        array = _as_dask(node, (*block, -1))
    return DaskReader([array], Features(n_features))


def _open_group(group: Any, options: Options) -> Reader:
    arrays = dict(group.arrays())
    if arrays and all(_dimension_names(array) or array.ndim == 0 for array in arrays.values()):
        import xarray as xr

        from bimodal.sources.labelled import open_xarray

        dataset = xr.open_zarr(
            group.store,
            group=group.path or None,
            chunks=None,
            consolidated=group.metadata.consolidated_metadata is not None,
            decode_coords="all",
        )
        return open_xarray(dataset, options)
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


def _decoded(array: Any, dims: Sequence[str], chunks: Sequence[int]) -> Any:
    """One array of a store that xarray wrote, which xarray itself opens only with its group."""
    import xarray as xr
    from xarray.backends.zarr import FillValueCoder

    from bimodal.sources.labelled import decode

    attrs = {name: value for name, value in array.attrs.items() if name in ENCODING}
    if "_ARRAY_DIMENSIONS" in array.attrs and array.fill_value is not None:
        attrs["_FillValue"] = array.fill_value
    elif isinstance(attrs.get("_FillValue"), str):
        attrs["_FillValue"] = FillValueCoder.decode(attrs["_FillValue"], array.dtype)
    return xr.DataArray(decode(xr.Variable(dims, _as_dask(array, chunks), attrs)))
