"""`fit`: its options, and the order in which they act."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, Literal

from bimodal import clock
from bimodal.algorithms import Algorithm
from bimodal.events import Callback
from bimodal.fitting.checkpoints.checkpoint import Checkpoint
from bimodal.model import Model
from bimodal.runner import complete, open_run, warn_of_surprises
from bimodal.settings import Numbered, check_search, check_settings, fit_to_source, identity
from bimodal.sources import open_source

if TYPE_CHECKING:
    from distributed import Client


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
    feature_dim: Any = None,
    columns: Any = None,
    variables: Any = None,
    nodata: float | Literal[False] | None = None,
    storage_options: Any = None,
    progress: bool | None = None,
    callback: Callback | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    client: Client | Literal[False] | None = None,
    device: str | None = None,
) -> Model:
    """Cluster the rows of `X` around `k` centres.

    `X` is read twice, and a third time only if that is known to pay. Rows with a missing value
    are skipped. After Ctrl-C, the `KeyboardInterrupt` has the best model so far as its `model`.

    Parameters
    ----------
    X
        A NumPy, CuPy, Dask, Zarr or xarray array, a table, or the path of a file or store.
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
        `standardize`, `feature_dim`, `columns`, `variables` and `nodata`.
    metric
        `"euclidean"` (the default), or `"cosine"` for spherical k-means.
    standardize
        Whether to give each feature unit variance first. Centres stay in the input's units.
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
    began = clock.now()
    saved = None if checkpoint is None else Checkpoint(checkpoint)
    if saved is not None and saved.resumed and random_state is None:
        random_state = saved.get("identity")["random_state"]
    earlier = init if isinstance(init, Model) else None
    if earlier is not None:
        metric = earlier.metric if metric is None else metric
        standardize = earlier.standardize if standardize is None else standardize
    settings = check_settings(k, effort, max_passes, metric, standardize, random_state)
    settings = check_search(settings, algorithm, strategy, n_lanes, time_limit)
    source = open_source(
        X,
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
    settings = fit_to_source(
        settings, source, init if earlier is None else Numbered(earlier.centers)
    )
    if saved is not None:
        saved.claim(identity(settings, source, sample_weight is not None))
    with open_run(source, settings, client, progress, callback, saved, began) as run:
        model = complete(run)
    warn_of_surprises(run, model)
    return model
