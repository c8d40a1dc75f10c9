"""Which file and row each result of several files belongs to."""

from __future__ import annotations

import itertools
import math
import re
import warnings
from collections import Counter, OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

import dask
import numpy as np
from numpy.typing import NDArray

from bimodal.sources.files.file import File, without_query
from bimodal.sources.graphs.expressions import as_graph_array, for_user
from bimodal.sources.kinds import is_instance
from bimodal.sources.reader import Output, RowFunction
from bimodal.sources.source import Source
from bimodal.sources.weights import as_column
from bimodal.threads import task_worker

_REMEMBERED = 256  # results


class Origins(NamedTuple):
    """The rows of a result, as runs that each lie in one file."""

    files: list[str]
    runs: NDArray[np.intp]  # the file of each
    lengths: list[Any]  # of the runs; None where each run is a block of unknown length

    def starts(self, block_lengths: Sequence[int]) -> NDArray[np.int64]:
        """The position of each file's first row."""
        lengths = block_lengths if None in self.lengths else self.lengths
        counts = np.bincount(self.runs, lengths, len(self.files)).astype(np.int64)
        return np.cumsum(counts) - counts


# By Dask's name for the result, which `persist` keeps and any slice or other change replaces.
_origins: OrderedDict[str, Origins] = OrderedDict()


def find_origins(result: Any) -> tuple[Any, Origins | None]:
    """The result without its warning about order, and its origins, if it is as it was returned."""
    if is_instance(result, "xarray", "DataArray"):
        values, origins = find_origins(result.data) if result.chunks else (None, None)
        return (result if origins is None else result.copy(deep=False, data=values)), origins
    origins = _origins.get(_name(result)) if dask.is_dask_collection(result) else None
    return (result if origins is None else vars(result).get("_unwarned", result)), origins


def _name(result: Any) -> str:
    keys = result.__dask_keys__()
    while isinstance(keys, list) and keys:
        keys = keys[0]
    return str(keys)


