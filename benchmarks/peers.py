"""The other k-means libraries, and one way to time and to score everyone."""

import time
import warnings

import numpy as np


def inertia(rows, centers):
    """Float64 inertia, from differences, with no code of ours or of any peer."""
    from scipy.spatial.distance import cdist

    step = max(1, 2**22 // max(len(centers), rows.shape[1]))
    return sum(
        cdist(np.asarray(rows[start : start + step], np.float64), centers, "sqeuclidean")
        .min(1)
        .sum()
        for start in range(0, len(rows), step)
    )


def timed(function, *args, **options):
    """Seconds and result. The pause lets the last library's idle threads stop spinning."""
    time.sleep(0.03)
    start = time.perf_counter()
    result = function(*args, **options)
    return time.perf_counter() - start, result


def ours(rows, k, seed, **options):
    import bimodal

    return bimodal.fit(rows, k, random_state=seed, **options).centers


def scikit_learn(rows, k, seed, **options):
    from sklearn.cluster import KMeans

    return KMeans(k, random_state=seed, **options).fit(rows).cluster_centers_


def mini_batch(rows, k, seed):
    from sklearn.cluster import MiniBatchKMeans

    return MiniBatchKMeans(k, random_state=seed).fit(rows).cluster_centers_


def faiss(rows, k, seed):
    """Training and labelling all rows, as every other entry does. Rows must be float32."""
    import faiss

    kmeans = faiss.Kmeans(rows.shape[1], k, seed=seed, min_points_per_centroid=1)
    kmeans.train(rows)
    kmeans.index.search(rows, 1)
    return kmeans.centroids


def dask_ml(rows, k, seed):
    from dask_ml.cluster import KMeans

    with warnings.catch_warnings(action="ignore"):
        return KMeans(k, random_state=seed).fit(rows).cluster_centers_
