"""`sweep`: models for many values of k from the reads of one fit."""

from __future__ import annotations

import dataclasses
import inspect
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from bimodal import events, options
from bimodal.api import fit
from bimodal.fitting.run import Outcome, Run
from bimodal.fitting.sweep import Sweeping
from bimodal.model import Model, make_model
from bimodal.runner import open_run, warn_of_surprises
from bimodal.selection.scores import calinski_harabasz, inertia_of_one, sampled_silhouettes
from bimodal.selection.suggestion import Score, suggest_k
from bimodal.settings import check_settings, fit_to_source
from bimodal.sources import open_source

if TYPE_CHECKING:
    from distributed import Client
    from matplotlib.axes import Axes

_HEADS = ("k", "inertia", "Calinski-Harabasz", "silhouette")


class Sweep(Mapping[int, Model]):
    """The models of a sweep, by k. Printing it gives the table and the suggestion.

    Attributes
    ----------
    table : list[Score]
        A named tuple `(k, inertia, calinski_harabasz, silhouette)` for each k, in rising order.
        `pandas.DataFrame` takes the list as it is.
    suggested_k : int
        The k that the scores favour.
    reason : str
        Why, in a sentence or two.
    """

    def __init__(
        self, models: Mapping[int, Model], table: list[Score], suggested_k: int, reason: str
    ) -> None:
        self._models = dict(models)
        self.table, self.suggested_k, self.reason = table, suggested_k, reason

    def __getitem__(self, k: int) -> Model:
        return self._models[k]

    def __iter__(self) -> Iterator[int]:
        return iter(self._models)

    def __len__(self) -> int:
        return len(self._models)

    @property
    def best(self) -> Model:
        """The model of the suggested k."""
        return self[self.suggested_k]

    def plot(self, axes: Sequence[Axes] | None = None) -> list[Axes]:
        """Draw the inertia and both indices against k, and return the three axes."""
        from bimodal.display.plots import plot_scores

        ks, *scores = zip(*self.table, strict=True)
        return plot_scores(ks, dict(zip(_HEADS[1:], scores, strict=True)), self.suggested_k, axes)

    def __repr__(self) -> str:
        return (
            f"Sweep({len(self)} models, k={min(self)}..{max(self)}, suggested_k={self.suggested_k})"
        )

    def __str__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.rjust, row, widths)) for row in cells]
        return "\n".join([*lines, "", self._note()])

    def _repr_html_(self) -> str:
        from bimodal.display.html import table_html

        marked = 1 + list(self).index(self.suggested_k)
        return table_html("bimodal.Sweep", self._note(), self._cells(), marked)

    def _note(self) -> str:
        caution = "" if self.best.exact else " All figures are estimates."
        return f"Suggested k: {self.suggested_k}. {self.reason}{caution}"

    def _cells(self) -> list[Sequence[str]]:
        def cell(value: float, style: str) -> str:
            return "-" if math.isnan(value) else format(value, style)

        styles = ("d", ".7g", ".7g", ".3f")
        return [_HEADS, *(list(map(cell, score, styles)) for score in self.table)]


