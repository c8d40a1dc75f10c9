"""Arrays, tables and files as batches of rows, and results back in the same container."""

from bimodal.sources.dispatch import map_rows, open_source
from bimodal.sources.features import Features
from bimodal.sources.files.csv.options import CSV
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
]
