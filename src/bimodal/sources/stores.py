"""Zarr arrays and stores."""

from __future__ import annotations

import uuid
from typing import Any

import dask.array as da
import numpy as np
import zarr

from bimodal.sources.features import Features, listed
from bimodal.sources.graph import group_size
from bimodal.sources.lazy import DaskReader
from bimodal.sources.reader import Options, Reader
from bimodal.sources.rows import check_matrix, working_dtype

_MAX_BLOCK_BYTES = 256 * 2**20


def open_zarr_path(path: str, options: Options) -> Reader:
    storage_options = dict(options.storage_options) if options.storage_options else None
    return open_zarr(zarr.open(path, mode="r", storage_options=storage_options), options)


def open_zarr(node: Any, options: Options) -> Reader:
    if isinstance(node, zarr.Group):
        raise ValueError(
            f"{node.store_path} is a group with the arrays {listed(sorted(node.array_keys()))}. "
            "Add the name of one to the path."
        )
    options.allow("a Zarr array")
    check_matrix(node.shape)
    working_dtype(node.dtype)
    return DaskReader([as_dask(node, _block_rows(node))], Features(node.shape[1]))


def _block_rows(array: Any) -> int:
    """Whole stored chunks where memory allows, since each is decoded whole."""
    chunk_rows, chunk_columns = array.chunks
    block_bytes = chunk_rows * array.shape[1] * array.dtype.itemsize
    if chunk_columns < array.shape[1] and block_bytes > _MAX_BLOCK_BYTES:
        return int(-(-chunk_rows // -(-block_bytes // _MAX_BLOCK_BYTES)))
    return int(chunk_rows * group_size(-(-array.shape[0] // chunk_rows), block_bytes))


def as_dask(array: Any, block_rows: int) -> Any:
    # A fresh name, because a store that was rewritten would get its old one.
    return da.from_array(
        array,
        chunks=(block_rows, -1),
        name=f"read-{uuid.uuid4().hex}",
        inline_array=True,
        meta=np.empty((0, 0), array.dtype),
    )
