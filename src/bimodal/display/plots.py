"""Plots of a model and of a sweep."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bimodal.display.html import feature_names, shorten
from bimodal.display.plot_sample import principal_plane, sample_for_plot
from bimodal.display.status import Status
from bimodal.execution.executor import open_executor
from bimodal.rows.gaps import filled
from bimodal.sources import open_source
from bimodal.sources.features import listed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from bimodal.kernels.arrays import Doubles
    from bimodal.model import Model

_MAX_LINES, _MAX_NUMBERED, _MAX_TICKS = 10, 40, 20


class ModelPlots:
    """What `Model.plot` offers. Each method draws on `ax` or a new figure, and returns the axes.

    Needs matplotlib: `pip install "bimodal[plot]"`.
    """

    def __init__(self, model: Model) -> None:
        self._model = model

    def convergence(self, ax: Axes | None = None) -> Axes:
        """Inertia against time: each lane's and the incumbent's estimates, and the exact passes."""
        status, ax = Status.after(self._model.history), ax or _new_axes()
        for place, trace in enumerate(status.lanes.values()):
            label = None if place else "lanes"
            ax.plot(trace.seconds, trace.inertias, ".-", lw=0.8, alpha=0.6, label=label)
        if (best := status.incumbent).seconds:
            ax.step(best.seconds, best.inertias, "k.-", where="post", label="incumbent")
        if (passes := status.passes).seconds:
            ax.plot(passes.seconds, passes.inertias, "D", color="crimson", label="pass")
        ax.axhline(self._model.inertia, color="gray", linestyle=":", label="result")
        ax.ticklabel_format(axis="y", useOffset=False)
        ax.set(xlabel="seconds", ylabel="inertia")
        ax.legend()
        return ax

    def sizes(self, ax: Axes | None = None) -> Axes:
        """Each cluster's share of the rows and of the inertia, on a log scale if need be."""
        model, ax = self._model, ax or _new_axes()
        clusters, few = np.arange(len(model.counts)), len(model.counts) <= 50
        rows = 100 * model.counts / model.counts.sum()
        ax.bar(clusters, rows, width=0.8 if few else 1.0, alpha=0.6, label="rows")
        inertias = 100 * model.inertias / (model.inertia or 1)
        ax.plot(clusters, inertias, "o", color="C1", markersize=6 if few else 2, label="inertia")
        if rows.max() > 100 * rows[rows > 0].min():
            ax.set_yscale("log")
        _whole_ticks(ax.xaxis)
        ax.set(xlabel="cluster", ylabel="share (%)", xlim=(-0.6, len(clusters) - 0.4))
        ax.legend()
        return ax

    def centers(self, ax: Axes | None = None, *, scaled: bool | None = None) -> Axes:
        """The centres' profiles over the features: lines for up to ten clusters, else a heat map.

        Parameters
        ----------
        scaled
            Show each feature in standard deviations of the centres, so that features in different
            units compare. By default heat maps are scaled, as are the lines of a model fitted with
            `standardize=True`.
        """
        model, ax = self._model, ax or _new_axes()
        values, label, as_lines = model.centers, "value", len(model.centers) <= _MAX_LINES
        if scaled is None:
            scaled = not as_lines or model.standardize
        if scaled:
            values = values - values.mean(axis=0)
            values /= np.abs(values).max(axis=0).clip(1e-300)  # so that squares stay finite
            values, label = values / values.std(axis=0).clip(1e-300), "standard deviations"
        if as_lines:
            marker = "o" if values.shape[1] <= _MAX_TICKS else None
            ax.plot(values.T, marker=marker, label=[str(at) for at in range(len(values))])
            ax.legend(title="cluster", loc="upper left", bbox_to_anchor=(1, 1))
            ax.set_ylabel(label)
        else:
            colors: Any = {"cmap": "RdBu_r", "vmin": -3, "vmax": 3} if scaled else {}
            image = ax.imshow(values, aspect="auto", interpolation="nearest", **colors)
            ax.figure.colorbar(image, ax=ax, label=label)
            _whole_ticks(ax.yaxis)
            ax.set_ylabel("cluster")
        _whole_ticks(ax.xaxis)
        if (names := model.features.names) is not None:
            ticks = range(0, len(names), -(-len(names) // _MAX_TICKS))
            texts = [shorten(names[at]) for at in ticks]
            ax.set_xticks(ticks, texts, rotation=45, ha="right", parse_math=False)
        ax.set_xlabel("feature")
        return ax

    def clusters(
        self,
        X: Any,
        ax: Axes | None = None,
        *,
        features: Sequence[int | str] | None = None,
        max_rows: int = 5000,
        client: Any = None,
        **options: Any,
    ) -> Axes:
        """A sample of the rows of `X` in two dimensions, coloured by cluster. Reads `X` once.

        Small clusters get more than their share of the sample, so that each can be seen.

        Parameters
        ----------
        X
            Anything that `fit` takes, with the fitted features.
        features
            Two names or positions to use as the axes. By default, rows of more than two features
            are projected on the sample's principal components.
        max_rows
            The most rows to hold and draw.
        client, **options
            As in `fit`.
        """
        model, names = self._model, feature_names(self._model)
        columns = _choose_columns(features, names)
        if features is not None and np.isnan(model.centers[0, columns]).any():
            raise ValueError(f"features names one of the model's missing_features: {features!r}.")
        columns = None if model.missing_features and features is None else columns
        if max_rows < 1:
            raise ValueError(f"max_rows must be at least 1, not {max_rows}.")
        source = open_source(X, fitted=model.features, **options)
        if source.sparse:
            raise TypeError("plot.clusters does not take sparse rows. Pass a dense sample of them.")
        with open_executor(client, source) as executor:
            centers = model.positions
            rows, labels, _ = sample_for_plot(
                executor, source, centers, model.space, max_rows, model.position_prices
            )
        if model.space.ignores_gaps:  # a row is drawn level with its centre where it has no value
            rows = filled(rows, model.centers, labels)
        k, points = len(centers), np.concatenate([model.centers, rows], dtype=np.float64)
        if columns is not None:
            points, titles = points[:, columns], [shorten(names[at]) for at in columns]
        elif len(names) == 1:
            points, titles = np.c_[points, np.r_[:k, labels]], [shorten(names[0]), "cluster"]
        else:
            points = model.space.enter_centers(points)
            mean, plane, shares = principal_plane(np.r_[points, points[:1]])  # at least two rows
            points = (points - mean) @ plane / model.space.unit
            titles = [f"component {at + 1} ({shares[at]:.0%} of variance)" for at in (0, 1)]
        ax = ax or _new_axes()
        _scatter(ax, points[:k], points[k:], labels)
        ax.set_xlabel(titles[0], parse_math=False)
        ax.set_ylabel(titles[1], parse_math=False)
        return ax


def plot_scores(
    ks: Sequence[int], scores: dict[str, Sequence[float]], marked: int, axes: Sequence[Axes] | None
) -> list[Axes]:
    """One chart for each score against k, with a line at the `marked` k."""
    if axes is None:
        axes = _pyplot().subplots(1, len(scores), figsize=(11, 3.2), layout="constrained")[1]
    for ax, (name, values) in zip(axes, scores.items(), strict=True):
        ax.plot(ks, values, marker="o", markersize=4 if len(ks) <= 50 else 0)
        ax.axvline(marked, color="gray", linestyle=":", label=f"suggested k = {marked}")
        if name == "inertia" and max(values) > 30 * min(values) > 0:
            ax.set_yscale("log")
        _whole_ticks(ax.xaxis)
        ax.set(xlabel="k", ylabel=name)
    axes[0].legend()
    return list(axes)


def _choose_columns(features: Sequence[int | str] | None, names: list[str]) -> list[int] | None:
    if features is None:
        return [0, 1] if len(names) == 2 else None
    places: dict[int | str, int] = {name: at for at, name in enumerate(names)}
    places |= {at: at % len(names) for at in range(-len(names), len(names))}
    if isinstance(features, str) or len(features) != 2 or not set(features) <= set(places):
        raise ValueError(
            f"features must be two names or positions among the model's {len(names)} features "
            f"({listed(names)}), not {features!r}."
        )
    return [places[feature] for feature in features]


def _scatter(ax: Axes, centers: Doubles, rows: Doubles, labels: Any) -> None:
    palette = _pyplot().get_cmap("tab10" if len(centers) <= 10 else "tab20")
    colors = palette(_color_apart(centers, palette.N)[labels])
    ax.scatter(rows[:, 0], rows[:, 1], c=colors, s=7, linewidths=0, rasterized=True)
    if len(centers) > _MAX_NUMBERED:
        ax.scatter(centers[:, 0], centers[:, 1], c="black", marker="+", s=12, linewidths=0.6)
        return
    ax.update_datalim(centers)
    box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "alpha": 0.75, "linewidth": 0}
    for cluster, (x, y) in enumerate(centers):
        ax.text(x, y, str(cluster), ha="center", va="center", fontsize=8, bbox=box)


def _color_apart(centers: Doubles, n_colors: int) -> Any:
    """Once the colours run out, give each cluster the one whose nearest use is farthest away."""
    colors, places = np.arange(len(centers)), centers - centers[0]
    places /= np.ptp(places, axis=0).clip(1e-300)
    for cluster in range(n_colors, len(centers)):
        gaps = np.full(n_colors, np.inf)
        np.minimum.at(gaps, colors[:cluster], np.hypot(*(places[:cluster] - places[cluster]).T))
        colors[cluster] = gaps.argmax()
    return colors


def _whole_ticks(axis: Any) -> None:
    axis.set_major_locator(_pyplot().MaxNLocator("auto", integer=True, min_n_ticks=1))


def _new_axes() -> Axes:
    ax: Axes = _pyplot().subplots(layout="constrained")[1]
    return ax


def _pyplot() -> Any:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError('Plots need matplotlib: pip install "bimodal[plot]".') from error
    return pyplot
