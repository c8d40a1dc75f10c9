"""Dask arrays."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from bimodal.search.piece import BadRow, Piece
from bimodal.sources import weights as weighting
from bimodal.sources.features import Features
from bimodal.sources.graph import Block, plan_batches
from bimodal.sources.reader import Output, RowFunction, empty_results, fill_results, placed
from bimodal.sources.rows import common_dtype, cut
from bimodal.sources.source import Source

Chunks = tuple[tuple[Any, ...], ...]


@dataclass(frozen=True)
class _Grid:
    """Where each block of rows lies, and what it must look like when it arrives."""

    chunks: Chunks
    n_features: int
    dtype: np.dtype[Any]

    def shape(self, index: Sequence[int]) -> tuple[Any, ...]:
        return tuple(lengths[i] for lengths, i in zip(self.chunks, index, strict=True))


def _checked(parts: Sequence[Any], shape: Sequence[Any], n_features: int, name: str) -> list[Any]:
    """A computed block's parts, which need not be what the array declared."""
    for part in parts:
        if weighting.is_instance(part, "scipy.sparse", "spmatrix", "sparray") or (
            weighting.is_instance(part, "sparse", "SparseArray")
        ):
            raise TypeError(
                f"{name.capitalize()} of X is sparse, and sparse data is not supported. "
                "Make it dense with X.map_blocks(lambda block: block.todense())."
            )
    parts = [part if np.ma.isMaskedArray(part) else np.asarray(part) for part in parts]
    row_shape = parts[0].shape[:-1]
    fits = (
        all(part.ndim == len(shape) + 1 and part.shape[:-1] == row_shape for part in parts)
        and sum(part.shape[-1] for part in parts) == n_features
        and all(math.isnan(a) or a == b for a, b in zip(shape, row_shape, strict=True))
    )
    if not fits:
        raise ValueError(
            f"{name.capitalize()} of X was declared with shape {(*shape, n_features)} but computed "
            f"as {' + '.join(str(part.shape) for part in parts)}. Correct the `chunks` given to "
            "the Dask function that made it."
        )
    return parts


def _cut_block(
    shape: Sequence[Any],
    n_features: int,
    dtype: np.dtype[Any],
    name: str,
    weighted: bool,
    *values: Any,
) -> Iterator[Piece]:
    parts = _checked(values[:-1] if weighted else values, shape, n_features, name)
    weights = np.asanyarray(values[-1]) if weighted else None
    if weights is not None:
        weighting.check_shape(weights.shape, parts[0].shape[:-1], f"{name} of X")
    return cut(parts, weights, dtype)


def _block_name(index: Sequence[int]) -> str:
    return f"block {index[0] if len(index) == 1 else tuple(index)}"


def _map_block(
    grid: _Grid, fn: RowFunction, outputs: Sequence[Output], position: Any, *nested: Any
) -> Any:
    index = tuple(int(i) for i in np.unravel_index(position.item(), [*map(len, grid.chunks)]))
    name = _block_name(index)
    parts = _checked([*itertools.chain(*nested)], grid.shape(index), grid.n_features, name)
    row_shape = parts[0].shape[:-1]
    results = empty_results(math.prod(row_shape), outputs)
    try:
        fill_results(results, fn, cut(parts, None, grid.dtype))
    except BadRow as error:
        corner = [sum(lengths[:i]) for lengths, i in zip(grid.chunks, index, strict=True)]
        whole = [sum(lengths) for lengths in grid.chunks]
        if any(map(math.isnan, corner + whole[1:])):
            raise placed(error, None, name) from None
        row = 0
        for length, start, i in zip(
            whole, corner, np.unravel_index(error.row, row_shape), strict=True
        ):
            row = (row and row * length) + start + int(i)
        raise BadRow(row, error.template) from None
    shaped = [result.reshape(*row_shape, *result.shape[1:]) for result in results]
    return shaped[0] if len(shaped) == 1 else tuple(shaped)


def _is_known(chunks: Chunks) -> bool:
    return not any(math.isnan(sum(lengths)) for lengths in chunks)


