"""The result of a sweep: a model and its scores for each k, and the k that they favour."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from bimodal.model import Model
from bimodal.search.lloyd import Measured
from bimodal.selection.scores import calinski_harabasz, inertia_of_one
from bimodal.selection.suggestion import Score, suggest_k

if TYPE_CHECKING:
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


def score_models(
    models: Mapping[int, Model], measured: Sequence[Measured], silhouettes: Sequence[float]
) -> Sweep:
    """`measured` and `silhouettes` are in the models' order."""
    table = [
        Score(k, model.inertia, calinski_harabasz(found), silhouette)
        for (k, model), found, silhouette in zip(models.items(), measured, silhouettes, strict=True)
    ]
    # In the space's units, since in users' the inertia of tiny values can round to zero.
    scores = [s._replace(inertia=m.tally.inertia) for s, m in zip(table, measured, strict=True)]
    return Sweep(models, table, *suggest_k(scores, inertia_of_one(measured[0])))
