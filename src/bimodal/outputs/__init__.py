"""Writing results for each row to Zarr or Parquet."""

from bimodal.outputs.labels import write_labels

__all__ = ["write_labels"]