class SeveralFiles:
    """Wraps a reader, to match its weights and results to the files' rows.

    Its `streams` each have a `file`, or `files` that hold one row each. NetCDF has no streams.
    Each of `groups` holds the files that one of the caller's paths stands for.
    """

    def __init__(self, reader: Any, groups: Sequence[Sequence[File]]) -> None:
        self.reader, self.features, self.groups = reader, reader.features, groups

    def source(self, weights: Any) -> Source:
        is_by_row = weights is not None and getattr(weights, "ndim", not np.isscalar(weights))
        if is_by_row and (pair := self._disputed()) and not self._settles_order(as_column(weights)):
            raise ValueError(
                f"Some readers take {pair[0]} before {pair[1]} and others after it, so "
                "sample_weight could follow either order. Pass a list of the files in the "
                "order of the weights, or store the weights in them and pass their name."
            )
        source: Source = self.reader.source(weights)
        return source

    def map(self, fn: RowFunction, outputs: Sequence[Output]) -> tuple[Any, ...]:
        results = self.reader.map(fn, outputs)
        if (origins := self._find_origins(results[0])) is None:
            return tuple(results)
        is_labelled = is_instance(results[0], "xarray", "DataArray")
        arrays = [result.data if is_labelled else result for result in results]
        is_indexed = is_instance(arrays[0], "dask.dataframe", "Series", "DataFrame")
        if not is_indexed and (pair := self._disputed()):
            warned = dask.delayed(_warn_of_order, pure=False)(*pair)
            for i, unwarned in enumerate(arrays):
                array = as_graph_array(unwarned)
                arrays[i] = for_user(array.map_blocks(_after, warned, meta=array._meta))
                arrays[i]._unwarned = unwarned
        _origins.update((_name(array), origins) for array in arrays)
        while len(_origins) > _REMEMBERED:
            _origins.popitem(last=False)
        pairs = zip(results, arrays, strict=True)
        return tuple(old.copy(deep=False, data=new) if is_labelled else new for old, new in pairs)

    def _settles_order(self, weights: Any) -> bool:
        """Whether coordinates, an index or the weights' reader say which row each is for."""
        if not hasattr(self.reader, "streams"):
            (labels,) = self.reader.map(list, [Output("label", np.int32)])  # never computed
            return self._find_origins(labels) is None
        if is_instance(weights, "dask.dataframe", "Series"):  # Dask reads Parquet in natural order
            return any("ReadParquet" in type(step).__name__ for step in weights.expr.walk())
        if not is_instance(weights, "pandas", "Series") or not hasattr(self.reader, "indexed"):
            return False
        index = weights.index
        is_telling = index.is_unique and not np.array_equal(index, np.arange(len(index)))
        return bool(is_telling and self.reader.indexed() is not None)

    def _find_origins(self, result: Any) -> Origins | None:
        names = _relative_names([file.path for group in self.groups for file in group])
        if not hasattr(self.reader, "streams"):
            files = [file for group in self.groups for file in group]
            counts = _netcdf_lengths(files, result)
            shown = [names[file.path] for file in files]
            return Origins(shown, np.arange(len(files)), counts) if counts else None
        streams = self.reader.streams
        lengths = [stream.n_rows for stream in streams]
        if None in lengths and result.numblocks[0] != len(streams):
            lengths = list(dask.compute(*(dask.delayed(_count)(stream) for stream in streams)))
        files, runs, run_lengths = [], [], []
        for stream, length in zip(streams, lengths, strict=True):
            own = getattr(stream, "files", None)
            for file in own or [stream.file]:
                if not files or file is not files[-1]:
                    files.append(file)
                runs.append(len(files) - 1)
                run_lengths.append(1 if own else length)
        return Origins([names[file.path] for file in files], np.array(runs, np.intp), run_lengths)

    def _disputed(self) -> tuple[str, str] | None:
        """Two files that an alphabetical order takes the other way round."""
        for group in self.groups:
            for first, second in itertools.pairwise(file.path for file in group):
                if second < first:
                    names = _relative_names([first, second])
                    return names[first], names[second]
        return None


def _netcdf_lengths(files: Sequence[File], result: Any) -> list[int] | None:
    """Each file's number of rows, if they follow one another and no coordinate tells them apart."""
    import xarray as xr

    dim = result.dims[0]
    if dim in result.indexes and result.indexes[dim].is_unique:
        return None
    lengths = []
    for file in files:
        with xr.open_dataset(file.path if file.is_local else file.open(), decode_cf=False) as part:
            lengths.append(part.sizes.get(dim, 1) * math.prod(result.shape[1:]))
    return lengths if sum(lengths) == result.size else None


def _count(stream: Any) -> int:
    return int(stream.shape[0])


def _relative_names(paths: Sequence[str]) -> dict[str, str]:
    """Paths from the deepest folder that holds them all, without what may be secret in a URL."""
    plain = {path: re.sub(r"://[^/]*@", "://", without_query(path)) for path in paths}
    folders = zip(*(name.split("/")[:-1] for name in plain.values()), strict=False)
    common = itertools.takewhile(lambda level: len(set(level)) == 1, folders)
    start = sum(len(level[0]) + 1 for level in common)
    uses = Counter(plain.values())
    return {
        path: name[start:] + (f"#{i}" if uses[name] > 1 else "")
        for i, (path, name) in enumerate(plain.items())
    }


def _warn_of_order(first: str, second: str) -> None:
    """A task, so that it is silent for labels that are written with their file and row."""
    message = (
        f"These results follow the files in natural order, {first} before {second}. pandas, "
        "polars and DuckDB read them in another order, so matching by position may pair the wrong "
        "rows. Pass a list of the files in the order you want, or write the results to Parquet "
        "with write_labels, which adds each one's file and row."
    )
    if task_worker() is None:
        warnings.warn(message, stacklevel=1)
    else:
        from distributed import warn

        warn(message)


def _after(block: Any, _: None) -> Any:
    return block
