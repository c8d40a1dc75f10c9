"""From the options that users give to the settings of a run."""

from __future__ import annotations

import hashlib
from typing import Any, NamedTuple

from bimodal import options
from bimodal.algorithms import Algorithm, resolve_algorithm
from bimodal.fitting.budget import choose_effort
from bimodal.fitting.run import Settings
from bimodal.fitting.strategies import ONE_LANE, STRATEGIES
from bimodal.rows.space import Metric
from bimodal.sources import Source


class Numbered(NamedTuple):
    """An `init` whose centres pass their numbers on to the result."""

    centers: Any


def check_settings(
    k: int,
    effort: float,
    max_passes: float | None,
    metric: str | None,
    standardize: bool | None,
    random_state: Any,
) -> Settings:
    """The options that `fit` and `sweep` share."""
    metric = "euclidean" if metric is None else metric
    cosine = options.one_of("metric", metric, ("euclidean", "cosine")) == "cosine"
    return Settings(
        options.whole_number("k", k, 1, options.MAX_K),
        options.positive_number("effort", effort),
        None if max_passes is None else options.positive_number("max_passes", max_passes),
        Metric(cosine, standardize is not None and options.flag("standardize", standardize)),
        options.choose_seed(random_state),
    )


def check_search(
    settings: Settings,
    algorithm: str | Algorithm,
    strategy: str,
    n_lanes: int | None,
    time_limit: float | None,
) -> Settings:
    """Add the options that only `fit` has."""
    if n_lanes is not None:
        n_lanes = options.whole_number("n_lanes", n_lanes, 1, options.MAX_LANES)
    if options.one_of("strategy", strategy, STRATEGIES) in ONE_LANE and (n_lanes or 1) > 1:
        raise ValueError(
            f"strategy={strategy!r} has one lane, but n_lanes is {n_lanes}. "
            "Leave out n_lanes, or choose 'competitive', 'collective' or 'hybrid'."
        )
    if time_limit is not None:
        time_limit = options.positive_number("time_limit", time_limit)
    if (published := resolve_algorithm(algorithm)) is not None:
        published.check(settings.k, strategy, n_lanes)
    return settings._replace(
        algorithm=published, strategy=strategy, n_lanes=n_lanes, time_limit=time_limit
    )


def fit_to_source(settings: Settings, source: Source, init: Any = None) -> Settings:
    """Settle what depends on the source's shape."""
    k, metric = settings.k, settings.metric
    options.check_size(k, source.n_features)
    if settings.time_limit is not None:
        settings = settings._replace(effort=choose_effort(source, k, settings.time_limit))
    if init is None:
        return settings
    if isinstance(init, Numbered):
        settings, init = settings._replace(keeps_numbers=True), init.centers
    need_direction = metric.cosine and not metric.standardize
    return settings._replace(
        init=options.starting_centers(init, k, source.n_features, need_direction)
    )


def identity(settings: Settings, source: Source, weighted: bool) -> dict[str, Any]:
    """All that must be the same for a checkpoint to be resumed, under the names users know."""
    named = settings._asdict()
    del named["keeps_numbers"]  # no work that a checkpoint saves depends on it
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
    return {**source.layout, **named}
