"""The two ways to use an input: as a source to fit, or to give a result for each row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bimodal.sources.containers import open_container
from bimodal.sources.gpu import place
from bimodal.sources.graphs.guards import guarded
from bimodal.sources.kinds import is_instance
from bimodal.sources.nodata import MaskedReader, checked_nodata, stored_dtypes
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
    opening = _checked(Options(_real_weights(sample_weight), **options))
    source = _open(X, opening, device, in_part).source(opening.weights)
    if not (nodata := opening.remembered("nodata")):
        return source
    features = replace(source.features, options={**source.features.options, **nodata})
    # As text, since False equals 0.
    layout = {**source.layout, "nodata": f"{nodata['nodata']!r}".removesuffix(".0")}
    return replace(source, features=features, layout=layout)


def map_rows(
    X: Any, fn: RowFunction, outputs: Sequence[Output], *, device: str | None = None, **options: Any
) -> tuple[Any, ...]:
    """Apply `fn` to every block of `X`, giving each output in the container that suits `X`.

    Input in memory is read at once; lazy input is read when the results are computed.

    >>> map_rows([[0, 1], [2, 3]], lambda rows: [rows.sum(1)], [Output("sum", "i4")])
    (array([1, 5], dtype=int32),)
    """
    return _open(X, _checked(Options(None, **options)), device).map(fn, outputs)


def _checked(options: Options) -> Options:
    if options.nodata is None:
        return options
    return options._replace(nodata=checked_nodata(options.nodata))


def _open(X: Any, options: Options, device: str | None, in_part: bool = False) -> Reader:
    opened = open_container(X, options)
    if options.fitted is not None:
        options.fitted.check(opened.features)
    reader = place(opened, device, in_part)
    # Zarr and xarray input is guarded where it is opened, since paths also lead there.
    if _is_dask(X) and not is_instance(X, "xarray", "DataArray", "Dataset"):
        reader = guarded(reader, X)
    if _is_dask(weights := options.weights):
        is_labelled = is_instance(weights, "xarray", "DataArray")
        reader = guarded(reader, weights.variable if is_labelled else weights)
    marker = options.get("nodata")
    # A reader that unpacks values applies the marker first, and says so in its features.
    if marker is None or marker is False or "nodata" in opened.features.options:
        return reader
    return MaskedReader(reader, marker, stored_dtypes(opened))


def _is_dask(value: Any) -> bool:
    return hasattr(type(value), "__dask_graph__")


def _real_weights(weights: Any) -> Any:
    """Weights with their own markers and packing applied."""
    if is_instance(weights, "zarr", "Array"):
        from bimodal.sources.arrays.zarr import open_weights

        return open_weights(weights)
    if is_instance(weights, "xarray", "DataArray"):
        import xarray as xr

        from bimodal.sources.arrays.decoding import decode_weights

        return xr.DataArray(decode_weights(weights.variable, weights.name), weights.coords)
    return weights
