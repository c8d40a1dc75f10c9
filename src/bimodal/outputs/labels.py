"""`Labels`, which asks a fit to write them, and `write_labels` for those of `predict`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from bimodal.sources.reader import Options


@dataclass(frozen=True)
class Labels:
    """Where `fit` writes every row's label during its last read, and what goes beside it.

    Parameters
    ----------
    path
        A `.zarr` store, a `.parquet` file, a `.tif` file, or a folder of Parquet files, which has
        no suffix or ends in a slash. It may be any fsspec URL.
    keep
        Columns or coordinates to copy beside the labels. They are not features unless `columns`
        or `variables` names them.
    distances
        Whether to write each row's distance to its centre too.
    overwrite
        Whether to replace earlier labels. Anything else at `path` is never replaced.
    storage_options
        Passed to fsspec to open `path`. Those of the fit are for its input alone.

    Examples
    --------
    >>> import bimodal, pandas as pd
    >>> table = pd.DataFrame({"id": ["a", "b", "c"], "size": [1.0, 9.0, 2.0]})
    >>> out = Labels("memory://sizes.parquet", keep=["id"], distances=True, overwrite=True)
    >>> model = bimodal.fit(table, 2, labels=out)
    >>> pd.read_parquet(out.path)
      id  label  distance
    0  a      0       0.5
    1  b      1       0.0
    2  c      0       0.5
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    keep: Any = None
    distances: bool = False
    overwrite: bool = False
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)  # may be secret

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike):
            raise TypeError(
                f"labels must be a path or a bimodal.Labels, not {type(self.path).__name__}. It "
                "says where to write them; fit takes no known classes."
            )


def as_labels(labels: Any, keep: Any) -> Labels:
    """From the `labels` and `keep` of a fit."""
    if labels is None:
        raise ValueError(
            "keep= names columns to copy beside the labels, so it needs labels=, the path to write "
            "them to. To leave columns out of the fit, choose its features with columns=."
        )
    given: Labels = labels if isinstance(labels, Labels) else Labels(labels)
    own, short = (Options(keep=names).names("keep") for names in (given.keep, keep))
    if None not in (own, short) and own != short:
        raise ValueError(f"keep={short} contradicts labels=Labels(keep={own}). Give only one.")
    return replace(given, keep=own or short or [])


def write_labels(
    labels: Any,
    path: Any,
    overwrite: bool = False,
    *,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Write what `predict` or `transform` returned to Zarr, Parquet or GeoTIFF.

    `path` is a ``.zarr`` store, a ``.parquet`` or ``.tif`` file, or a folder of Parquet files,
    which has no suffix or ends in a slash.

    Lazy labels are computed once, block by block, whatever their chunks. The result appears at
    `path` only when it is whole, and replaces earlier labels only with ``overwrite=True``. Anything
    else at `path` is never replaced.
    """
    from dask import is_dask_collection, threaded
    from dask.base import get_scheduler

    from bimodal.outputs.draft import drafting
    from bimodal.outputs.target import find_target

    if isinstance(labels, tuple):
        raise TypeError(
            "Write labels and distances one at a time, each to its own path, or write the table "
            "of both that predict(X, keep=[]) gives."
        )
    target = find_target(path, overwrite, storage_options)
    target.check_suits(labels)
    is_lazy = is_dask_collection(labels)
    runs_here = not is_lazy or get_scheduler(collections=[labels]) is threaded.get
    with drafting(target) as draft:
        target.writer.write(labels, draft if runs_here else draft._replace(scheduler=None))
