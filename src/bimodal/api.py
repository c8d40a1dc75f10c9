"""`fit`: checking what was asked for, and running it."""

from __future__ import annotations

import secrets
from typing import Any

import numpy as np

from bimodal.model import Model, make_model
from bimodal.parallel.coordinator import Settings, run_fit
from bimodal.parallel.executor import open_executor
from bimodal.search.space import Metric
from bimodal.sources import open_source


def fit(
    X: Any,
    k: int,
    *,
    effort: float = 1.0,
    max_passes: float | None = None,
    random_state: int | None = None,
    sample_weight: Any = None,
    init: Any = None,
    metric: str = "euclidean",
    standardize: bool = False,
    client: Any = None,
    **options: Any,
) -> Model:
    """Cluster the rows of `X` around `k` centres."""
    source = open_source(X, sample_weight=sample_weight, **options)
    seed = secrets.randbits(32) if random_state is None else int(random_state)
    if init is not None:
        init = np.array(init.centers if isinstance(init, Model) else init, np.float64)
    settings = Settings(k, effort, max_passes, Metric(metric == "cosine", standardize), seed, init)
    with open_executor(client, source) as executor:
        measured, exact = run_fit(executor, source, settings)
    return make_model(measured, exact, seed, (), source.features)
