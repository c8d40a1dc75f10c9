import gc
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import pytest
from counting import READS, bits, inertia_of, is_idle, uniform_blocks, uniform_rows
from distributed import Client, get_client

import bimodal
from bimodal.events import BlocksRead, LegFinished


def fit(X, **options):
    return bimodal.fit(X, 10, random_state=0, **options)


@pytest.fixture(scope="module")
def expected():
    return bits(fit(uniform_blocks(), client=False))


@pytest.fixture(scope="module")
def own(start_client):
    """A cluster that no other test file has left anything on."""
    with start_client(n_workers=3, threads_per_worker=2) as client:
        yield client


def test_the_bits_are_the_same_wherever_a_fit_runs(expected, own, client, process_client):
    for where in (own, client, process_client):
        assert bits(fit(uniform_blocks(), client=where)) == expected
    for n_threads in (1, 5):
        with dask.config.set(num_workers=n_threads):
            assert bits(fit(uniform_blocks(), client=False)) == expected


def test_arrays_in_memory_give_the_same_bits_on_a_cluster(process_client):
    rows, weights = uniform_rows(), np.arange(300_000) % 7
    here, there = (fit(rows, sample_weight=weights, client=c) for c in (False, process_client))
    assert bits(here) == bits(there)


def test_the_current_client_is_used_and_rows_stay_on_its_workers(process_client, monkeypatch):
    gathered, gather = [], process_client.gather

    def spy(*args, **options):
        gathered.append(gather(*args, **options))
        return gathered[-1]

    monkeypatch.setattr(process_client, "gather", spy)
    with process_client.as_current():
        model = fit(uniform_blocks())
    assert not READS
    assert 0 < dask.sizeof.sizeof(gathered) < 100_000  # the pool is a megabyte
    assert model.inertia == pytest.approx(inertia_of(model, uniform_rows()), rel=1e-9)


def test_each_block_is_read_twice(any_client):
    fit(uniform_blocks(), client=any_client)
    assert list(READS.values()) == [2] * 20


def test_a_mean_that_blocks_share_costs_no_further_read(any_client):
    X = uniform_blocks()
    model = fit(X - X.mean(0), client=any_client)
    assert list(READS.values()) == [2] * 20
    rows = uniform_rows()
    assert model.inertia == pytest.approx(inertia_of(model, rows - rows.mean(0)), rel=1e-9)


def test_a_persisted_array_is_not_computed_again(expected, client):
    assert bits(fit(client.persist(uniform_blocks()))) == expected
    assert list(READS.values()) == [1] * 20


def test_a_persisted_array_cannot_be_fitted_elsewhere(client, own):
    X = client.persist(da.ones((20, 2)))
    for elsewhere in (False, own):
        with pytest.raises(ValueError, match="persisted on"):
            fit(X, client=elsewhere)


def test_thousands_of_tiny_chunks_make_few_tasks(own):
    before = own.cluster.scheduler.n_tasks
    model = fit(uniform_blocks(2000, 100), client=own)
    assert own.cluster.scheduler.n_tasks - before < 250
    assert list(READS.values()) == [2] * 2000
    assert (model.exact, model.counts.sum()) == (True, 200_000)


@pytest.mark.parametrize("wrap", [np.asarray, lambda rows: da.from_array(rows, (50_000, 2))])
def test_rows_in_memory_are_sent_once(own, wrap, monkeypatch):
    sent, get = [], own.get

    def spy(graph, *args, **options):
        sent.extend(getattr(node, "value", None) for node in graph.__dask_graph__().values())
        return get(graph, *args, **options)

    monkeypatch.setattr(own, "get", spy)
    fit(wrap(uniform_rows()), client=own)
    assert sum(len(value) for value in sent if isinstance(value, np.ndarray)) == 300_000


def test_legs_are_spread_over_the_workers(client):
    def n_legs(dask_worker):
        log = dask_worker.state.log
        return sum("bimodal-leg" in str(line[0]) and "put-in-memory" in line for line in log)

    client.run(lambda dask_worker: dask_worker.state.log.clear())
    fit(uniform_blocks(2), client=client)
    assert min(client.run(n_legs).values()) >= 4


