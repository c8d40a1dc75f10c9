"""scikit-learn's arguments as one or more calls of `bimodal.fit`."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_random_state

from bimodal import config
from bimodal.algorithms import Lloyd
from bimodal.api import fit
from bimodal.model import Model
from bimodal.outputs.labels import Labels, as_labels
from bimodal.outputs.sinks.memory import MemorySink
from bimodal.sizes.options import check_bounds

if TYPE_CHECKING:
    from bimodal.estimator.kmeans import KMeans

SEEDINGS = ("k-means++", "k-means||", "random")
_LLOYD_NAMES = ("lloyd", "elkan", "full")  # three ways to compute the same iterations
USUAL_TOL, _USUAL_N_INIT = 1e-4, 10  # the default search does better than these
_PASSED_ON = (
    *("effort", "time_limit", "max_passes", "strategy", "n_lanes", "metric"),
    *("standardize", "feature_dim", "columns", "variables", "nodata", "storage_options"),
    *("missing", "feature_weight", "size_min", "size_max"),
)


class Fitted(NamedTuple):
    model: Model
    labels: Any  # None where `predict` is to give them


def fit_model(kmeans: KMeans, X: Any, sample_weight: Any) -> Fitted:
    k = config.whole_number("n_clusters", kmeans.n_clusters, 1)
    n_init = _count_runs(kmeans)
    max_iter = config.whole_number("max_iter", kmeans.max_iter, 1)
    tol = 0.0 if kmeans.tol == 0 else config.positive_number("tol", kmeans.tol)
    lloyd = Lloyd(max_iterations=max_iter, tolerance=tol)
    seed = choose_seed(kmeans)
    given = {name: getattr(kmeans, name) for name in _PASSED_ON}
    given |= {"sample_weight": sample_weight, "progress": bool(kmeans.verbose) or None}
    plain = isinstance(kmeans.algorithm, str) and kmeans.algorithm in _LLOYD_NAMES

    remembered = kmeans.init.missing if isinstance(kmeans.init, Model) else None
    earlier = kmeans.init.bounds if isinstance(kmeans.init, Model) else None
    bounds = check_bounds(kmeans.size_min, kmeans.size_max, earlier, sample_weight is not None)
    # Where there is none, the search stands in for it.
    has_lloyd = (kmeans.missing or remembered) != "ignore" and bounds is None
    out = _checked_labels(kmeans)

    def run(number: int, is_final: bool = True, **changes: Any) -> Fitted:
        held: Any = MemorySink((out and out.keep) or None)
        labels = out if out and is_final else held
        model = fit(X, k, random_state=seed + number, labels=labels, **given | changes)
        return Fitted(model, held.values)

    def run_from_init(number: int, is_final: bool) -> Fitted:
        init = kmeans.init
        if callable(init):
            init = init(X, k, random_state=np.random.RandomState((seed + number) % 2**32))
        algorithm = (
            lloyd if plain or (has_lloyd and kmeans.algorithm == "auto") else kmeans.algorithm
        )
        numbered = init if isinstance(init, Model) else config.Numbered(init)
        return run(number, is_final, algorithm=algorithm, init=numbered)

    def best(start: Callable[[int, bool], Fitted], n_runs: int) -> Fitted:
        """Labels are written only once, so the best of several runs is repeated for them."""
        runs = ((start(number, n_runs == 1), number) for number in range(n_runs))
        fitted, number = min(runs, key=lambda pair: pair[0].model.inertia)
        return start(number, True) if out and n_runs > 1 else fitted

    if not isinstance(kmeans.init, str):
        return best(run_from_init, n_init if callable(kmeans.init) else 1)
    config.one_of("init", kmeans.init, SEEDINGS)
    if plain or kmeans.algorithm != "auto":
        if kmeans.init == "random":
            message = f"init='random' has no effect: {kmeans.algorithm} seeds itself."
            warnings.warn(message, stacklevel=3)
        algorithm = lloyd if plain else kmeans.algorithm
        return best(functools.partial(run, algorithm=algorithm), n_init)
    effort = search_effort(kmeans)
    # The first read builds the coreset, and each later one is an iteration.
    cap = np.inf if kmeans.max_passes is None else kmeans.max_passes
    max_passes = kmeans.max_passes if bounds else min(cap, max_iter + 1)
    search = functools.partial(run, 0, effort=effort, max_passes=max_passes)
    if has_lloyd and tol < USUAL_TOL and kmeans.max_passes is None and kmeans.time_limit is None:
        start = search(is_final=False).model.centers
        return run(0, algorithm=lloyd, init=start, strategy="auto", n_lanes=None)
    return search()


def choose_seed(kmeans: KMeans) -> int:
    """As in scikit-learn, `numpy.random.seed` decides a fit that has no seed of its own."""
    given = kmeans.random_state
    return config.choose_seed(check_random_state(None) if given is None else given)


def search_effort(kmeans: KMeans) -> float:
    effort = config.positive_number("effort", kmeans.effort)
    return effort * max(1, _count_runs(kmeans) / _USUAL_N_INIT)


def _count_runs(kmeans: KMeans) -> int:
    return 1 if kmeans.n_init == "auto" else config.whole_number("n_init", kmeans.n_init, 1)


def _checked_labels(kmeans: KMeans) -> Labels | None:
    """A path that cannot be written is refused before the first of any runs."""
    if kmeans.labels is None and kmeans.keep is None:
        return None
    from bimodal.outputs.ownership import check_target
    from bimodal.outputs.target import find_target

    out = as_labels(kmeans.labels, kmeans.keep)
    check_target(find_target(out.path, out.overwrite, out.storage_options))
    return out
