"""`fit`: checking what was asked for, and running it."""

from __future__ import annotations

import dataclasses
import hashlib
import math
import os
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, Literal

from bimodal import options
from bimodal.algorithms import SOSK, Algorithm, Lloyd, resolve_algorithm
from bimodal.display.watching import watch
from bimodal.events import Callback, Finished, Stopped
from bimodal.model import Model, make_model
from bimodal.parallel.checkpoint import Checkpoint
from bimodal.parallel.coordinator import fit_default
from bimodal.parallel.executor import open_executor
from bimodal.parallel.iterating import fit_by_passes
from bimodal.parallel.run import Outcome, Run, Settings, Stop
from bimodal.parallel.stepping import fit_by_steps
from bimodal.parallel.stopping import best_so_far
from bimodal.parallel.strategies import ONE_LANE, STRATEGIES
from bimodal.parallel.timing import choose_effort
from bimodal.search.space import Metric
from bimodal.sources import Source, open_source

if TYPE_CHECKING:
    from distributed import Client

_SECONDS_AFTER_INTERRUPT = 1.0  # spent on making a model of what there is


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
    metric: str = "euclidean",
    standardize: bool = False,
    feature_dim: Any = None,
    columns: Any = None,
    variables: Any = None,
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
        Centres or a `Model` to start from. The result is at least as good.
    metric
        `"euclidean"`, or `"cosine"` for spherical k-means.
    standardize
        Whether to give each feature unit variance first. Centres stay in the input's units.
    feature_dim
        The dimension of a `DataArray` that holds the features.
    columns
        The columns of a table that are the features.
    variables
        The variables of a `Dataset` that are the features.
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
    with open_run(
        X,
        k,
        effort=effort,
        time_limit=time_limit,
        max_passes=max_passes,
        algorithm=algorithm,
        strategy=strategy,
        n_lanes=n_lanes,
        random_state=random_state,
        sample_weight=sample_weight,
        init=init,
        metric=metric,
        standardize=standardize,
        feature_dim=feature_dim,
        columns=columns,
        variables=variables,
        storage_options=storage_options,
        progress=progress,
        callback=callback,
        checkpoint=checkpoint,
        client=client,
        device=device,
    ) as run:
        model = _complete(run)
    warn_of_surprises(run, model)
    return model


@contextmanager
def open_run(
    X: Any,
    k: int,
    *,
    progress: bool | None = None,
    callback: Callback | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    client: Client | Literal[False] | None = None,
    init: Any = None,
    **given: Any,
) -> Iterator[Run]:
    """Check the options of `fit`, open the source, and hold an executor. Reads no rows."""
    began = time.time()
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function that takes an event, not {callback!r}.")
    saved = None if checkpoint is None else Checkpoint(checkpoint)
    if saved is not None and saved.resumed and given.get("random_state") is None:
        given["random_state"] = saved.get("identity")["random_state"]
    settings, of_source = _check_settings(k, **given)
    in_part = settings.time_limit is not None or (settings.max_passes or 1) < 1
    source = open_source(X, in_part=in_part, **of_source)
    settings = _fit_to_source(settings, source, init)
    if saved is not None:
        saved.claim(_identity(settings, source, given.get("sample_weight") is not None))
    with open_executor(client, source) as executor, watch(progress, executor.client) as observers:
        callbacks = [*observers] if callback is None else [*observers, callback]
        run = Run(executor, source, settings, callbacks, saved, began)
        try:
            yield run
        finally:
            run.pool = None  # it refers back to the run, which would keep the rows alive


def _check_settings(
    k: int,
    effort: float = 1.0,
    time_limit: float | None = None,
    max_passes: float | None = None,
    algorithm: str | Algorithm = "auto",
    strategy: str = "auto",
    n_lanes: int | None = None,
    random_state: Any = None,
    metric: str = "euclidean",
    standardize: bool = False,
    **others: Any,
) -> tuple[Settings, dict[str, Any]]:
    cosine = options.one_of("metric", metric, ("euclidean", "cosine")) == "cosine"
    if n_lanes is not None:
        n_lanes = options.whole_number("n_lanes", n_lanes, 1, options.MAX_LANES)
    if options.one_of("strategy", strategy, STRATEGIES) in ONE_LANE and (n_lanes or 1) > 1:
        raise ValueError(
            f"strategy={strategy!r} has one lane, but n_lanes is {n_lanes}. "
            "Leave out n_lanes, or choose 'competitive', 'collective' or 'hybrid'."
        )
    settings = Settings(
        options.whole_number("k", k, 1, options.MAX_K),
        options.positive_number("effort", effort),
        None if max_passes is None else options.positive_number("max_passes", max_passes),
        Metric(cosine, options.flag("standardize", standardize)),
        options.choose_seed(random_state),
        algorithm=resolve_algorithm(algorithm),
        strategy=strategy,
        n_lanes=n_lanes,
        time_limit=None
        if time_limit is None
        else options.positive_number("time_limit", time_limit),
    )
    if settings.algorithm is not None:
        settings.algorithm.check(settings.k, strategy, n_lanes)
    return settings, others