class DaskReader:
    """Dask arrays of shape ``(*row_shape, width)``, chunked alike along the rows.

    Chunks along the features are joined piece by piece, so no whole block is copied.
    """

    def __init__(self, parts: Sequence[Any], features: Features) -> None:
        self.parts, self.features = parts, features
        self.grid = _Grid(parts[0].chunks[:-1], features.count, common_dtype(parts))

    def source(self, weights: Any) -> Source:
        if weights is None:
            return self._source(None)
        weights = weighting.as_array(weights)
        chunks = self.grid.chunks
        if weights.ndim == 0:
            ones = (
                self.parts[0]
                .blocks[..., 0]
                .map_blocks(_ones, drop_axis=len(chunks), meta=np.empty((0,) * len(chunks)))
            )
            return self._source(ones * weights)
        if isinstance(weights, da.Array) and not (_is_known(chunks) and _is_known(weights.chunks)):
            if weights.numblocks == self.parts[0].numblocks[:-1] and not _is_known(weights.chunks):
                return self._source(weights)  # block for block; lengths are checked on arrival
            if not _is_known(weights.chunks):
                weights = weights.copy().compute_chunk_sizes()
        if not _is_known(chunks):
            # Nothing but a count can tell which weights belong to which block.
            counted = [part.copy().compute_chunk_sizes() for part in self.parts]
            return DaskReader(counted, self.features).source(weights)
        weighting.check_shape(weights.shape, self.parts[0].shape[:-1])
        return self._source(weights.rechunk(chunks) if isinstance(weights, da.Array) else weights)

    def _source(self, weights: Any) -> Source:
        grid = self.grid
        lazy_weights = isinstance(weights, da.Array)
        edges = [[0, *itertools.accumulate(lengths)] for lengths in grid.chunks]
        row_bytes = sum(part.shape[-1] * part.dtype.itemsize for part in self.parts)
        columns = [(part.name, j) for part in self.parts for j in range(part.numblocks[-1])]
        blocks = []
        for index in itertools.product(*(range(len(lengths)) for lengths in grid.chunks)):
            shape = grid.shape(index)
            keys = [(name, *index, j) for name, j in columns]
            arrays = []
            if lazy_weights:
                keys.append((weights.name, *index))
            elif weights is not None:
                spans = (slice(*edge[i : i + 2]) for edge, i in zip(edges, index, strict=True))
                arrays.append(weights[tuple(spans)])
            n_rows = None if math.isnan(sum(shape)) else int(math.prod(shape))
            cut_block = functools.partial(
                _cut_block,
                shape,
                grid.n_features,
                grid.dtype,
                _block_name(index),
                weights is not None,
            )
            n_bytes = None if n_rows is None else n_rows * row_bytes
            blocks.append(Block(cut_block, tuple(keys), n_rows, n_bytes, tuple(arrays)))
        collections = [*self.parts, weights] if lazy_weights else self.parts
        graph = HighLevelGraph.merge(*(array.__dask_graph__() for array in collections))
        wanted = [key for block in blocks for key in block.keys]
        batches, rest = plan_batches(da.Array.__dask_optimize__(graph, wanted), graph, blocks)
        chunks = [[None if math.isnan(n) else int(n) for n in lengths] for lengths in grid.chunks]
        return Source(
            batches,
            grid.n_features,
            grid.dtype.itemsize,
            in_memory=False,  # also if persisted, which must not change the result
            graph=rest,
            feature_names=self.features.names,
            layout={"chunks": chunks, "n_features": grid.n_features, "dtype": grid.dtype.char},
            features=self.features,
        )

    def map(self, fn: RowFunction, outputs: Sequence[Output]) -> tuple[Any, ...]:
        axes = tuple(range(len(self.grid.chunks)))
        numblocks = self.parts[0].numblocks[:-1]
        positions = da.from_array(np.arange(math.prod(numblocks)).reshape(numblocks), chunks=1)
        # Each part has a feature axis of its own, whose chunks arrive as a list.
        pairs = [(part, (*axes, len(axes) + 1 + i)) for i, part in enumerate(self.parts)]

        def blockwise(func: Any, output: Output, *args: Any, token: str) -> Any:
            new_axes = dict(zip([len(axes)], output.tail, strict=False))
            return da.blockwise(
                func,
                (*axes, *new_axes),
                *args,
                new_axes=new_axes,
                adjust_chunks=dict(enumerate(self.grid.chunks)),
                align_arrays=False,
                token=token,
                meta=np.empty((0,) * (len(axes) + len(new_axes)), output.dtype),
            )

        func = functools.partial(_map_block, self.grid, fn, tuple(outputs))
        args = (positions, axes, *itertools.chain(*pairs))
        if len(outputs) == 1:
            return (blockwise(func, outputs[0], *args, token=outputs[0].name),)
        together = blockwise(func, Output("results", object), *args, token="results")
        return tuple(
            blockwise(operator.getitem, output, together, axes, i, None, token=output.name)
            for i, output in enumerate(outputs)
        )


def _ones(block: Any) -> Any:
    return np.ones(block.shape[:-1])
