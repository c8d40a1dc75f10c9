"""Arrays, tables and files as batches of rows, and results back in the same container."""

from collections.abc import Mapping
from typing import Any

from bimodal.sources.csv.options import CSV
from bimodal.sources.dispatch import map_rows, open_source
from bimodal.sources.features import Features
from bimodal.sources.reader import Output
from bimodal.sources.source import Batch, Source

__all__ = [
    "CSV",
    "Batch",
    "Features",
    "Output",
    "Source",
    "map_rows",
    "open_source",
    "write_labels",
]


def write_labels(
    labels: Any,
    path: Any,
    overwrite: bool = False,
    *,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Write what `predict` or `transform` returned to a ``.zarr`` store or a ``.parquet`` file.

    Lazy labels are computed once, block by block, whatever their chunks. The result appears at
    `path` only when it is whole, and replaces an earlier one only with ``overwrite=True``.
    """
    from bimodal.sources.writing import write

    write(labels, path, overwrite, storage_options)