def _fit_to_source(settings: Settings, source: Source, init: Any) -> Settings:
    k, metric = settings.k, settings.metric
    options.check_size(k, source.n_features)
    if settings.time_limit is not None:
        settings = settings._replace(effort=choose_effort(source, k, settings.time_limit))
    if init is None:
        return settings
    init = init.centers if isinstance(init, Model) else init
    need_direction = metric.cosine and not metric.standardize
    return settings._replace(
        init=options.starting_centers(init, k, source.n_features, need_direction)
    )


def _identity(settings: Settings, source: Source, weighted: bool) -> dict[str, Any]:
    """All that must be the same for a checkpoint to be resumed, under the names users know."""
    from importlib.metadata import PackageNotFoundError, version

    named = settings._asdict()
    if settings.time_limit is not None:
        del named["effort"]
    named["random_state"] = named.pop("seed")
    named["metric"] = "cosine" if settings.metric.cosine else "euclidean"
    named["algorithm"] = repr(settings.algorithm or "auto")
    named["standardize"] = settings.metric.standardize
    if settings.init is not None:
        named["init"] = f"centres {hashlib.sha256(settings.init.data).hexdigest()[:12]}"
    named["sample_weight"] = "given" if weighted else None
    named["shape"] = (source.n_rows, source.n_features)
    named["columns"] = source.feature_names
    with suppress(PackageNotFoundError):
        named["bimodal's version"] = version("bimodal")
    return {**source.layout, **named}


def _run_algorithm(run: Run) -> Outcome:
    if (algorithm := run.settings.algorithm) is None:
        return fit_default(run)
    if isinstance(algorithm, Lloyd | SOSK):
        return fit_by_passes(run, algorithm)
    return fit_by_steps(run, algorithm)


def _complete(run: Run) -> Model:
    try:
        try:
            outcome = _run_algorithm(run)
            if outcome.exact:
                run.verify()
            stopped: Stopped = "time_limit" if run.short_of_time else None
        except Stop:
            found, stopped = best_so_far(run), "callback"
            assert found is not None, "a fit stops only once it has rows"
            outcome = found
        run.save()
        return finish(run, outcome, stopped)
    except KeyboardInterrupt as interrupt:
        interrupt.model = None  # type: ignore[attr-defined]
        with suppress(Exception):  # nothing may take the interrupt's place
            run.save()
        with suppress(Exception):
            if found := best_so_far(run, _SECONDS_AFTER_INTERRUPT):
                interrupt.model = finish(run, found, "interrupt")  # type: ignore[attr-defined]
                interrupt.add_note(
                    "The fit stopped early. The best model so far is this exception's `model`: "
                    "at a prompt, `sys.last_value.model`."
                )
        raise


def finish(run: Run, outcome: Outcome, stopped: Stopped = None) -> Model:
    """Announce the end of the fit and make its model."""
    measured, exact = outcome.measured, outcome.exact and run.verified
    inertia = measured.space.report(measured.tally.inertia)
    if not math.isfinite(inertia):
        raise OverflowError(
            "The inertia is beyond float64, whose largest value is 1.8e308. Divide the data or "
            "the weights by a constant, or pass standardize=True."
        )
    model = make_model(measured, exact, run.settings.seed, (), run.source.features)
    run.notify(Finished(run.seconds, model.inertia, tuple(model.counts.tolist()), exact, stopped))
    return dataclasses.replace(model, history=run.history.events())


def warn_of_surprises(run: Run, model: Model) -> None:
    if run.n_partial:
        warnings.warn(
            f"{run.n_partial:,} rows are partly missing and were skipped whole. "
            "Fill in or drop the features that are missing to keep them.",
            stacklevel=3,
        )
    if not model.weights.all():
        k, n_used = len(model.weights), int((model.weights > 0).sum())
        warnings.warn(
            f"Only {n_used} distinct clusters were found for k={k}: "
            f"{'the data has' if model.exact else 'the rows sampled have'} too few distinct rows. "
            "The other centres are spare, and have no weight.",
            stacklevel=3,
        )
