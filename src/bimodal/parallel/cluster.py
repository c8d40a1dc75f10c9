"""The executor for a `distributed.Client`. Lost results are Dask's to recompute."""

from __future__ import annotations

import dataclasses
import itertools
import queue
import threading
import uuid
import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from dask._expr import LLGExpr
from dask.task_spec import DataNode, List, TaskRef
from dask.utils import format_bytes
from distributed import (
    Client,
    Future,
    KilledWorker,
    Reschedule,
    get_client,
    get_worker,
    rejoin,
    secede,
    span,
)
from distributed.protocol import pickle
from distributed.utils import thread_state

from bimodal.parallel.blas import one_blas_thread
from bimodal.parallel.compiling import compiling_seconds
from bimodal.parallel.graph import Graph, add_tree, locate, needed_tasks
from bimodal.parallel.tree import Fold, Frontier
from bimodal.sources.source import Batch, Source
from bimodal.threads import call_checked

# A worker pauses at 0.8 of its limit and is killed at 0.95, and Python itself needs some.
USABLE_MEMORY = 0.7
POLL_SECONDS = 0.02
SEALED_BYTES = 2**28  # readers may share a large object, of which each sealed one has a copy
MESSAGES_OF_ROWS = 16  # each is copied whole on its way


def _in_task() -> bool:
    return getattr(thread_state, "execution_state", None) is not None


def _address(client: Any) -> str:
    return str(client.scheduler.address)


def find_client(client: Client | Literal[False] | None, source: Source | None) -> Client | None:
    """The client to use. A fit that is itself a task stays in its worker unless told otherwise."""
    if not (client is None or client is False or isinstance(client, Client)):
        raise TypeError(f"client must be a distributed.Client, None or False, not {client!r}.")
    nodes = () if source is None else source.graph.values()
    if (held := next((node for node in nodes if isinstance(node, Future)), None)) is not None:
        owner = held.client or client or get_client()
        client = owner if client is None else client
        if client is False or _address(client) != _address(owner):
            raise ValueError(
                f"The data is persisted on the cluster of {owner!r}, and can be fitted only there. "
                "Leave out `client`, or give the array as it was before `persist`."
            )
    if client is False:
        return None
    if client is None:
        with suppress(ValueError):
            client = None if _in_task() else Client.current()
    if client is not None and client.asynchronous:
        raise ValueError("bimodal needs a blocking Client, not one with asynchronous=True.")
    return client


def _run(fn: Callable[..., Any], *args: Any) -> Any:
    with one_blas_thread:
        return call_checked(partial(_task_was_cancelled, get_worker(), thread_state.key), fn, *args)


def _task_was_cancelled(worker: Any = None, key: Any = None) -> bool:
    """Dask cannot stop a running task, so a long one asks whether it is still wanted."""
    task = (worker or get_worker()).state.tasks.get(key or thread_state.key)
    if task is not None and task.state == "cancelled":
        # Raised, since a result with rows missing could be taken up again under the same key.
        raise Reschedule
    return False


def _as_argument(arg: Any) -> Any:
    if type(arg) is list and any(isinstance(item, Future) for item in arg):
        return List(*map(_as_argument, arg))
    return TaskRef(arg.key) if isinstance(arg, Future) else arg


def _seal_readers(source: Source) -> Source:
    """Pickle each reader once a fit. The scheduler then passes on bytes, where it would rebuild
    and pickle again the tasks of every block, in every pass."""
    batches, room = [], SEALED_BYTES
    for batch in source.batches:
        if room > 0:
            sealed = pickle.dumps(batch.read)
            room -= len(sealed)
            batch = dataclasses.replace(batch, read=partial(_read_sealed, sealed))
        batches.append(batch)
    return dataclasses.replace(source, batches=batches)


def _read_sealed(sealed: bytes, *inputs: Any) -> Any:
    return pickle.loads(sealed)(*inputs)


