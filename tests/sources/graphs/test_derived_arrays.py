"""Input that Dask has yet to work out: reductions that blocks wait for, chains and shuffles."""

import threading
import weakref
from collections import Counter

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from counting import READS, bits, inertia_of, uniform_blocks, uniform_rows

import bimodal
from bimodal.sources import open_source

N_BLOCKS = 48
# The coreset holds them all, so a fit reads them once.
ROWS = np.random.default_rng(0).random((N_BLOCKS * 20, 2)) * [1, 9]


class Tracker:
    """Counts each block's reads, and the most blocks that were alive at once."""

    def __init__(self):
        self.reads, self.most = Counter(), 0
        self._alive, self._lock = [], threading.Lock()

    def read(self, number):
        block = ROWS[20 * number : 20 * number + 20].copy()
        with self._lock:
            self.reads[number] += 1
            self._alive = [ref for ref in self._alive if ref() is not None] + [weakref.ref(block)]
            self.most = max(self.most, len(self._alive))
        return block


def read_block(block_id=None):
    return TRACKER.read(block_id[0])


@pytest.fixture
def X():
    global TRACKER
    TRACKER = Tracker()
    with dask.config.set(num_workers=2):
        yield da.map_blocks(read_block, chunks=((20,) * N_BLOCKS, (2,)), meta=np.empty((0, 0)))


def fit(X, **options):
    return bimodal.fit(X, 3, **{"random_state": 0, "client": False, "effort": 0.1} | options)


def in_two_steps(X):
    centred = X - X.mean(0)
    return centred / centred.std(0)


DERIVED = {
    "centred": (lambda X: X - X.mean(0), 1),
    "standardised": (lambda X: (X - X.mean(0)) / X.std(0), 1),
    "in two steps": (in_two_steps, 2),
    "projected": (lambda X: (X - X.mean(0)) @ np.array([[1.0], [2.0]]), 1),
    "by one number": (lambda X: X / abs(X).max(), 1),
}


@pytest.mark.parametrize(("derive", "n_stages"), DERIVED.values(), ids=DERIVED)
def test_blocks_are_not_held_while_a_reduction_is_computed(X, derive, n_stages, any_client):
    model = fit(derive(X), client=any_client)
    assert TRACKER.most <= N_BLOCKS / 4
    assert list(TRACKER.reads.values()) == [n_stages + 1] * N_BLOCKS
    assert model.inertia == pytest.approx(inertia_of(model, derive(ROWS)), rel=1e-9)


@pytest.mark.parametrize(("derive", "n_stages"), DERIVED.values(), ids=DERIVED)
def test_nor_are_they_held_by_predict(X, derive, n_stages, any_client):
    model = fit(derive(ROWS))
    labels = model.predict(derive(X))
    assert not TRACKER.reads
    found = labels.compute(scheduler=any_client or "threads")
    np.testing.assert_array_equal(found, model.predict(derive(ROWS)))
    assert TRACKER.most <= N_BLOCKS / 4
    assert list(TRACKER.reads.values()) == [n_stages + 1] * N_BLOCKS


def test_a_reduction_is_computed_once_for_both_passes(any_client):
    X, rows = uniform_blocks(), uniform_rows()
    model = fit(X - X.mean(0), client=any_client)
    assert list(READS.values()) == [1 + 2] * 20
    assert model.inertia == pytest.approx(inertia_of(model, rows - rows.mean(0)), rel=1e-9)


def test_weights_may_share_a_reduction(X):
    model = fit(ROWS)
    found = model.evaluate(X, sample_weight=X[:, 0] / X[:, 0].sum(), client=False)
    assert TRACKER.most <= N_BLOCKS / 4
    assert found.weights.sum() == pytest.approx(1)


def read_partition(number):
    return pd.DataFrame(TRACKER.read(number), columns=["a", "b"], copy=False)


def test_a_table_may_share_a_reduction(X):
    table = dd.from_map(read_partition, range(N_BLOCKS), meta={"a": float, "b": float})
    model = fit((table - table.mean()) / table.std())
    assert TRACKER.most <= N_BLOCKS / 4
    standard = (ROWS - ROWS.mean(0)) / ROWS.std(0, ddof=1)
    assert model.inertia == pytest.approx(inertia_of(model, standard), rel=1e-9)


def test_a_persisted_array_may_share_a_reduction(X, client):
    held = client.persist(X)
    model = fit(in_two_steps(held), client=client)
    labels = client.compute(model.predict(in_two_steps(held))).result()
    assert list(TRACKER.reads.values()) == [1] * N_BLOCKS
    assert bits(model) == bits(fit(in_two_steps(X)))
    assert np.bincount(labels).tolist() == model.counts.tolist()


@pytest.mark.parametrize(
    "derive",
    [
        lambda X: X.rechunk((240, 2)).map_blocks(np.negative).rechunk((20, 2)),
        lambda X: X[np.random.default_rng(0).permutation(len(X))],
    ],
    ids=["through large blocks", "shuffled"],
)
def test_rows_that_only_change_places_are_not_kept_between_passes(X, derive):
    assert not open_source(derive(X)).shared


def test_tasks_that_serve_one_block_run_inside_its_batch(X):
    source = open_source(X / da.linalg.norm(X, axis=1, keepdims=True))
    assert not source.graph
    fit(X / da.linalg.norm(X, axis=1, keepdims=True))
    assert list(TRACKER.reads.values()) == [1] * N_BLOCKS


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("method", ["disk", "tasks"])
def test_a_shuffled_table_keeps_its_rows(method, centred):
    table = dd.from_pandas(pd.DataFrame(ROWS, columns=["a", "b"]), 16)
    table = table.shuffle("a", shuffle_method=method)
    model = fit(table - table.mean() if centred else table)
    assert model.counts.sum() == len(ROWS)
    rows = ROWS - centred * ROWS.mean(0)
    assert model.inertia == pytest.approx(inertia_of(model, rows), rel=1e-9)


def test_a_shuffle_between_workers_is_left_to_the_scheduler(client):
    X = da.from_array(ROWS, (-1, 1)).rechunk((7, 2), method="p2p")
    model = fit(X, client=client)
    assert model.inertia == pytest.approx(inertia_of(model, ROWS), rel=1e-9)
