"""One read of a source, reduced to one value."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from bimodal.clock import Deadline
from bimodal.execution.executor import Executor, Handle
from bimodal.execution.tree import (
    MOST_FAN_IN,
    BadRowInBatch,
    Cut,
    Fold,
    Frontier,
    Tree,
    Work,
    uncut,
)
from bimodal.rows.block import BadRow, Block
from bimodal.sources.source import Source

_MOST_SAVED = 64  # a large cluster has a result for each thread, too many for one client


class Folded(NamedTuple):
    handle: Handle
    batches: list[int]  # those that were read
    complete: bool  # whether every row of the batches asked for was read


class Reading:
    """A pass over the batches in `order` (all, by default), which reads each once.

    ``visit(blocks, batch_index, *args)`` runs on each batch. Then ``merge(results, node, *args)``
    reduces up to `fan_in` results at a time, in a tree that depends only on the number of batches.
    `args` may hold handles. `done` is a `snapshot` of the same pass, from which it resumes.
    """

    def __init__(
        self,
        executor: Executor,
        source: Source,
        name: str,
        visit: Callable[..., Any],
        merge: Callable[..., Any],
        args: Sequence[Any] = (),
        order: Sequence[int] | None = None,
        *,
        small: bool = False,
        fan_in: int = MOST_FAN_IN,
        deadline: float | None = None,
        done: Mapping[int, Any] | None = None,
    ) -> None:
        order = range(len(source.batches)) if order is None else [int(index) for index in order]
        if not order:
            raise ValueError("There are no rows to read.")
        end = None if deadline is None else Deadline(deadline)
        tree, work = Tree(len(order), fan_in), (visit, merge, end, *args)
        self.fold = Fold(name, executor.prepare(source), order, tree, work, small, done or {})
        self.frontier = Frontier(tree, end)
        self._executor, self._fan_in = executor, fan_in
        self._result: Folded | None = None

    def run(self, on_batch: Callable[[int], bool | None] | None = None) -> None:
        """Wait for the pass. It ends early, with at least one block read, at the `deadline` (a
        `clock.now()`) or when ``on_batch(n_batches_read)`` returns True."""
        self.frontier.on_batch = on_batch
        if (client := self._executor.client) is not None:
            from bimodal.execution.local_cluster import restart_workers

            self.frontier.on_poll = partial(restart_workers, client)  # they may be just ending
        try:
            self._executor.run_fold(self.fold, self.frontier)
            self.frontier.report()
        except BadRowInBatch as error:
            index, row, template = error.args
            offset = _rows_before(self._executor, self.fold.source, index)
            raise self.fold.source.locate(BadRow(offset + row, template)) from None
        finally:
            self.frontier.stopped, self.frontier.on_batch = True, None

    def value(self) -> Any:
        """Run, and bring the result here."""
        self.run()
        return self._executor.gather([self.result().handle])[0]

    def snapshot(self) -> dict[int, Any]:
        """Bring here the results so far that lack no rows, or those that cover the most."""
        handles = self.frontier.handles.copy()
        nodes = sorted(handles, reverse=True)[:_MOST_SAVED]
        found = zip(nodes, self._executor.gather([handles[node] for node in nodes]), strict=True)
        return {node: value for node, value in found if not isinstance(value, Cut)}

    def result(self) -> Folded:
        """All that has been read, which must be something, as one value."""
        if self._result is None:
            fold, found = self.fold, dict(sorted(self.frontier.handles.copy().items()))
            handles = list(found.values())
            cut = len(handles) > 1 or handles[0].type is Cut
            batches = [fold.order[leaf] for node in found for leaf in fold.tree.leaves(node)]
            handle = self._join(handles) if cut else handles[0]
            self._result = Folded(handle, batches, not cut and fold.tree.root in found)
        return self._result

    def _join(self, handles: list[Handle]) -> Handle:
        """Merge what a cut pass left, which on a large cluster is too much for one task."""
        fold = self.fold
        for node, children in (Tree(len(handles), self._fan_in).children or {1: range(1)}).items():
            call = (fold.tree.root + node, [handles[child] for child in children], *fold.work)
            handles.append(self._executor.submit(f"{fold.name}-merge", _join_rest, *call))
        return handles[-1]


def _join_rest(node: int, results: list[Any], *work: Any) -> Any:
    return uncut(Work(*work).join(node, *results) if len(results) > 1 else results[0])


def _rows_before(executor: Executor, source: Source, index: int) -> int:
    """Count the rows ahead of a batch. Reads once those batches whose length is unknown."""
    lengths = [batch.n_rows for batch in source.batches[:index]]
    n_rows = sum(length or 0 for length in lengths)
    if unknown := [batch for batch, length in enumerate(lengths) if length is None]:
        n_rows += Reading(executor, source, "count", _count_rows, _add, order=unknown).value()
    return n_rows


def _count_rows(blocks: Iterator[Block], index: int) -> int:
    return sum(len(block.rows) for block in blocks)


def _add(counts: list[int], node: int) -> int:
    return sum(counts)
