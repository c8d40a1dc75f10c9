"""Writing results for each row to Zarr, Parquet or GeoTIFF."""

from bimodal.outputs.labels import Labels, write_labels

__all__ = ["Labels", "write_labels"]
