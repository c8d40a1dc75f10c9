"""Results as a Zarr array, or as a store that xarray opens."""

from __future__ import annotations

import functools
import math
import warnings
from typing import Any

import dask
import numpy as np
import zarr
from dask.array import array_expr_enabled
from dask.array.core import concatenate, from_delayed
from dask.array.core import store as store_array

from bimodal.outputs.arrays import as_array, row_blocks
from bimodal.outputs.draft import Draft, not_shared
from bimodal.outputs.zarr_stores import choose_chunk_keys, move_store, open_store
from bimodal.sources.files.marks import MARK
from bimodal.sources.graphs.chunking import block_shape
from bimodal.sources.graphs.grid import is_known
from bimodal.sources.kinds import is_instance

_MAX_CHUNK_BYTES = 64 * 2**20  # above this, the result's own chunks are too large to read back


def write(labels: Any, draft: Draft) -> None:
    fs, compute = draft.fs, draft.compute
    store, chunk_keys = open_store(fs, draft.path), choose_chunk_keys(fs, draft.target)
    is_labelled = is_instance(labels, "xarray", "DataArray")
    array = as_array(labels.data if is_labelled else labels)
    if not is_known(array.chunks):
        array = _counted(array, draft)
    # Equal chunks, so that one task alone writes each.
    largest = [max(lengths) for lengths in array.chunks]
    if math.prod(largest) * array.itemsize > _MAX_CHUNK_BYTES:
        chunks = tuple(block_shape(array.shape, None, array.itemsize))
    else:
        chunks = tuple(block_shape(array.shape, largest, array.itemsize))
    array = array.rechunk(chunks)
    fill = {"i": -1, "f": math.nan}.get(array.dtype.kind, 0)
    encoding: Any = {"fill_value": fill, "chunk_key_encoding": chunk_keys}
    if is_labelled:
        name = "label" if labels.name is None else str(labels.name)
        dataset = _as_dataset(labels.copy(deep=False, data=array), name)
        _write_coordinates(dataset, name, store, encoding)
    else:
        name = ""
        options = {"shape": array.shape, "dtype": array.dtype, "attributes": {MARK: []}}
        zarr.create_array(store, chunks=chunks, **options, **encoding)
    with zarr.config.set({"array.write_empty_chunks": True}):  # so that they can be counted
        target = zarr.open_array(store, path=name, mode="r+")
    sink: Any = target
    compute(store_array(array, sink, lock=False, compute=False))
    fs.invalidate_cache()
    if array.size and target.nchunks_initialized != target.nchunks:
        raise not_shared()
    draft.publish(move_store)


def _as_dataset(labels: Any, name: str) -> Any:
    if name in labels.coords:
        raise ValueError(f"A coordinate is named {name!r} too. Rename it, or rename the labels.")
    # Zarr holds the levels of a stacked dimension as plain coordinates.
    stacked = [
        dim for dim in labels.dims if dim in labels.xindexes and labels.xindexes.is_multi(dim)
    ]
    labels = labels.reset_index(stacked)
    dataset = labels.to_dataset(name=name).drop_encoding()
    dataset.attrs = {MARK: sorted(map(str, dataset.variables))}
    # With `_FillValue`, xarray would read the labels back as floats. `fill_value` says the same.
    attrs = {key: value for key, value in labels.attrs.items() if key != "_FillValue"}
    if crs := labels.encoding.get("grid_mapping"):
        attrs["grid_mapping"] = crs
    dataset[name].attrs = attrs
    sizes = dict(zip(labels.dims, labels.data.chunksize, strict=True))
    for key, coord in labels.coords.items():
        if coord.chunks:
            dataset[key] = dataset[key].variable.chunk({dim: sizes[dim] for dim in coord.dims})
    return dataset


def _write_coordinates(dataset: Any, name: str, store: Any, encoding: Any) -> None:
    """Write a whole store but for the values of the variable `name`."""
    keys = {key: {"chunk_key_encoding": encoding["chunk_key_encoding"]} for key in dataset.coords}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        options = {"zarr_format": 3, "write_empty_chunks": True}
        dataset.drop_vars(name).to_zarr(store, encoding=keys, **options)
        if array_expr_enabled():  # xarray cannot store lazily, but Zarr skips chunks of the fill
            labels = dataset[name].variable
            blank = np.broadcast_to(labels.dtype.type(encoding["fill_value"]), labels.shape)
            encoding = {**encoding, "chunks": labels.data.chunksize}
            dataset = dataset.assign({name: labels.copy(data=blank)})
            options["write_empty_chunks"] = False
        dataset.to_zarr(store, mode="a", encoding={name: encoding}, compute=False, **options)


def _counted(array: Any, draft: Draft) -> Any:
    """An array of unknown length, set aside block by block so that it is computed only once."""
    shapes = draft.save_blocks(_save, row_blocks(array))
    load = functools.partial(dask.delayed(_load), draft.fs)
    return concatenate([from_delayed(load(path), shapes[path], array.dtype) for path in shapes])


def _save(block: Any, fs: Any, path: str) -> Any:
    with fs.open(path, "wb") as stream:
        np.save(stream, block, allow_pickle=False)
    return block.shape


def _load(fs: Any, path: str) -> Any:
    with fs.open(path, "rb") as stream:
        return np.load(stream)
