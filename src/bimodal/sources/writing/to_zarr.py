"""Results as a Zarr array, or as a store that xarray opens."""

from __future__ import annotations

import math
import warnings
from typing import Any

import dask
import dask.array as da
import numpy as np
import zarr
from fsspec.implementations.local import LocalFileSystem

from bimodal.sources.blocks import block_shape
from bimodal.sources.grid import is_known
from bimodal.sources.kinds import is_instance
from bimodal.sources.writing.blocks import Compute, as_array, not_shared


def write(labels: Any, fs: Any, work: str, compute: Compute) -> None:
    path = f"{work}/new"
    store = path if isinstance(fs, LocalFileSystem) else fs.get_mapper(path)
    is_labelled = is_instance(labels, "xarray", "DataArray")
    array = as_array(labels.data if is_labelled else labels)
    if not is_known(array.chunks):
        array = _counted(array, fs, work, compute)
    # Equal chunks, so that one task alone writes each.
    largest = [max(lengths) for lengths in array.chunks]
    if math.prod(largest) * array.itemsize > 2**26:
        chunks = tuple(block_shape(array.shape, None, array.itemsize))
    else:
        chunks = tuple(block_shape(array.shape, largest, array.itemsize))
    array = array.rechunk(chunks)
    fill = {"i": -1, "f": math.nan}.get(array.dtype.kind, 0)
    config = {"write_empty_chunks": True}  # so that the chunks can be counted
    if is_labelled:
        name = _write_coordinates(labels.copy(deep=False, data=array), store, fill)
        with zarr.config.set({"array.write_empty_chunks": True}):
            target = zarr.open_array(store, path=name, mode="r+")
    else:
        options: Any = {"shape": array.shape, "dtype": array.dtype, "config": config}
        target = zarr.create_array(store, chunks=chunks, fill_value=fill, **options)
    sink: Any = target
    compute(da.store(array, sink, lock=False, compute=False))
    fs.invalidate_cache()
    if array.size and target.nchunks_initialized != target.nchunks:
        raise not_shared()


def _write_coordinates(labels: Any, store: Any, fill: float) -> str:
    """Write a DataArray's store without its values, and return their name."""
    name = "label" if labels.name is None else str(labels.name)
    if name in labels.coords:
        raise ValueError(f"A coordinate is named {name!r} too. Rename it, or rename the labels.")
    # Zarr holds the levels of a stacked dimension as plain coordinates.
    stacked = [
        dim for dim in labels.dims if dim in labels.xindexes and labels.xindexes.is_multi(dim)
    ]
    labels = labels.reset_index(stacked)
    dataset = labels.to_dataset(name=name).drop_encoding()
    sizes = dict(zip(labels.dims, labels.data.chunksize, strict=True))
    for key, coord in labels.coords.items():
        if coord.chunks:
            dataset[key] = dataset[key].variable.chunk({dim: sizes[dim] for dim in coord.dims})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        dataset.drop_vars(name).to_zarr(store, zarr_format=3)
        dataset.to_zarr(store, mode="a", encoding={name: {"fill_value": fill}}, compute=False)
    return name


def _counted(array: Any, fs: Any, work: str, compute: Compute) -> Any:
    """An array of unknown length, set aside block by block so that it is computed only once."""
    blocks = array.rechunk(dict.fromkeys(range(1, array.ndim), -1)).to_delayed().ravel()
    paths = [f"{work}/{i}.npy" for i in range(len(blocks))]
    shapes = compute(
        *(dask.delayed(_save)(block, fs, path) for block, path in zip(blocks, paths, strict=True))
    )
    return da.concatenate(
        [
            da.from_delayed(dask.delayed(_load)(fs, path), shape, array.dtype)
            for path, shape in zip(paths, shapes, strict=True)
        ]
    )


def _save(block: Any, fs: Any, path: str) -> Any:
    with fs.open(path, "wb") as stream:
        np.save(stream, block, allow_pickle=False)
    return block.shape


def _load(fs: Any, path: str) -> Any:
    with fs.open(path, "rb") as stream:
        return np.load(stream)
