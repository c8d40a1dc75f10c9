"""xarray's DataArray and Dataset: some dimensions hold the features, the others the rows."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from bimodal._compat import is_held
from bimodal.sources.arrays import coordinates
from bimodal.sources.arrays.decoding import decode, decode_weights, with_shared_attributes
from bimodal.sources.arrays.in_memory import MemoryReader
from bimodal.sources.arrays.packing import UNWRITTEN_FLOAT, marking
from bimodal.sources.conversion import FLOAT64, working_dtype
from bimodal.sources.features import Features, listed
from bimodal.sources.graphs.guards import guarded
from bimodal.sources.graphs.keys import fresh_name
from bimodal.sources.kinds import is_instance
from bimodal.sources.nodata import MaskedReader
from bimodal.sources.reader import Computed, Options, Output, Reader, RowFunction, check_kept_names
from bimodal.sources.source import Source
from bimodal.sources.tables.columns import kept_apart, likely_features


def open_xarray(X: Any, options: Options, marked: Mapping[str, Any] | None = None) -> Reader:
    """`marked` says that X is already decoded, and with which `marking`."""
    remembered: dict[str, Any] = {}
    if is_dataset := isinstance(X, xr.Dataset):
        X = X.set_coords(coordinates.grid_mappings(X.variables.values(), X.variables))
        options.allow("a Dataset", "variables", "feature_dim", "keep")
        remembered["variables"] = _choose_variables(X, options)
        # Not DataArrays: making one looks at all the other variables.
        named = {
            name: with_shared_attributes(X.variables[name], X) for name in remembered["variables"]
        }
    else:
        options.allow("a DataArray", "feature_dim", "keep")
        named = {None: X.variable}
    variables = list(named.values())
    feature_dims = remembered["feature_dim"] = _choose_feature_dims(variables, options, is_dataset)
    row_dims = _row_dims(named, feature_dims, chosen=options.get("variables") is not None)
    # Only a fit keeps coordinates that are no index, and reading them may cost a computation.
    kept = X.coords if options.fitted is None or options.refits else X.xindexes
    coords = {key: X.coords.variables[key] for key in X.coords if key in kept}
    described = [
        coordinates.describe(name, variable, coords, feature_dims)
        for name, variable in named.items()
    ]
    count = sum(math.prod(entry["shape"]) for entry in described)
    if count == 0:
        raise ValueError(f"X has no features: {listed(feature_dims)} has length 0.")
    # One variable has the same features whether or not a Dataset holds it.
    alone = len(described) == 1 and feature_dims
    feature_names = coordinates.feature_names(
        [{**described[0], "name": None}] if alone else described
    )
    sizes = {dim: X.sizes[dim] for dim in row_dims}
    decoded = variables
    if marked is None:
        marked = marking(options, (variable.attrs for variable in variables))
        pairs = named.items() if is_dataset else [(X.name, X.variable)]
        decoded = [decode(v, marked, name, X.coords.variables) for name, v in pairs]
    features = Features(count, feature_names, {**remembered, **marked}, tuple(described))
    inner = _open_variables(variables, decoded, sizes, feature_dims, features, options.n_centers)
    reader = XarrayReader(X, inner, sizes, coordinates.georeference(X, variables), options)
    used = [*variables, *reader.named_weights(options.weights)]
    checked = guarded(reader, *(variable for variable in used if not is_held(variable)))
    if marked.get("nodata") is False or all(variable.dtype.kind != "f" for variable in variables):
        return checked
    # NetCDF's unwritten cells outlast casts, arithmetic and saving again, unlike its `encoding`.
    return MaskedReader(checked, UNWRITTEN_FLOAT, [FLOAT64])


def _choose_variables(dataset: Any, options: Options) -> list[Any]:
    names = options.names("variables")
    if names is None:
        weight = options.weights if isinstance(options.weights, str) else None
        aside = [weight, *kept_apart(options.names("keep") or (), options)]
        names = [name for name in dataset.data_vars if name not in aside]
    if missing := [name for name in names if name not in dataset.variables]:
        raise ValueError(
            f"X has no variable {listed(missing)}. Its variables are {listed(list(dataset))}."
        )
    if not names or len(set(names)) < len(names):
        raise ValueError(f"variables must name each variable once, and at least one, not {names}.")
    return names


def _choose_feature_dims(arrays: Sequence[Any], options: Options, is_dataset: bool) -> list[Any]:
    present = list(dict.fromkeys(dim for array in arrays for dim in array.dims))
    dims = options.names("feature_dim")
    if dims is None and is_dataset and (len(arrays) > 1 or len(present) == 1):
        return []  # each variable is one feature
    if dims is None and len(present) == 2:
        return present[1:]  # as for any matrix
    if dims is None:
        raise ValueError(
            f"X has the dimensions {listed(present)}. Name the one that holds the features with "
            "feature_dim, or pass feature_dim=[] to cluster single values."
        )
    if missing := [dim for dim in dims if dim not in present]:
        raise ValueError(
            f"feature_dim {listed(missing)} is not a dimension of X, which has {listed(present)}."
        )
    return dims


def _row_dims(named: Mapping[Any, Any], feature_dims: Sequence[Any], chosen: bool) -> list[Any]:
    """The dimensions of the rows. Only variables that the caller chose are broadcast to them."""
    own = [[dim for dim in array.dims if dim not in feature_dims] for array in named.values()]
    row_dims = max(own, key=len)
    usable, faults = [], []
    for (name, array), dims in zip(named.items(), own, strict=True):
        if len(named) == 1:
            working_dtype(array.dtype)
        if array.dtype.kind not in "biuf":
            faults.append(f"{name!r} has dtype {array.dtype}")
        elif not set(dims) <= set(row_dims) or (len(dims) < len(row_dims) and not chosen):
            faults.append(f"{name!r} has the dimensions {array.dims}")
        else:
            usable.append(name)
    if faults:
        raise ValueError(
            f"Features must be numbers along {listed(row_dims)}, but {'; '.join(faults)}. "
            f"Choose the features with variables={likely_features(usable) or '[...]'}."
        )
    if not row_dims:
        raise ValueError(f"X has no dimension left for its rows besides {listed(feature_dims)}.")
    return row_dims


def _open_variables(
    variables: Sequence[Any],
    decoded: Sequence[Any],
    sizes: dict[Any, int],
    feature_dims: Sequence[Any],
    features: Features,
    n_centers: int,
) -> Reader:
    held = all(map(is_held, variables))
    dims = [str(dim) for dim in sizes]
    if held and all(a is b for a, b in zip(variables, decoded, strict=True)):
        arrays = [_features_last(variable, sizes, feature_dims) for variable in variables]
        # Views of all but the last feature dimension, since joining them would copy.
        groups = [
            array[(..., *index, slice(None))]
            for array in arrays
            for index in np.ndindex(array.shape[len(sizes) : -1])
        ]
        return MemoryReader(groups, features, n_centers, dims)
    from bimodal.sources.graphs.dask_array import DaskReader
    from bimodal.sources.graphs.expressions import as_graph_array

    chunks = _row_chunks(decoded, sizes, features.count)
    groups = []
    for variable in decoded:
        own = {dim: chunks[dim] for dim in variable.dims if dim in sizes}
        across = [dim for dim in variable.dims if dim not in sizes]
        if variable.chunks is None or len(across) > 1:
            own.update(dict.fromkeys(across, -1))
        lazy = variable.to_base_variable().chunk(own, name=fresh_name())  # an index has no chunks
        array = _features_last(lazy, sizes, feature_dims)
        array = as_graph_array(array).rechunk(dict(enumerate(chunks.values())))
        groups.append(array.reshape(*sizes.values(), math.prod(array.shape[len(sizes) :])))
    reader = DaskReader(groups, features, dims)
    return Computed(reader) if held else reader


def _features_last(variable: Any, sizes: dict[Any, int], feature_dims: Sequence[Any]) -> Any:
    own = {dim: variable.sizes[dim] for dim in feature_dims if dim in variable.dims}
    dims = {**sizes, **own}
    array = (variable if variable.dims == tuple(dims) else variable.set_dims(dims)).data
    return array if own else array[..., None]


def _row_chunks(variables: Sequence[Any], sizes: dict[Any, int], n_features: int) -> dict[Any, Any]:
    """The caller's chunks if there are any, else some that suit the way the data is stored."""
    from dask.array.core import normalize_chunks

    from bimodal.sources.graphs.chunking import block_shape

    main = max(variables, key=lambda variable: (variable.chunks is not None, variable.size))
    if main.chunks is not None:
        return {dim: main.chunksizes.get(dim, (length,)) for dim, length in sizes.items()}
    preferred = main.encoding.get("preferred_chunks", {})
    stored = [int(np.max(preferred.get(dim, 1))) for dim in sizes] if preferred else None
    shape = list(sizes.values())
    steps = block_shape(shape, stored, n_features * main.dtype.itemsize, n_features)
    return dict(zip(sizes, normalize_chunks(tuple(steps), tuple(shape)), strict=True))


