"""The datasets of several files as one, in which every stored value has a place of its own."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from bimodal.sources.features import listed
from bimodal.sources.files.file import File
from bimodal.sources.graphs.keys import fresh_name
from bimodal.sources.reader import Options

_MIN_CHUNK_VALUES = 4096  # below this, a task for each stored chunk costs more than reading it
_STRICT: dict[str, Any] = {"compat": "equals", "join": "exact", "combine_attrs": "override"}
_JOIN_THEM = "Join the files with xarray, and pass the result."


def combine(
    parts: Sequence[Any], files: Sequence[File], wanted: Sequence[Any], options: Options
) -> Any:
    """Files with the same variables are joined, and those with other variables are merged.

    `wanted` names the variables to keep, if the caller chose the features.
    """
    is_chosen = options.get("variables") is not None
    by_names: dict[frozenset[Any], list[Any]] = {}
    owners: dict[Any, tuple[frozenset[Any], File]] = {}
    for part, file in zip(parts, files, strict=True):
        unused = [name for name in part.data_vars if is_chosen and name not in wanted]
        names = frozenset(part.data_vars.keys() - unused)
        for name in (name for name, array in part.data_vars.items() if array.ndim):
            others, other = owners.setdefault(name, (names, file))
            if others != names:
                raise ValueError(
                    f"Only one of {other.name} and {file.name} holds "
                    f"{listed(sorted(names ^ others))}. Choose variables that both hold, or leave "
                    "out a file."
                )
        if names:
            by_names.setdefault(names, []).append(_chunked(part.drop_vars(unused)))
    try:
        return xr.merge([_join(same, options) for same in by_names.values()] or parts, **_STRICT)
    except (xr.MergeError, xr.AlignmentError) as error:
        raise ValueError(
            f"The files {listed([file.name for file in files], 3)} do not fit together: {error} "
            f"{_JOIN_THEM}"
        ) from error


def _chunked(part: Any) -> Any:
    lazy = part.copy()
    for name, variable in part.variables.items():
        if variable.ndim and name not in part.xindexes and variable.dtype.kind in "biuf":
            stored = variable.encoding.get("preferred_chunks", {})
            chunks = stored if math.prod(stored.values()) >= _MIN_CHUNK_VALUES else "auto"
            lazy[name] = variable.chunk(chunks, name=fresh_name())
    return lazy


def _join(parts: Sequence[Any], options: Options) -> Any:
    first = parts[0]
    if len(parts) == 1:
        return first
    dims = list(dict.fromkeys(dim for array in first.data_vars.values() for dim in array.dims))
    features = options.names("feature_dim")
    if features is None:
        is_weight = isinstance(options.weights, str) and options.weights in first.data_vars
        features = dims[1:] if len(first.data_vars) - is_weight == 1 and len(dims) == 2 else []
    if any(set(part.dims) != set(first.dims) for part in parts):
        raise ValueError(f"The files differ in their dimensions. {_JOIN_THEM}")
    varying = [dim for dim in dims if not all(_agree(first, part, dim) for part in parts)]
    if len(varying) > 1:
        return _join_tiles(parts, varying)
    dim = varying[0] if varying else _dim_to_follow(parts, dims, features)
    if dim not in first.dims:
        parts = [part.expand_dims(dim) for part in parts]
    order = _order_by_coordinate(parts, dim)
    if order is None and dim in features and dim in parts[0].indexes:
        values = np.concatenate([part.indexes[dim] for part in parts])
        if len(np.unique(values)) < len(values):
            raise ValueError(f"The files repeat values of the feature_dim {dim!r}. {_JOIN_THEM}")
    if order is not None and order != sorted(order):
        if dim not in features:
            _refuse_positional_weights(options.weights, dim)
        parts = [parts[i] for i in order]
    return xr.concat(parts, dim, data_vars="minimal", coords="different", **_STRICT)


def _agree(one: Any, other: Any, dim: Any) -> bool:
    if dim in one.indexes and dim in other.indexes:
        return bool(one.indexes[dim].equals(other.indexes[dim]))
    return bool(one.sizes[dim] == other.sizes[dim])


def _dim_to_follow(parts: Sequence[Any], dims: Sequence[Any], features: Sequence[Any]) -> Any:
    """Where files of the same shape and indexes are joined. It may be a new dimension."""
    first = parts[0]
    if new := [dim for dim in features if dim not in dims and dim in first.coords]:
        return new[0]  # such as each file's date
    rows = [dim for dim in dims if dim not in features]
    unlimited = first.encoding.get("unlimited_dims", ())
    for dim in features:
        is_step = dim in unlimited or (first.sizes.get(dim) == 1 and len(rows) > 1)
        if is_step and dim not in first.indexes:
            raise ValueError(
                f"The feature_dim {dim!r} has no coordinate, so each file may hold more features "
                f"or more rows. {_JOIN_THEM}"
            )
    unindexed = [dim for dim in rows if dim not in first.indexes]
    if growing := [dim for dim in unindexed if dim in unlimited]:
        return growing[0]
    return rows[0] if len(rows) == 1 or (rows and rows[0] in unindexed) else "file"


def _order_by_coordinate(parts: Sequence[Any], dim: Any) -> list[int] | None:
    """The order in which the parts' coordinates run on without overlap, if there is one."""
    indexes = [part.indexes.get(dim) for part in parts]
    if any(index is None for index in indexes):
        return None
    filled = [i for i, index in enumerate(indexes) if len(index)]
    for descending in (False, True):
        runs = [index[::-1] if descending else index for index in indexes]
        order = sorted(filled, key=lambda i: runs[i][0])
        if all(run.is_monotonic_increasing for run in runs) and all(
            runs[a][-1] < runs[b][0] for a, b in itertools.pairwise(order)
        ):
            return order[::-1] if descending else order
    return None


def _join_tiles(parts: Sequence[Any], dims: Sequence[Any]) -> Any:
    refusal = ValueError(
        f"The files differ along {listed(dims)}, but are not the tiles of one grid. {_JOIN_THEM}"
    )
    try:
        whole = xr.combine_by_coords(parts, data_vars="minimal", coords="different", **_STRICT)
    except ValueError as error:
        raise refusal from error
    # xarray keeps only one of two tiles that start at the same place.
    n_cells = [math.prod(part.sizes[dim] for dim in dims) for part in (whole, *parts)]
    if n_cells[0] != sum(n_cells[1:]):
        raise refusal
    return whole


def _refuse_positional_weights(weights: Any, dim: Any) -> None:
    is_labelled = isinstance(weights, xr.DataArray) and (
        dim in weights.indexes or dim not in weights.dims
    )
    if not is_labelled and not isinstance(weights, str) and len(np.shape(weights)):
        raise ValueError(
            f"The files' order differs from that of their coordinate {dim!r}, so "
            "sample_weight could follow either. Pass a DataArray with that coordinate, or list "
            "the files in its order."
        )
