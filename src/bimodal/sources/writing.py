"""Writing results for each row to Zarr or Parquet, completely or not at all."""

from __future__ import annotations

import functools
import math
import os
import uuid
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask import threaded
from dask.base import get_scheduler
from fsspec.implementations.local import LocalFileSystem

from bimodal.sources.blocks import block_shape
from bimodal.sources.files import ZARR_METADATA, base_name, is_zarr, resolve
from bimodal.sources.grid import is_known
from bimodal.sources.kinds import is_instance, require
from bimodal.threads import thread_count

_ROW_GROUP_ROWS = 2**20
Compute = Callable[..., Any]


def write(
    labels: Any, url: Any, overwrite: bool, storage_options: Mapping[str, Any] | None
) -> None:
    if isinstance(labels, tuple):
        raise TypeError("Write labels and distances one at a time, each to its own path.")
    fs, path = resolve(url, storage_options)
    path = path.rstrip("/")
    name = base_name(path)
    suffix = name.lower().rsplit(".", 1)[-1]
    if suffix not in ("zarr", "parquet", "parq", "pq"):
        raise ValueError(f"{name} must end in .zarr or .parquet, which chooses the format.")
    if suffix != "zarr":
        require("Writing Parquet", "tables", "pandas", "pyarrow")
    _check_target(fs, path, overwrite)
    # A hidden folder beside the target: on the same disk, and left out when a folder is read.
    work = f"{path[: -len(name)]}.{name}.{uuid.uuid4().hex[:12]}.partial"
    fs.makedirs(work, exist_ok=True)
    try:
        # Leaving the pool waits for its tasks, which would otherwise write on after a failure.
        with ThreadPoolExecutor(thread_count()) as pool:
            is_lazy = dask.is_dask_collection(labels)
            here = not is_lazy or get_scheduler(collections=[labels]) is threaded.get
            compute = functools.partial(dask.compute, scheduler=pool if here else None)
            (_write_zarr if suffix == "zarr" else _write_parquet)(labels, fs, work, compute)
        _check_target(fs, path, overwrite)
        _publish(fs, work, path)
    finally:
        with suppress(OSError):  # a leftover must not hide the outcome
            fs.rm(work, recursive=True)


def _check_target(fs: Any, path: str, overwrite: bool) -> None:
    fs.invalidate_cache()
    if not fs.exists(path):
        return
    if not overwrite:
        raise FileExistsError(f"{base_name(path)} exists. Pass overwrite=True to replace it.")
    if fs.isdir(path) and not is_zarr(fs, path):
        kept = [name for name in map(base_name, fs.find(path)) if not name.startswith(("_", "."))]
        if others := [name for name in kept if not name.endswith(".parquet")]:
            raise FileExistsError(
                f"{base_name(path)} is a folder with other files in it, such as {others[0]}, "
                "so it is not replaced. Remove it yourself, or choose another path."
            )


def _publish(fs: Any, work: str, path: str) -> None:
    new = f"{work}/new"
    if isinstance(fs, LocalFileSystem):
        in_the_way = os.path.isdir(path) or (os.path.isdir(new) and os.path.lexists(path))
        if in_the_way:
            os.rename(path, f"{work}/old")
        try:
            os.replace(new, path)
        except BaseException:
            if in_the_way:
                os.rename(f"{work}/old", path)
            raise
        return
    # Without an atomic rename, a store's metadata goes first and comes last, the root's outermost.
    for old in _metadata_last(fs.find(path))[::-1] if fs.isdir(path) else ():
        fs.rm_file(old)
    if fs.isdir(new) and fs.isfile(path):
        fs.rm_file(path)
    for file in _metadata_last(fs.find(new)):
        target = path + file[len(new) :]
        fs.makedirs(target.rsplit("/", 1)[0], exist_ok=True)
        fs.cp_file(file, target)


def _metadata_last(files: Sequence[str]) -> list[str]:
    return sorted(files, key=lambda file: (base_name(file) in ZARR_METADATA, -file.count("/")))


def _as_array(labels: Any) -> Any:
    if is_instance(labels, "dask.dataframe", "Series", "DataFrame"):
        return labels.to_dask_array()
    if is_instance(labels, "pyarrow", "FixedSizeListArray"):
        labels = labels.flatten().to_numpy().reshape(len(labels), -1)
    return labels if isinstance(labels, da.Array) else da.from_array(np.asarray(labels), name=False)


def _write_zarr(labels: Any, fs: Any, work: str, compute: Compute) -> None:
    import zarr

    path = f"{work}/new"
    store = path if isinstance(fs, LocalFileSystem) else fs.get_mapper(path)
    is_labelled = is_instance(labels, "xarray", "DataArray")
    array = _as_array(labels.data if is_labelled else labels)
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
        raise _not_shared()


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


def _not_shared() -> OSError:
    return OSError(
        "What the workers wrote cannot be seen from here. Write to storage that they share with "
        "this process."
    )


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


def _write_parquet(labels: Any, fs: Any, work: str, compute: Compute) -> None:
    """Workers write a part for each block, and the parts are joined into one file in order."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if is_instance(labels, "xarray", "DataArray"):
        name = "label" if labels.name is None else labels.name
        dataset = labels.reset_coords(drop=True).to_dataset(name=name)
        blocks, index = dataset.to_dask_dataframe(dim_order=labels.dims).to_delayed(), False
    elif is_instance(labels, "dask.dataframe", "Series", "DataFrame"):
        blocks, index = labels.to_delayed(), True
    elif is_instance(labels, "pandas", "Series", "DataFrame"):
        blocks, index = [labels], None  # a plain range needs no column
    else:
        array = _as_array(labels)
        if array.ndim > 2:
            raise ValueError(f"Parquet holds rows, not an array of shape {array.shape}. Use Zarr.")
        blocks, index = (
            array.rechunk(dict.fromkeys(range(1, array.ndim), -1)).to_delayed().ravel(),
            False,
        )
    paths = [f"{work}/{i}.parquet" for i in range(len(blocks))]
    parts = [
        dask.delayed(_save_part)(block, index, fs, path)
        for block, path in zip(blocks, paths, strict=True)
    ]
    lengths = compute(*parts)
    fs.invalidate_cache()
    if not all(map(fs.exists, paths)):
        raise _not_shared()
    # An empty part may not know the type of its index.
    paths = [path for path, length in zip(paths, lengths, strict=True) if length] or paths[:1]
    with fs.open(paths[0], "rb") as stream:
        schema = pq.read_schema(stream)
    with fs.open(f"{work}/new", "wb") as sink, pq.ParquetWriter(sink, schema) as writer:
        held: list[Any] = []
        for path in paths:
            with fs.open(path, "rb") as stream:
                held.append(pq.ParquetFile(stream).read(use_threads=False).cast(schema))
            if path == paths[-1] or sum(map(len, held)) * len(schema) >= _ROW_GROUP_ROWS:
                writer.write_table(pa.concat_tables(held))
                held = []


def _save_part(block: Any, index: bool | None, fs: Any, path: str) -> int:
    import pandas as pd
    import pyarrow as pa
    import pyarrow.parquet as pq

    if block.ndim == 1:
        name = getattr(block, "name", None)
        block = pd.Series(block).to_frame("label" if name is None else name)
    table = pa.Table.from_pandas(pd.DataFrame(block).rename(columns=str), preserve_index=index)
    with fs.open(path, "wb") as stream:
        pq.write_table(table, stream)
    return len(table)