class XarrayReader:
    def __init__(
        self,
        X: Any,
        inner: Reader,
        sizes: dict[Any, int],
        georeference: Mapping[str, Any],
        options: Options,
    ) -> None:
        self.X, self.inner, self.sizes, self.features = X, inner, sizes, inner.features
        self.georeference, self.options = georeference, options
        self.kept = {name: self._kept_variable(name) for name in options.names("keep") or ()}

    def _kept_variable(self, name: Any) -> Any:
        known = self.X.variables if isinstance(self.X, xr.Dataset) else self.X.coords.variables
        if name not in known:
            raise ValueError(f"keep names {name!r}, which is none of {listed(list(known))}.")
        if extra := [dim for dim in known[name].dims if dim not in self.sizes]:
            raise ValueError(
                f"keep names {name!r}, which has the dimension {listed(extra)}, but the rows of X "
                f"lie along {listed(list(self.sizes))}."
            )
        return known[name]

    def named_weights(self, weights: Any) -> list[Any]:
        """The variable of X that `weights` names, if it is a name."""
        if not isinstance(weights, str):
            return []
        known = self.X.variables if isinstance(self.X, xr.Dataset) else self.X.coords.variables
        if weights not in known:
            raise ValueError(f"sample_weight={weights!r} is none of {listed(list(known))}.")
        return [known[weights]]

    def source(self, weights: Any) -> Source:
        for variable in self.named_weights(weights):
            weights = xr.DataArray(decode_weights(variable, weights))
        if is_instance(weights, "pandas", "Series") and len(self.sizes) == 1:
            # An index that shares labels with the coordinate must equal it.
            (dim,) = self.sizes
            ours, theirs = self.X.indexes.get(dim), weights.index
            if ours is not None and len(ours) == len(theirs) and ours.isin(theirs).any():
                weights = xr.DataArray(weights.astype("f8").to_numpy(), {dim: theirs.values})
        if isinstance(weights, xr.DataArray):
            weights = self._broadcast(weights)
        return dataclasses.replace(self.inner.source(weights), wrap=self._wrap)

    def _broadcast(self, weights: Any) -> Any:
        if extra := [dim for dim in weights.dims if dim not in self.sizes]:
            raise ValueError(
                f"sample_weight has the dimension {listed(extra)}, but the rows of X lie along "
                f"{listed(list(self.sizes))}."
            )
        for dim in weights.dims:
            ours, theirs = self.X.indexes.get(dim), weights.indexes.get(dim)
            indexed = ours is not None and theirs is not None
            if weights.sizes[dim] != self.sizes[dim] or (indexed and not ours.equals(theirs)):
                raise ValueError(
                    f"sample_weight and X have different coordinates along {dim!r}. "
                    "Line them up with sample_weight.reindex_like(X)."
                )
        variable = weights.variable
        if isinstance(self.inner, MemoryReader):
            return variable.set_dims(self.sizes).data
        from dask.array.core import broadcast_to

        from bimodal.sources.graphs.expressions import as_graph_array, for_user

        # Broadcast inside the tasks, so that only the weights themselves travel.
        lazy: Any = self.inner.reader if isinstance(self.inner, Computed) else self.inner
        chunks = dict(zip(self.sizes, lazy.grid.chunks, strict=True))
        small = variable.chunk({dim: chunks[dim] for dim in variable.dims})
        order = [dim for dim in chunks if dim in small.dims]
        index = tuple(slice(None) if dim in order else None for dim in chunks)
        values = as_graph_array(small.transpose(*order).data)[index]
        return for_user(broadcast_to(values, tuple(self.sizes.values()), tuple(chunks.values())))

    def map(self, fn: RowFunction, outputs: Sequence[Output]) -> tuple[Any, ...]:
        return self._results(self.inner.map(fn, outputs), outputs)

    def _wrap(self, results: Sequence[Any], outputs: Sequence[Output]) -> Any:
        check_kept_names(self.kept, outputs)
        return self.options.returned(self._results(results, outputs))

    def _results(self, results: Sequence[Any], outputs: Sequence[Output]) -> tuple[Any, ...]:
        off_rows = [
            name for name, coord in self.X.coords.items() if set(coord.dims) - {*self.sizes}
        ]
        coords = self.X.coords.to_dataset().drop_vars(off_rows).coords
        labelled = []
        for result, output in zip(results, outputs, strict=True):
            clusters = {} if output.width is None else {output.dim: np.arange(output.width)}
            array = xr.DataArray(result, coords, (*self.sizes, *clusters), name=output.name)
            array.attrs.update(self.georeference)
            if array.dtype.kind == "i":
                array.attrs["nodata"] = -1  # `_FillValue` would make xarray read them as floats
            labelled.append(array.assign_coords(clusters) if clusters else array)
        if self.options.keep is None:
            return tuple(labelled)
        # A coordinate would take the place of an output of its name.
        if taken := [output.name for output in outputs if output.name in coords]:
            raise ValueError(
                f"X has a coordinate {listed(taken)}, as a result is named. Rename it."
            )
        # Kept coordinates become variables, so that writers can tell them from the others.
        kept = {name: value for name, value in self.kept.items() if name not in self.X.xindexes}
        arrays = {array.name: array.drop_vars(kept, errors="ignore") for array in labelled}
        return (xr.Dataset({**kept, **arrays}),)
