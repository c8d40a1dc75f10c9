"""Writing results for each row to Zarr or Parquet."""

from bimodal.sources.writing.staging import write_labels

__all__ = ["write_labels"]
