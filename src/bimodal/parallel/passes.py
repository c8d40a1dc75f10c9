"""One read of a source, reduced to one value."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from bimodal.parallel.executor import Executor, Handle
from bimodal.parallel.tree import MOST_FAN_IN, BadRowInBatch, Cut, Fold, Frontier, Tree, Work, uncut
from bimodal.search.piece import BadRow, Piece
from bimodal.sources.source import Source


class Folded(NamedTuple):
    handle: Handle
    batches: list[int]  # those that were read
    complete: bool  # whether every row of the batches asked for was read


class Reading:
    """A pass that can be looked at, and resumed, before it is over. See `fold`.

    `done` is an earlier `snapshot` of the same pass.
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
        tree, work = Tree(len(order), fan_in), (visit, merge, deadline, *args)
        self.fold = Fold(name, source, order, tree, work, small, done or {})
        self.frontier = Frontier(tree, deadline)
        self._executor = executor
        self._result: Folded | None = None

    def run(self, on_batch: Callable[[int], bool | None] | None = None) -> None:
        self.frontier.on_batch = on_batch
        try:
            self._executor.run_fold(self.fold, self.frontier)
            self.frontier.report()
        except BadRowInBatch as error:
            index, row, template = error.args
            offset = _rows_before(self._executor, self.fold.source, index)
            raise self.fold.source.locate(BadRow(offset + row, template)) from None
        finally:
            self.frontier.stopped, self.frontier.on_batch = True, None

    def snapshot(self) -> dict[int, Any]:
        """Bring here the results so far that lack no rows."""
        handles = self.frontier.handles.copy()
        values = self._executor.gather(list(handles.values()))
        found = zip(handles, values, strict=True)
        return {node: value for node, value in found if not isinstance(value, Cut)}

    def result(self) -> Folded:
        """All that has been read, which must be something, as one value."""
        if self._result is None:
            fold, found = self.fold, dict(sorted(self.frontier.handles.copy().items()))
            handles = list(found.values())
            handle = handles[0]
            if cut := len(handles) > 1 or handle.type is Cut:
                name, node = f"{fold.name}-merge", fold.tree.root + 1
                handle = self._executor.submit(name, _join_rest, node, handles, *fold.work)
            batches = [fold.order[leaf] for node in found for leaf in fold.tree.leaves(node)]
            self._result = Folded(handle, batches, not cut and fold.tree.root in found)
        return self._result


def fold(
    executor: Executor,
    source: Source,
    name: str,
    visit: Callable[..., Any],
    merge: Callable[..., Any],
    args: Sequence[Any] = (),
    order: Sequence[int] | None = None,
    *,
    on_batch: Callable[[int], bool | None] | None = None,
    **options: Any,
) -> Folded:
    """Read the batches in `order` (all, by default) once each, and wait for the result.

    One task per batch runs ``visit(pieces, batch_index, *args)``. Then
    ``merge(results, node, *args)`` reduces two or more results at a time, in a tree that
    depends only on the number of batches. `args` may hold handles.

    The pass ends early, with at least one piece read, at `deadline` (a `time.time()`) or when
    ``on_batch(n_batches_read)`` returns True.
    """
    reading = Reading(executor, source, name, visit, merge, args, order, **options)
    reading.run(on_batch)
    return reading.result()


def _join_rest(node: int, results: list[Any], *work: Any) -> Any:
    return uncut(Work(*work).join(node, *results) if len(results) > 1 else results[0])


def _rows_before(executor: Executor, source: Source, index: int) -> int:
    """Count the rows ahead of a batch. Reads once those batches whose length is unknown."""
    lengths = [batch.n_rows for batch in source.batches[:index]]
    n_rows = sum(length or 0 for length in lengths)
    if unknown := [batch for batch, length in enumerate(lengths) if length is None]:
        counted = fold(executor, source, "count", _count_rows, _add, order=unknown)
        n_rows += executor.gather([counted.handle])[0]
    return n_rows


def _count_rows(pieces: Iterator[Piece], index: int) -> int:
    return sum(len(piece.rows) for piece in pieces)


def _add(counts: list[int], node: int) -> int:
    return sum(counts)
