"""Results as a Zarr array, or as a store that xarray opens."""

from __future__ import annotations

import asyncio
import math
import warnings
from typing import Any

import dask
import numpy as np
import zarr
from dask.array import array_expr_enabled
from dask.array.core import concatenate, from_delayed
from dask.array.core import store as store_array
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper, async_wrapper
from fsspec.implementations.dirfs import DirFileSystem
from zarr.storage import FsspecStore

from bimodal.outputs.arrays import Compute, as_array, not_shared
from bimodal.outputs.ownership import MARK, has_bare_chunk_keys, zarr_nodes
from bimodal.sources.graphs.chunking import block_shape
from bimodal.sources.graphs.grid import is_known
from bimodal.sources.kinds import is_instance
from bimodal.storage.atomic import is_local


def choose_chunk_keys(fs: Any, target: str) -> dict[str, Any]:
    """How to name chunks: `c/0/1` as usual on a local disk, and elsewhere `c.0.1` or `0.1`.

    Those two need no folders. They take turns, so that new chunks can lie beside the old ones.
    """
    if is_local(fs):
        return {"name": "default", "configuration": {"separator": "/"}}
    old = zarr_nodes(fs, target)
    name = "v2" if old and not has_bare_chunk_keys(old) else "default"
    return {"name": name, "configuration": {"separator": "."}}


def write(labels: Any, fs: Any, work: str, compute: Compute, chunk_keys: Any) -> None:
    path = f"{work}/new"
    store = _open_store(fs, path)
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


def _open_store(fs: Any, path: str) -> Any:
    if is_local(fs):
        return path
    if fs.async_impl and not isinstance(fs, DirFileSystem):
        return FsspecStore.from_mapper(fs.get_mapper(path))
    return FsspecStore(_Blocking(fs, asynchronous=True), path=path)


class _Blocking(AsyncFileSystemWrapper):  # type: ignore[misc]
    """A file system such as FTP, which needs its folders made and has a single connection."""

    def __init__(self, fs: Any, **options: Any) -> None:
        super().__init__(fs, semaphore=asyncio.Semaphore(), **options)
        write = async_wrapper(fs.pipe_file, semaphore=self.semaphore)

        async def write_in_folder(path: str, content: bytes) -> None:
            await self._makedirs(path.rpartition("/")[0], exist_ok=True)
            await write(path, content)

        self._pipe_file = write_in_folder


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


def _counted(array: Any, fs: Any, work: str, compute: Compute) -> Any:
    """An array of unknown length, set aside block by block so that it is computed only once."""
    blocks = array.rechunk(dict.fromkeys(range(1, array.ndim), -1)).to_delayed().ravel()
    paths = [f"{work}/{i}.npy" for i in range(len(blocks))]
    shapes = compute(
        *(dask.delayed(_save)(block, fs, path) for block, path in zip(blocks, paths, strict=True))
    )
    return concatenate(
        [
            from_delayed(dask.delayed(_load)(fs, path), shape, array.dtype)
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
