"""A scheduler and workers started from the command line, as on a real cluster."""

import os
import signal
import subprocess
import sys
import time
import uuid

import psutil
import pytest
from counting import bits, uniform_blocks, uniform_rows
from distributed import Client

import bimodal
from bimodal.events import BlocksRead, LegFinished, PhaseStarted

pytestmark = pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")


class Processes:
    """`dask scheduler` and `dask worker`, each a process of its own on loopback."""

    def __init__(self, folder):
        self.file, self.running = str(folder / "scheduler.json"), {}
        self._start("scheduler", "--port", "0", "--dashboard")

    def _start(self, *words):
        command = [sys.executable, "-m", "dask", *words, "--scheduler-file", self.file]
        command += ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
        env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        process = subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL)
        self.running[process.pid] = process
        return process.pid

    def add_worker(self):
        return self._start("worker", "--nthreads", "1", "--no-nanny", "--no-dashboard")

    def kill(self, pid):
        process = self.running.pop(pid)
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    processes = Processes(tmp_path_factory.mktemp("cluster"))
    try:
        processes.add_worker()
        processes.add_worker()
        with Client(scheduler_file=processes.file, set_as_default=False) as client:
            client.wait_for_workers(2)
            yield processes, client
    finally:
        for pid in list(processes.running):
            processes.kill(pid)


def bytes_held(dask_scheduler):
    return {worker.pid: worker.nbytes for worker in dask_scheduler.workers.values()}


def tasks_run(dask_worker):
    return os.getpid(), dask_worker.state.executed_count


def wait_if_held_up(block, folder):
    """While the folder holds "wait", no block after the fifth can be read."""
    if (folder / "wait").exists():
        (folder / uuid.uuid4().hex).touch()
        if len(list(folder.iterdir())) > 1 + 5 + 1:  # two workers may count at the same moment
            while (folder / "wait").exists():
                time.sleep(0.01)
    return block


def test_all_of_it_listens_on_loopback_only(cluster):
    sockets = [s for pid in cluster[0].running for s in psutil.Process(pid).net_connections()]
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


@pytest.mark.parametrize(
    ("moment", "in_memory"), [("read", False), ("search", False), ("search", True), ("pass", False)]
)
def test_losing_a_worker_and_gaining_one_changes_nothing(
    cluster, moment, in_memory, tmp_path, eventually, monkeypatch
):
    monkeypatch.setattr("bimodal.fitting.phases.search._SHORT_WORK", 0)
    processes, client = cluster
    added = []

    def replace_the_fullest_worker(event):
        if isinstance(event, PhaseStarted) and event.phase == moment != "search" and not added:
            (tmp_path / "wait").touch()
        reading = isinstance(event, BlocksRead) and (event.phase, event.done) == (moment, 5)
        if not added and (reading or (moment == "search" and isinstance(event, LegFinished))):
            held = client.run_on_scheduler(bytes_held)
            processes.kill(max(held, key=held.get))
            added.append(processes.add_worker())
            eventually(lambda: added[0] in client.run_on_scheduler(bytes_held))
            (tmp_path / "wait").unlink(missing_ok=True)

    X = uniform_blocks(15 if moment == "read" else 20)  # with 20, the first read is a short trial
    X = uniform_rows() if in_memory else X.map_blocks(wait_if_held_up, tmp_path, meta=X._meta)
    model = bimodal.fit(X, 10, random_state=0, client=client, callback=replace_the_fullest_worker)
    assert dict(client.run(tasks_run).values())[added[0]] > 0
    assert bits(model) == bits(bimodal.fit(X, 10, random_state=0, client=False))
