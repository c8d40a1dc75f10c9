"""Local clusters for benchmarks, and what they cost."""

import time
from contextlib import contextmanager

import dask.array as da
import numpy as np
import psutil
from distributed import Client

import bimodal

CENTERS = np.array([(20.0 * (i % 5), 20.0 * (i // 5)) for i in range(10)], np.float32)


def planted_block(n_rows, block_id=None):
    """Each row lies uniformly in the unit square about one of the centres, in turn."""
    rows = np.random.default_rng(block_id[0]).random((n_rows // 10, 10, 2), np.float32)
    rows += CENTERS - 0.5
    return rows.reshape(n_rows, 2)


def planted(n_blocks, n_rows):
    chunks, meta = ((n_rows,) * n_blocks, (2,)), np.empty((0, 0), np.float32)
    return da.map_blocks(planted_block, n_rows, chunks=chunks, meta=meta)


def warm_up():
    bimodal.fit(planted(20, 20_000), 10, client=False)


@contextmanager
def local_cluster(n_workers=2):
    """One-thread worker processes of 1 GB, with the kernels loaded."""
    warm_up()
    with Client(
        n_workers=n_workers,
        threads_per_worker=1,
        memory_limit="1GB",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as client:
        for worker in client.nthreads():
            client.submit(warm_up, workers=worker, pure=False).result()
        yield client


def cpu_seconds():
    """Of this process, which holds the client and the scheduler, and of the workers."""
    workers = psutil.Process().children(recursive=True)
    return np.array([time.process_time(), sum(sum(w.cpu_times()[:2]) for w in workers)])
