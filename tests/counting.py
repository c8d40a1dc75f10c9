"""Rows with no structure, in blocks that count their reads in this process."""

import time
from collections import Counter

import dask.array as da
import numpy as np

READS = Counter()


def make_block(n_rows, seconds, seed, block_id=None):
    READS[block_id[0]] += 1
    time.sleep(seconds)
    return np.random.default_rng([seed, block_id[0]]).random((n_rows, 2))


def uniform_blocks(n_blocks=20, n_rows=15_000, seconds=0.0, seed=0):
    READS.clear()
    chunks = ((n_rows,) * n_blocks, (2,))
    return da.map_blocks(make_block, n_rows, seconds, seed, chunks=chunks, meta=np.empty((0, 0)))


def uniform_rows(n_blocks=20, n_rows=15_000, seed=0):
    return np.concatenate(
        [np.random.default_rng([seed, block]).random((n_rows, 2)) for block in range(n_blocks)]
    )


def inertia_of(model, rows):
    return ((rows[:, None] - model.centers) ** 2).sum(axis=2).min(axis=1).sum()


def bits(model):
    return model.centers.tobytes(), model.inertia, model.counts.tolist(), model.exact


def events_of(model, kind):
    return [event for event in model.history if isinstance(event, kind)]


def is_idle(client):
    """Whether the scheduler knows no task and no worker holds a result."""
    n_tasks = client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
    return n_tasks == 0 and not any(client.run(lambda dask_worker: len(dask_worker.data)).values())
