"""HTML views of a model and of a sweep, for notebooks. Every cell of text is escaped."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING

import numpy as np

from bimodal.display.status import Status, duration

if TYPE_CHECKING:
    from bimodal.model import Model

_MAX_CLUSTERS, _MAX_FEATURES, _MAX_NAME = 20, 6, 24


def model_html(model: Model) -> str:
    """The fit in a few figures, then a row for each cluster: of many, the largest and smallest."""
    (k, width), n_rows = model.centers.shape, int(model.counts.sum())
    facts = {
        "inertia": f"{model.inertia:,.7g} ({'exact' if model.exact else 'estimated'})",
        "rows": f"{n_rows:,}",
        "rows skipped": f"{model.n_skipped:,}",
    }
    if model.missing_features:
        facts["features left out"] = f"{len(model.missing_features):,}"
    if model.history:
        status = Status.after(model.history)
        facts["reads"] = f"{sum(status.reads):.3g}"
        facts["time"] = duration(status.seconds)
        if status.outcome not in (None, "finished"):
            facts["time"] += f" ({status.outcome})"
    facts["random_state"] = str(model.random_state)

    columns, names = (
        np.flatnonzero(~np.isnan(model.centers[0]))[:_MAX_FEATURES],
        feature_names(model),
    )
    names = [shorten(names[at]) for at in columns]
    more = [f"{width - len(names):,} more"] * (width > len(names))
    lines = [_line(["cluster", "rows", "share of rows", "share of inertia", *names, *more], "th")]
    shown = range(k) if k <= _MAX_CLUSTERS else [*range(_MAX_CLUSTERS - 5), -1, *range(k - 4, k)]
    for cluster in shown:
        if cluster < 0:
            lines.append(_line([f"{k - _MAX_CLUSTERS + 1:,} more"]))
            continue
        count, center = model.counts[cluster], model.centers[cluster, columns]
        lines.append(
            f"<tr>{_cells([str(cluster), f'{count:,}'])}{_share(count / max(n_rows, 1))}"
            f"{_share(model.inertias[cluster] / (model.inertia or 1))}"
            f"{_cells([f'{value:.5g}' for value in center] + ['…'] * len(more))}</tr>"
        )
    summary = "".join(
        f'<span style="margin-right: 1.5em">{name}: <b>{escape(value)}</b></span> '
        for name, value in facts.items()
    )
    return _view(f"bimodal.Model: k={k:,}, {width:,} feature{'s' * (width != 1)}", summary, lines)


def table_html(title: str, note: str, cells: Sequence[Sequence[str]], marked: int) -> str:
    """A table whose first row is its head, with one row in bold."""
    lines = [_line(row, "th" if at in (0, marked) else "td") for at, row in enumerate(cells)]
    return _view(title, escape(note), lines)


def feature_names(model: Model) -> list[str]:
    width = model.centers.shape[1]
    return list(model.features.names or (f"feature {column}" for column in range(width)))


def shorten(name: str) -> str:
    """Keeps both ends, since names often differ only in their last characters."""
    half = _MAX_NAME // 2
    return name if len(name) <= _MAX_NAME else f"{name[:half]}…{name[1 - half :]}"


def _view(title: str, note: str, lines: list[str]) -> str:
    # The classes keep MathJax from setting a name such as "$a$" as a formula.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p><b>{escape(title)}</b></p><p>{note}</p>"
        f'<table style="margin-left: 0; text-align: right">{"".join(lines)}</table></div>'
    )


def _cells(texts: Iterable[str], tag: str = "td") -> str:
    # JupyterLab typesets formulas anywhere else than in `code`, whatever the class.
    return "".join(
        f"<{tag}>{f'<code>{escape(text)}</code>' if _like_math(text) else escape(text)}</{tag}>"
        for text in texts
    )


def _like_math(text: str) -> bool:
    return "$" in text or "\\" in text


def _line(texts: Iterable[str], tag: str = "td") -> str:
    return f"<tr>{_cells(texts, tag)}</tr>"


def _share(share: float) -> str:
    percent = 100 * float(np.nan_to_num(share))
    fill = f"linear-gradient(to right, #1f77b455 {percent:.1f}%, transparent {percent:.1f}%)"
    text = "&lt;0.1%" if 0 < percent < 0.1 else f"{percent:.1f}%"
    return f'<td style="background: {fill}">{text}</td>'