def test_fits_at_once_do_not_disturb_each_other(expected, client):
    X, other = uniform_blocks(), uniform_blocks(seed=1)
    with ThreadPoolExecutor(3) as threads:
        models = list(threads.map(lambda rows: fit(rows, client=client), [X, other, X]))
    assert list(map(bits, models)) == [expected, bits(fit(other, client=False)), expected]


def fit_in_task(on_cluster):
    return bits(fit(uniform_blocks(), client=get_client() if on_cluster else None))


@pytest.mark.parametrize("on_cluster", [False, True])
def test_fits_inside_tasks_do_not_deadlock(expected, process_client, on_cluster):
    tasks = [process_client.submit(fit_in_task, on_cluster, pure=False) for _ in range(2)]
    assert process_client.gather(tasks) == [expected] * 2


def fail_on_block_three(block, block_id=None):
    if block_id[0] == 3:
        raise OSError("the disk is gone")
    return block


@pytest.mark.parametrize("ending", ["normal", "stop", "error", "callback error", "interrupt"])
def test_nothing_stays_on_the_cluster(own, ending, eventually):
    def callback(event):
        if isinstance(event, LegFinished) and ending != "normal":
            if ending == "stop":
                return True
            raise KeyboardInterrupt if ending == "interrupt" else ZeroDivisionError
        return False

    X = uniform_blocks()
    X = X.map_blocks(fail_on_block_three, meta=X._meta) if ending == "error" else X
    gc.disable()
    try:
        try:
            kept = fit(X, client=own, callback=callback)
        except (OSError, ZeroDivisionError, KeyboardInterrupt) as error:
            kept = error  # and with it every frame of the fit
        assert isinstance(kept, bimodal.Model) == (ending in ("normal", "stop"))
        eventually(lambda: is_idle(own))
    finally:
        gc.enable()


def test_a_failing_block_is_named(any_client):
    X = uniform_blocks()
    with pytest.raises(OSError, match=r"the disk is gone\n.*block 3 \(rows 45,000 to 59,999\)"):
        fit(X.map_blocks(fail_on_block_three, meta=X._meta), client=any_client)


class Separate:
    """`dask scheduler` and `dask worker`, each a process of its own on loopback."""

    def __init__(self, folder):
        self.file, self.processes, self.workers = str(folder / "scheduler.json"), [], []
        self._start("scheduler", "--port", "0")

    def _start(self, *words):
        command = [sys.executable, "-m", "dask", *words, "--scheduler-file", self.file]
        command += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        self.processes.append(subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL))
        return self.processes[-1]

    def add_worker(self):
        self.workers.append(self._start("worker", "--nthreads", "1", "--no-nanny"))

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def separate(tmp_path_factory):
    cluster = Separate(tmp_path_factory.mktemp("cluster"))
    try:
        cluster.add_worker()
        cluster.add_worker()
        with Client(scheduler_file=cluster.file, set_as_default=False) as client:
            yield cluster, client
    finally:
        cluster.close()


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
@pytest.mark.parametrize(
    ("moment", "in_memory"), [("read", False), ("search", False), ("search", True), ("pass", False)]
)
def test_losing_a_worker_and_gaining_one_changes_nothing(separate, moment, in_memory):
    cluster, client = separate
    client.wait_for_workers(2)
    killed = []

    def kill_the_fullest_worker(event):
        reading = isinstance(event, BlocksRead) and (event.phase, event.done) == (moment, 5)
        if not killed and (reading or (moment == "search" and isinstance(event, LegFinished))):
            held = client.run_on_scheduler(
                lambda dask_scheduler: {w.pid: w.nbytes for w in dask_scheduler.workers.values()}
            )
            pid = max(held, key=held.get)
            assert pid in [worker.pid for worker in cluster.workers]
            os.kill(pid, signal.SIGKILL)
            killed.append(pid)
            cluster.add_worker()

    X = uniform_rows() if in_memory else uniform_blocks(seconds=0.01)
    model = fit(X, client=client, callback=kill_the_fullest_worker)
    assert killed
    assert bits(model) == bits(fit(X, client=False))