def check_batches_fit(batches: Sequence[Batch], workers: Sequence[dict[str, Any]]) -> None:
    """Refuse a block that would kill one worker after another."""
    largest = max(batches, key=lambda batch: batch.n_bytes or 0)
    for worker in workers:
        n_at_once = min(worker["nthreads"], len(batches))
        allowed = int(USABLE_MEMORY * (worker["memory_limit"] or 0) / n_at_once)
        if allowed and largest.n_bytes and largest.n_bytes > allowed:
            raise MemoryError(
                f"Reading {largest.where} needs {format_bytes(largest.n_bytes)}, but a worker "
                f"with {format_bytes(worker['memory_limit'])} and {worker['nthreads']} thread(s) "
                f"can spare {format_bytes(allowed)} for a task. Use smaller chunks, or give each "
                "thread more memory."
            )


class ClusterExecutor:
    """See `Executor`."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._token = uuid.uuid4().hex[:16]
        self._serial = itertools.count()
        self._futures: weakref.WeakSet[Future[Any]] = weakref.WeakSet()
        self._sent: dict[Any, Future[Any]] = {}
        self._sealed: dict[int, tuple[Source, Source]] = {}
        self._placed: dict[Future[Any], str] = {}
        self._news = threading.Event()
        self._workers: dict[str, Any] | None = None
        self._exit = ExitStack()

    def __enter__(self) -> Self:
        if _in_task():
            # Waiting in one of the worker's threads could leave none to run our tasks.
            with suppress(KeyError):
                secede()
                self._exit.callback(rejoin)
        self._exit.enter_context(one_blas_thread)
        return self

    def __exit__(self, *_: object) -> None:
        for future in list(self._futures):
            future.release()
        self._sent.clear()
        self._sealed.clear()
        self._placed.clear()
        self._exit.close()

    def _new_token(self) -> str:
        return f"{self._token}{next(self._serial):016x}"

    def _known_workers(self, refresh: bool = False) -> dict[str, Any]:
        if refresh or not self._workers:
            self._workers = self.client.scheduler_info(n_workers=-1)["workers"]
        return self._workers

    @property
    def n_threads(self) -> int:
        return max(1, sum(worker["nthreads"] for worker in self._known_workers(True).values()))

    def submit(self, name: str, fn: Callable[..., Any], *args: Any, small: bool = False) -> Any:
        # Left alone, Dask queues every leg on the worker that holds the pool.
        worker = None if small else self._idlest_worker()
        with span(f"bimodal {name}"), _large_graphs_allowed():
            future = self.client.submit(
                _run,
                fn,
                *args,
                key=f"bimodal-{name}-{self._new_token()}",
                workers=worker,
                allow_other_workers=worker is not None,
            )
        self._futures.add(future)
        if worker is not None:
            self._placed[future] = worker
        future.add_done_callback(lambda _: self._news.set())
        return future

    def _idlest_worker(self) -> str | None:
        self._placed = {task: at for task, at in self._placed.items() if not task.done()}
        load, workers = Counter(self._placed.values()), self._known_workers()
        return min(workers, key=lambda at: load[at] / workers[at]["nthreads"], default=None)

    def gather(self, handles: Sequence[Any]) -> list[Any]:
        with _explained():
            return list(self.client.gather(list(handles)))

    def wait_any(self, handles: Sequence[Any], timeout: float | None = None) -> list[Any]:
        while True:
            self._news.clear()
            done = [future for future in handles if future.status != "pending"]
            if done or not self._news.wait(timeout):
                return done

    def map(
        self, name: str, fn: Callable[..., Any], calls: Sequence[Sequence[Any]], small: bool = False
    ) -> list[Any]:
        small = small and len(calls) == 1  # which then runs where its arguments are
        futures = [self.submit(name, fn, *args, small=small) for args in calls]
        try:
            # An interrupted `client.gather` would go on waiting, and then log errors.
            while "error" not in (states := {f.status for f in futures}) and "pending" in states:
                self.wait_any([f for f in futures if f.status == "pending"], POLL_SECONDS)
            return self.gather(futures)
        finally:
            self.cancel(futures)

    def cancel(self, handles: Sequence[Any]) -> None:
        for future in handles:
            self._placed.pop(future, None)
            future.release()

    def compiling_seconds(self, last: float) -> float:
        answers: Any = self.client.run(compiling_seconds, last, on_error="ignore")
        return float(max(answers.values(), default=0.0))

    def _send_rows(self, graph: Graph, fold: Fold) -> list[list[TaskRef]]:
        """Send the caller's own rows once a fit, and refer to each batch's.

        They go as tasks, because scattered data would be lost with its worker.
        """
        rows: Graph = {
            key: graph.pop(key)
            for key, node in list(graph.items())
            if isinstance(node, DataNode) and isinstance(node.value, np.ndarray)
        }
        name = f"bimodal-rows-{self._token}{id(fold.source):016x}"
        references = []
        for leaf, batch in fold.batches.items():
            own = {(name, fold.order[leaf], i): array for i, array in enumerate(batch.arrays)}
            rows.update({key: DataNode(key, array) for key, array in own.items()})
            references.append([TaskRef(key) for key in own])
        unsent = [key for key in rows if key not in self._sent]
        step = -(-len(unsent) // MESSAGES_OF_ROWS) or 1
        for keys in (unsent[first : first + step] for first in range(0, len(unsent), step)):
            futures = self._start({key: rows[key] for key in keys}, keys)
            self._sent.update(zip(keys, futures, strict=True))
        return references

    def _start(self, graph: Graph, keys: list[Any]) -> list[Future[Any]]:
        # Given no name for a graph, Dask pickles and hashes all of it several times to make one.
        named = LLGExpr(graph, _determ_token=self._new_token())
        futures: list[Future[Any]] = self.client.get(named, keys, sync=False)
        self._futures.update(futures)
        return futures

    def _submit_fold(self, fold: Fold) -> dict[int, Future[Any]]:
        check_batches_fit(fold.source.batches, list(self._known_workers().values()))
        if id(fold.source) not in self._sealed:  # the source is kept so that no other gets its id
            self._sealed[id(fold.source)] = fold.source, _seal_readers(fold.source)
        fold = dataclasses.replace(fold, source=self._sealed[id(fold.source)][1])
        graph = needed_tasks(fold)
        with span(f"bimodal {fold.name}"), _large_graphs_allowed():
            arrays = self._send_rows(graph, fold)
            work = [_as_argument(arg) for arg in fold.work]
            token = self._new_token()
            keys = add_tree(graph, fold, arrays, work, _task_was_cancelled, token)
            futures = self._start(graph, list(keys.values()))
        return dict(zip(keys, futures, strict=True))

    def run_fold(self, fold: Fold, frontier: Frontier) -> None:
        # A result is freed as soon as it is merged, since only the frontier keeps its future.
        news: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        waiting = {future.key: (node, future) for node, future in self._submit_fold(fold).items()}
        try:
            for _, future in waiting.values():
                future.add_done_callback(news.put)
            while not frontier.over:
                with suppress(queue.Empty):
                    node, future = waiting.pop(news.get(timeout=POLL_SECONDS).key)
                    if future.status in ("error", "cancelled"):
                        self._raise(fold, node, future)
                    frontier.record(node, future)
                    frontier.report()
        finally:
            for _, future in waiting.values():
                future.release()

    def _raise(self, fold: Fold, node: int, future: Future[Any]) -> None:
        try:
            self.gather([future])
        except Exception as error:
            if future.status == "error":
                scheduler: Any = self.client.scheduler
                cause = self.client.sync(scheduler.get_error_cause, keys=[future.key])
                name = cause[0] if isinstance(cause, tuple) else cause
                if cause is not None and not str(name).startswith("bimodal-"):
                    error.add_note(locate(fold, cause))
                elif isinstance(error, KilledWorker) and node < fold.tree.n_leaves:
                    where = fold.source.batches[fold.order[node]].where
                    error.add_note(f"Workers died while reading {where}. Use smaller chunks.")
            raise


@contextmanager
def _large_graphs_allowed() -> Iterator[None]:
    """Dask's advice against large graphs is nothing that our caller could act on."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "deserialization" in str(error):
            error.add_note("bimodal must be installed on the scheduler and on every worker.")
        raise
