"""`fit` and `sweep`: their options, and the order in which they act."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, Literal

from bimodal.algorithms import Algorithm
from bimodal.clock import Stopwatch
from bimodal.config import (
    Numbered,
    add_bounds,
    check_against_source,
    check_ks,
    check_search,
    check_settings,
)
from bimodal.events import Callback
from bimodal.fitting.checkpoints.checkpoint import Checkpoint, identify
from bimodal.fitting.lifecycle import complete, open_run, rescue_model, warn_of_surprises
from bimodal.fitting.sweep import Sweeping
from bimodal.model import Model
from bimodal.outputs.labels import Labels, as_labels
from bimodal.outputs.sinks.memory import MemorySink
from bimodal.selection.sweep import Sweep
from bimodal.sizes.options import check_bounds
from bimodal.streaming.inputs import check_input, open_input, settle_options

if TYPE_CHECKING:
    from distributed import Client

    from bimodal.outputs.sinks.files import FileSink

_FIT_ONLY = frozenset(
    {"algorithm", "strategy", "n_lanes", "init", "time_limit", "checkpoint", "labels", "keep"}
) | {"size_min", "size_max"}


def fit(
    X: Any,
    k: int,
    *,
    effort: float = 1.0,
    time_limit: float | None = None,
    max_passes: float | None = None,
    algorithm: str | Algorithm = "auto",
    strategy: str = "auto",
    n_lanes: int | None = None,
    random_state: Any = None,
    sample_weight: Any = None,
    init: Any = None,
    metric: str | None = None,
    standardize: bool | None = None,
    missing: str | None = None,
    feature_weight: Any = None,
    size_min: float | None = None,
    size_max: float | None = None,
    feature_dim: Any = None,
    columns: Any = None,
    variables: Any = None,
    nodata: float | Literal[False] | None = None,
    storage_options: Any = None,
    labels: str | os.PathLike[str] | Labels | None = None,
    keep: Any = None,
    progress: bool | None = None,
    callback: Callback | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    client: Client | Literal[False] | None = None,
    device: str | None = None,
) -> Model:
    """Cluster the rows of `X` around `k` centres.

    `X` is read little over once where a few of its blocks stand for the rest, and otherwise twice;
    a further read is made only if it is known to pay. After Ctrl-C, the `KeyboardInterrupt` has
    the best model so far as its `model`.

    Parameters
    ----------
    X
        A NumPy, CuPy, Dask, Zarr or xarray array, a table, or the path of a file or store. Also
        a `Coreset`, an iterator of arrays or tables, or a function that returns a fresh one.
    k
        The number of clusters.
    effort
        Scales the work of the whole fit, from about 0.01 to 1000. It counts work, not seconds.
    time_limit
        Seconds for the whole call, in place of `effort`. The result is then not repeatable.
    max_passes
        A cap on reading: 1 reads once, and 0.1 reads a seeded tenth of the blocks.
    algorithm
        `"auto"`, or one as published: `"bimodalclust"`, `"bigmeans"`, `"sosk"`, `"lloyd"`, or
        an instance of `BiModalClust`, `BigMeans`, `SOSK` or `Lloyd` with its own settings.
    strategy
        `"auto"`, `"sequential"`, `"inner"`, `"competitive"`, `"collective"` or `"hybrid"`.
    n_lanes
        The number of search chains that share the work.
    random_state
        A seed, or a NumPy `Generator` or `RandomState` to draw one from.
    sample_weight
        One weight for each row, none negative.
    init
        Centres or a `Model` to start from. The result is at least as good. A model keeps its
        cluster numbers, needs its own features, and gives the defaults for `metric`,
        `standardize`, `missing`, `feature_weight`, `size_min`, `size_max`, `feature_dim`,
        `columns`, `variables` and `nodata`.
    metric
        `"euclidean"` (the default), or `"cosine"` for spherical k-means.
    standardize
        Whether to give each feature unit variance first. Centres stay in the input's units.
    missing
        `"skip"` leaves out a row with any gap, and `"ignore"` uses the values that it has. By
        default rows are skipped, unless most would be. A feature that no row has is left out.
    feature_weight
        Multiplies each feature's squared difference, after `standardize`: an array, a mapping by
        name, or a `DataArray` over the feature dimensions.
    size_min, size_max
        Bounds on each cluster's rows, or on its weight if rows have weights. The model then has
        `prices`, and the fit may take three reads.
    feature_dim
        The dimension of a `DataArray` that holds the features.
    columns
        The columns of a table that are the features.
    variables
        The variables of a `Dataset` that are the features.
    nodata
        The number that marks a missing value, or False for none. By default the data's own marker.
    storage_options
        Passed to fsspec to open a path.
    labels
        Where to write every row's label during the last read: a `.zarr`, `.parquet` or `.tif`
        path, a folder for Parquet files, or a `Labels` with more options.
    keep
        Columns or coordinates to copy beside those labels. Short for `Labels(path, keep=...)`.
    progress
        Whether to show a bar. By default, after a second, if the output is interactive.
    callback
        Called with each event of `bimodal.events`. It stops the fit by returning True.
    checkpoint
        A file that keeps the fit's progress. The same call resumes from it.
    client
        A Dask `Client`. By default the current one if there is one, else this process's
        threads. `False` always means threads.
    device
        `"cuda"` streams rows from memory or disk to an NVIDIA GPU. By default the work runs where
        the rows are: on the GPU for CuPy arrays and Dask arrays of them, else on the CPU.

    Examples
    --------
    >>> model = fit([[0.0], [1.0], [2.0], [10.0], [12.0]], k=2, random_state=0)
    >>> model.centers.tolist(), model.counts.tolist(), model.inertia
    ([[1.0], [11.0]], [3, 2], 4.0)
    """
    watch = Stopwatch()
    saved = None if checkpoint is None else Checkpoint(checkpoint)
    begun = saved.get("identity") if saved is not None and saved.resumed else {}
    if random_state is None:
        random_state = begun.get("random_state")
    earlier = init if isinstance(init, Model) else None
    if earlier is not None:  # a fit that resumes keeps the options with which it began
        if metric is None:
            metric = begun.get("metric", earlier.metric)
        if standardize is None:
            standardize = begun.get("standardize", earlier.standardize)
        missing = earlier.space.missing if missing is None else missing
        feature_weight = earlier.feature_weight if feature_weight is None else feature_weight
    settings = check_settings(k, effort, max_passes, metric, standardize, random_state, missing)
    settings = check_search(settings, algorithm, strategy, n_lanes, time_limit)
    inherited = earlier.bounds if earlier else None
    bounds = check_bounds(size_min, size_max, inherited, sample_weight is not None)
    settings = add_bounds(settings, bounds)
    X = check_input(X, settings, sample_weight, device, labels, checkpoint)
    sink = _label_sink(labels, keep, X, settings.k)
    source = open_input(
        X,
        keep=sink and sink.keep,
        ordered=sink is not None and not sink.keep,
        sample_weight=sample_weight,
        feature_dim=feature_dim,
        columns=columns,
        variables=variables,
        nodata=nodata,
        storage_options=storage_options,
        device=device,
        fitted=earlier and earlier.features,
        refits=True,
        n_centers=settings.k,
        in_part=settings.may_read_in_part,
    )
    settings = check_against_source(
        settings, source, init if earlier is None else Numbered(earlier.centers), feature_weight
    )
    settings = settle_options(settings, X, source, metric, standardize, missing, feature_weight)
    with nullcontext() if sink is None else sink.open(source, saved is not None) as opened:
        if saved is not None:
            saved.claim(identify(settings, source, sample_weight is not None))
        running = (client, progress, callback, rescue_model, saved, watch, opened)
        with open_run(source, settings, *running) as run:
            model = complete(run)
    warn_of_surprises(run, model)
    return model


def _label_sink(labels: Any, keep: Any, X: Any, k: int) -> FileSink | MemorySink | None:
    if (labels is None and keep is None) or isinstance(labels, MemorySink):
        return labels
    from bimodal.outputs.sinks.files import FileSink

    return FileSink(as_labels(labels, keep), X, k)


def sweep(
    X: Any,
    ks: Iterable[int],
    *,
    effort: float = 1.0,
    max_passes: float | None = None,
    random_state: Any = None,
    sample_weight: Any = None,
    metric: str | None = None,
    standardize: bool | None = None,
    missing: str | None = None,
    feature_weight: Any = None,
    progress: bool | None = None,
    callback: Callback | None = None,
    client: Client | Literal[False] | None = None,
    **source_options: Any,
) -> Sweep:
    """Fit a model for each k, score them, and suggest one.

    All values of k share the reads of one fit, and each starts from its neighbours'
    centres. Every model is exact, and inertia never rises with k.

    Parameters
    ----------
    X
        Anything that `fit` takes.
    ks
        The numbers of clusters, such as `range(2, 21)`.
    effort, max_passes, random_state, sample_weight, progress, client
        As in `fit`.
    metric, standardize, missing, feature_weight
        As in `fit`.
    callback
        As in `fit`. A sweep that it stops holds the values of k reached so far.
    **source_options
        `feature_dim`, `columns`, `variables`, `nodata`, `storage_options` and `device`, as in
        `fit`.

    Examples
    --------
    >>> rows = [[0.0], [1.0], [2.0], [10.0], [11.0], [20.0], [21.0], [22.0]]
    >>> models = sweep(rows, range(1, 6), random_state=0)
    >>> models.suggested_k, models[3].inertia
    (3, 4.5)
    """
    ks = check_ks(ks)
    for name in source_options:
        if name in _FIT_ONLY:
            raise TypeError(f"sweep() does not take {name}, which is an option of fit() only.")
        if name == "k" or name not in inspect.signature(fit).parameters:
            raise TypeError(f"sweep() got an unexpected keyword argument {name!r}.")
    settings = check_settings(
        ks[-1], effort, max_passes, metric, standardize, random_state, missing
    )
    source = open_input(
        X := check_input(X, settings, sample_weight, source_options.get("device")),
        sample_weight=sample_weight,
        n_centers=ks[-1],
        in_part=settings.may_read_in_part,
        **source_options,
    )
    settings, sweeping = check_against_source(settings, source, None, feature_weight), Sweeping(ks)
    settings = settle_options(settings, X, source, metric, standardize, missing, feature_weight)
    with open_run(source, settings, client, progress, callback, sweeping.rescue) as run:
        result = sweeping.complete(run)
    warn_of_surprises(run, result[max(result)])
    return result
