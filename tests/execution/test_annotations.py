"""Dask's annotations, on the input and around the call."""

from collections import Counter
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import get_worker

import bimodal

ROWS = np.random.default_rng(0).random((24 * 30, 3))
READS = []


def read_block(n_failures, block_id=None):
    number = block_id[0]
    READS.append((number, get_worker().name))
    if sum(seen == number for seen, _ in READS) <= n_failures:
        raise OSError("the store is busy")
    return ROWS[30 * number : 30 * number + 30]


def lazy_rows(n_failures=0, **annotations):
    READS.clear()
    options = {"chunks": ((30,) * 24, 3), "meta": ROWS[:0, :0], "name": f"read-{uuid4().hex}"}
    with dask.annotate(**annotations):
        return da.map_blocks(read_block, n_failures, **options)


@pytest.fixture(scope="module")
def pair(start_client):
    """Workers named 0 and 1, of which only the second has a resource."""
    with start_client() as client:
        client.sync(client.cluster.workers[1].set_resources, disk=1)
        yield client


@pytest.fixture(scope="module")
def model():
    return bimodal.fit(ROWS, 3, random_state=0, client=False)


CALLS = {
    "fit": lambda model, X, client: bimodal.fit(X, 3, client=client, effort=0.1).counts.sum(),
    "evaluate": lambda model, X, client: model.evaluate(X, client=client).counts.sum(),
    "predict": lambda model, X, client: len(client.compute(model.predict(X)).result()),
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@each_call
@pytest.mark.parametrize("derive", [lambda X: X * 2, lambda X: X - X.mean(0)], ids=["map", "mean"])
def test_the_inputs_retries_are_made(pair, model, call, derive):
    assert call(model, derive(lazy_rows(1, retries=1)), pair) == len(ROWS)


@each_call
@pytest.mark.parametrize("around", [False, True])
@pytest.mark.parametrize("annotations", [{"workers": [1]}, {"resources": {"disk": 1}}], ids=str)
def test_blocks_are_read_only_where_they_may_be(pair, model, call, around, annotations):
    X = lazy_rows(**({} if around else annotations)) + 1
    with dask.annotate(**(annotations if around else {})):
        assert call(model, X, pair) == len(ROWS)
    assert {worker for _, worker in READS} == {1}


@each_call
def test_each_block_may_have_its_own_worker(pair, model, call):
    call(model, lazy_rows(workers=lambda key: [key[1] % 3 % 2]), pair)
    assert set(READS) == {(number, number % 3 % 2) for number in range(24)}


def test_a_search_stays_on_the_workers_named_around_the_call(pair):
    def count_tasks():
        return Counter({w.name: w.state.executed_count for w in pair.cluster.workers.values()})

    before = count_tasks()
    with dask.annotate(workers=[1]):
        bimodal.fit(ROWS, 3, client=pair, time_limit=0.3)
    assert set(count_tasks() - before) == {1}
