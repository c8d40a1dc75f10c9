"""Reading a source back, and three planted clusters to put in every container."""

import cloudpickle
import dask
import numpy as np

import bimodal
from bimodal.sources import Output, map_rows, open_source

y = np.repeat([0, 1, 2], [3000, 2000, 1000])
B = np.array([[0, 0], [20, 0], [0, 20]])[y] + np.random.default_rng(0).normal(size=(6000, 2))
HOLES = np.where((np.arange(6000) % 10 == 0)[:, None], np.nan, B)
W = np.linspace(1, 2, 6000)


def blocks(source):
    keys = list({key for batch in source.batches for key in batch.keys})
    values = dict(zip(keys, dask.get(dict(source.graph), keys), strict=True))
    for batch in source.batches:
        read = cloudpickle.loads(cloudpickle.dumps(batch.read))
        found = list(read(*batch.arrays, *(values[key] for key in batch.keys)))
        assert batch.n_rows in (None, sum(len(block.rows) for block in found))
        for block in found:
            assert type(block.rows) is np.ndarray
            assert block.rows.flags.c_contiguous
            assert block.rows.dtype == np.dtype(f"f{source.itemsize}")
            assert block.rows.shape[1] == source.n_features
        yield from found


def rows_of(X, **options):
    return np.concatenate([block.rows for block in blocks(open_source(X, **options))])


def weights_of(X, sample_weight, **options):
    source = open_source(X, sample_weight=sample_weight, **options)
    return np.concatenate([block.weights for block in blocks(source)])


def first_and_all(X, width=2, **options):
    """Each row's first feature, and the row itself, as two outputs of one call."""
    outputs = [Output("first", "f8"), Output("all", "f8", width)]
    return map_rows(X, lambda rows: (rows[:, 0], rows), outputs, **options)


def fit(X, k=3, **options):
    return bimodal.fit(X, k, **{"random_state": 0, "client": False, **options})


def assert_planted(X, holes=False, **options):
    """Fit and label `X`, which holds B, or HOLES. Returns the labels in their container."""
    model = fit(X, **options)
    assert model.counts.tolist() == ([2700, 1800, 900] if holes else [3000, 2000, 1000])
    assert model.n_skipped == (600 if holes else 0)
    np.testing.assert_allclose(model.inertia, 10778.634713 if holes else 11976.425244, rtol=1e-6)
    labels = model.predict(X)
    expected = np.where(np.isnan(HOLES[:, 0]), -1, y) if holes else y
    np.testing.assert_array_equal(np.asarray(labels).ravel(), expected)
    return labels
