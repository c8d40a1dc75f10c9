"""The two ways to use an input: as a source to fit, or to give a result for each row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from bimodal.sources.containers import open_container
from bimodal.sources.gpu import place
from bimodal.sources.reader import Options, Output, Reader, RowFunction
from bimodal.sources.source import Source


def open_source(
    X: Any,
    *,
    sample_weight: Any = None,
    device: str | None = None,
    in_part: bool = False,
    **options: Any,
) -> Source:
    """Plan the batches of `X` without reading its rows.

    `options` are those of `Options`. `in_part` says that only some batches may be read.

    >>> source = open_source([[0, 1], [2, 3], [4, 5]])
    >>> source.n_rows, source.n_features
    (3, 2)
    """
    reader = _open(X, Options(sample_weight, **options))
    return place(reader, device, in_part).source(sample_weight)


def map_rows(
    X: Any, fn: RowFunction, outputs: Sequence[Output], *, device: str | None = None, **options: Any
) -> tuple[Any, ...]:
    """Apply `fn` to every piece of `X`, giving each output in the container that suits `X`.

    Input in memory is read at once; lazy input is read when the results are computed.

    >>> map_rows([[0, 1], [2, 3]], lambda rows: [rows.sum(1)], [Output("sum", "i4")])
    (array([1, 5], dtype=int32),)
    """
    return place(_open(X, Options(None, **options)), device).map(fn, outputs)


def _open(X: Any, options: Options) -> Reader:
    reader = open_container(X, options)
    if options.fitted is not None:
        options.fitted.check(reader.features)
    return reader
