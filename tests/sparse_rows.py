"""Sparse rows for tests, and what dense float64 makes of them."""

import numpy as np
import scipy.sparse


def documents(n_rows=1200, width=300, n_topics=6, seed=0, dtype=np.float64):
    """Rows of uneven length, some empty, that draw most of their features from one topic's."""
    random = np.random.default_rng(seed)
    topics = random.choice(n_topics, n_rows, p=random.dirichlet(np.full(n_topics, 8)))
    rows = np.arange(n_rows).repeat(random.integers(1, 16, n_rows) * (random.random(n_rows) > 0.02))
    own = random.integers(width, size=(n_topics, 8))[
        topics[rows], random.integers(8, size=len(rows))
    ]
    features = np.where(
        random.random(len(rows)) < 0.75, own, random.integers(width, size=len(rows))
    )
    values = random.uniform(0.5, 1.5, len(rows)).astype(dtype)
    return scipy.sparse.csr_array((values, (rows, features)), (n_rows, width))


def untidy(matrix, seed=0):
    """The same matrix with shuffled and split entries, stored zeros and 64-bit indices."""
    random, coo = np.random.default_rng(seed), matrix.tocoo()
    rows = np.r_[coo.row, coo.row, random.integers(matrix.shape[0], size=99)]
    features = np.r_[coo.col, coo.col, random.integers(matrix.shape[1], size=99)]
    values = np.r_[coo.data / 2, coo.data / 2, np.zeros(99, coo.dtype)]
    order = np.lexsort((random.random(len(rows)), rows))
    messy = scipy.sparse.csr_array(matrix.shape, dtype=matrix.dtype)
    messy.data, messy.indices = values[order], features[order].astype(np.int64)
    messy.indptr = np.searchsorted(rows[order], np.arange(matrix.shape[0] + 1))
    messy.has_canonical_format = messy.has_sorted_indices = False
    return messy


def distances(matrix, centers, weights=None, metric=None, standardize=False, feature_weight=1.0):
    """From every row to every centre, NaN for a row that must be skipped."""
    rows, shift, scale = matrix.toarray().astype(np.float64), 0.0, 1.0
    if standardize:
        whole = ~np.isnan(rows).any(axis=1)
        used = np.ones(whole.sum()) if weights is None else weights[whole]
        shift = np.average(rows[whole], 0, used)
        scale = np.sqrt(np.average((rows[whole] - shift) ** 2, 0, used))
        scale = 1 / np.where(scale > 0, scale, 1)
    rows, centers = ((each - shift) * scale * np.sqrt(feature_weight) for each in (rows, centers))
    if metric == "cosine":
        with np.errstate(invalid="ignore"):
            rows, centers = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (rows, centers))
    return np.stack([np.linalg.norm(rows - center, axis=1) for center in centers], axis=1)


def assert_exact(model, X, matrix, sample_weight=None, **options):
    """The model's figures, labels and distances for X are those of brute force on `matrix`."""
    found = distances(matrix, model.centers, sample_weight, **options)
    usable = ~np.isnan(found[:, 0])
    nearest, weights = (
        found[usable].min(axis=1),
        1 if sample_weight is None else sample_weight[usable],
    )
    labels, own = map(np.asarray, model.predict(X, return_distances=True))
    assert model.exact
    assert model.n_skipped == (~usable).sum()
    assert np.array_equal(labels >= 0, usable)
    assert np.array_equal(model.counts, np.bincount(labels[usable], minlength=model.k))
    np.testing.assert_allclose(model.inertia, (weights * nearest**2).sum(), 1e-6)
    np.testing.assert_allclose(found[usable, labels[usable]], nearest, 1e-6)
    np.testing.assert_allclose(own[usable], nearest, 1e-6, 1e-7 * nearest.max())
    return found
