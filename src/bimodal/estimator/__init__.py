"""A scikit-learn estimator, for code written for scikit-learn's or dask-ml's `KMeans`."""

from bimodal.sources.kinds import require

require("bimodal.KMeans", "sklearn", "sklearn")

from bimodal.estimator.kmeans import KMeans  # noqa: E402

__all__ = ["KMeans"]
