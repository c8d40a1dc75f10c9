"""Which file and row each result of several files belongs to."""

from __future__ import annotations

import itertools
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
    origins = _origins.get(_name(result)) if dask.is_dask_collection(result) else None
    return (result if origins is None else vars(result).get("_unwarned", result)), origins


def _name(result: Any) -> str:
    keys = result.__dask_keys__()
    while isinstance(keys, list) and keys:
        keys = keys[0]
    return str(keys)


class SeveralFiles:
    """A reader whose `streams` each have a `file`, or `files` that hold one row each.

    Each of `groups` holds the files that one of the caller's paths stands for.
    """

    def __init__(self, reader: Any, groups: Sequence[Sequence[File]]) -> None:
        self.reader, self.features, self.groups = reader, reader.features, groups

    def source(self, weights: Any) -> Source:
        source: Source = self.reader.source(weights)
        return source

    def map(self, fn: RowFunction, outputs: Sequence[Output]) -> tuple[Any, ...]:
        results = list(self.reader.map(fn, outputs))
        origins = self._find_origins(results[0])
        has_index = is_instance(results[0], "dask.dataframe", "Series", "DataFrame")
        if not has_index and (pair := self._disputed()):
            warned = dask.delayed(_warn_of_order, pure=False)(*pair)
            for i, result in enumerate(results):
                array = as_graph_array(result)
                results[i] = for_user(array.map_blocks(_after, warned, meta=array._meta))
                results[i]._unwarned = result
        _origins.update((_name(result), origins) for result in results)
        while len(_origins) > _REMEMBERED:
            _origins.popitem(last=False)
        return tuple(results)

    def _find_origins(self, result: Any) -> Origins:
        streams = self.reader.streams
        lengths = [stream.n_rows for stream in streams]
        if None in lengths and result.numblocks[0] != len(streams):
            lengths = list(dask.compute(*(dask.delayed(_count)(stream) for stream in streams)))
        files: list[File] = []
        runs, run_lengths = [], []
        for stream, length in zip(streams, lengths, strict=True):
            own = getattr(stream, "files", None)
            for file in own or [stream.file]:
                if not files or file is not files[-1]:
                    files.append(file)
                runs.append(len(files) - 1)
                run_lengths.append(1 if own else length)
        names = _relative_names([file.path for group in self.groups for file in group])
        return Origins([names[file.path] for file in files], np.array(runs, np.intp), run_lengths)

    def _disputed(self) -> tuple[str, str] | None:
        """Two files that an alphabetical order takes the other way round."""
        for group in self.groups:
            for first, second in itertools.pairwise(file.path for file in group):
                if second < first:
                    names = _relative_names([first, second])
                    return names[first], names[second]
        return None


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