def sweep(
    X: Any,
    ks: Iterable[int],
    *,
    effort: float = 1.0,
    max_passes: float | None = None,
    random_state: Any = None,
    sample_weight: Any = None,
    metric: str = "euclidean",
    standardize: bool = False,
    progress: bool | None = None,
    callback: events.Callback | None = None,
    client: Client | Literal[False] | None = None,
    **source_options: Any,
) -> Sweep:
    """Fit a model for each k, score them, and suggest one.

    All values of k share the two reads of one fit, and each starts from its neighbours'
    centres. Every model is exact, and inertia never rises with k.

    Parameters
    ----------
    X
        Anything that `fit` takes.
    ks
        The numbers of clusters, such as `range(2, 21)`.
    effort, max_passes, random_state, sample_weight, metric, standardize, progress, client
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
    ks = _check_ks(ks)
    for name in source_options:
        if name in _FIT_ONLY:
            raise TypeError(f"sweep() does not take {name}, which is an option of fit() only.")
        if name == "k" or name not in inspect.signature(fit).parameters:
            raise TypeError(f"sweep() got an unexpected keyword argument {name!r}.")
    settings = check_settings(ks[-1], effort, max_passes, metric, standardize, random_state)
    source = open_source(
        X,
        sample_weight=sample_weight,
        n_centers=ks[-1],
        in_part=settings.may_read_in_part,
        **source_options,
    )
    settings = fit_to_source(settings, source)
    with open_run(source, settings, client, progress, callback) as run:
        sweeping = Sweeping(run, ks)
        run.rescue = partial(_rescue, sweeping)
        outcomes, stopped = sweeping.complete()
        for outcome in outcomes.values():
            run.confirm(outcome)
        result = _conclude(
            run, outcomes, _silhouettes(run, outcomes), "callback" if stopped else None
        )
    warn_of_surprises(run, result[max(result)])
    return result


_FIT_ONLY = frozenset({"algorithm", "strategy", "n_lanes", "init", "time_limit", "checkpoint"})


def _check_ks(ks: Iterable[int]) -> list[int]:
    if isinstance(ks, str) or not isinstance(ks, Iterable):
        raise TypeError(f"ks must be several whole numbers, such as range(2, 21), not {ks!r}.")
    if not (checked := {options.whole_number("Each k", k, 1, options.MAX_K) for k in ks}):
        raise ValueError("ks is empty. Give at least one k, such as range(2, 21).")
    return sorted(checked)


def _silhouettes(run: Run, outcomes: dict[int, Outcome]) -> list[float]:
    assert run.coreset is not None
    measured, seed = [outcome.measured for outcome in outcomes.values()], run.settings.seed
    call = (run.coreset(), measured[0].space, [each.centers for each in measured], seed)
    (silhouettes,) = run.executor.map("silhouette", sampled_silhouettes, [call], small=True)
    return list(silhouettes)


def _rescue(sweeping: Sweeping, run: Run, patience: float | None) -> dict[str, Any]:
    """What an interrupted sweep has reached. Silhouettes would need the workers."""
    outcomes = sweeping.at_hand() if patience is None else sweeping.from_coreset(patience)
    if not outcomes:
        return {"sweep": None, "model": None}
    found = _conclude(run, outcomes, [math.nan] * len(outcomes), "interrupt")
    return {"sweep": found, "model": found.best}


def _conclude(
    run: Run, outcomes: dict[int, Outcome], silhouettes: list[float], stopped: events.Stopped
) -> Sweep:
    measured = [outcome.measured for outcome in outcomes.values()]
    models, table, ends = {}, [], {}
    for (k, (found, exact)), silhouette in zip(outcomes.items(), silhouettes, strict=True):
        model = make_model(found, exact, run.settings, run.source.features)
        counts = tuple(model.counts.tolist())
        ends[k] = events.Finished(run.seconds, model.inertia, counts, exact, stopped)
        history = (*_events_of(k, run.history.events()), ends[k])
        models[k] = dataclasses.replace(model, history=history)
        table.append(Score(k, model.inertia, calinski_harabasz(found), silhouette))
    # In the space's units, since in users' the inertia of tiny values can round to zero.
    scores = [s._replace(inertia=m.tally.inertia) for s, m in zip(table, measured, strict=True)]
    suggested_k, reason = suggest_k(scores, inertia_of_one(measured[0]))
    run.finish(ends[suggested_k])
    return Sweep(models, table, suggested_k, reason)


def _events_of(k: int, history: Iterable[events.Event]) -> Iterator[events.Event]:
    """The shared reads, and the search for this k."""
    searching = None
    for event in history:
        if isinstance(event, events.SweepStep):
            searching = event.k
        elif isinstance(event, events.Planned | events.BlocksRead):
            yield event
        elif isinstance(event, events.PhaseStarted) and event.phase != "search":
            searching = None
            yield event
        elif searching == k:
            yield event
