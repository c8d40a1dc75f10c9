"""One read of a source, reduced to one value."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from bimodal.parallel.executor import Executor, Handle
from bimodal.parallel.tree import BadRowInBatch, Cut, Fold, Frontier, Tree, Work, uncut
from bimodal.search.piece import BadRow, Piece
from bimodal.sources.source import Source


class Folded(NamedTuple):
    handle: Handle
    batches: list[int]  # those that were read
    complete: bool  # whether every row of the batches asked for was read


def fold(
    executor: Executor,
    source: Source,
    name: str,
    visit: Callable[..., Any],
    merge: Callable[..., Any],
    args: Sequence[Any] = (),
    order: Sequence[int] | None = None,
    *,
    small: bool = False,
    fan_in: int = 16,
    deadline: float | None = None,
    on_batch: Callable[[int], bool | None] | None = None,
) -> Folded:
    """Read the batches in `order` (all, by default) once each, and wait for the result.

    One task per batch runs ``visit(pieces, batch_index, *args)``. Then
    ``merge(results, node, *args)`` reduces two or more results at a time, in a tree that
    depends only on the number of batches. `args` may hold handles.

    The pass ends early, with at least one piece read, at `deadline` (a `time.time()`) or when
    ``on_batch(n_batches_read)`` returns True.
    """
    order = range(len(source.batches)) if order is None else [int(index) for index in order]
    if not order:
        raise ValueError("There are no rows to read.")
    tree = Tree(len(order), fan_in)
    work = (visit, merge, deadline, *args)
    frontier = Frontier(tree, deadline, on_batch)
    try:
        executor.run_fold(Fold(name, source, order, tree, work, small), frontier)
    except BadRowInBatch as error:
        index, row, template = error.args
        raise BadRow(_rows_before(executor, source, index) + row, template) from None
    frontier.report()

    handles = [handle for _, handle in sorted(frontier.handles.items())]
    handle = handles[0]
    cut = len(handles) > 1 or handle.type is Cut
    if cut:
        handle = executor.submit(f"{name}-merge", _join_rest, tree.root + 1, handles, *work)
    complete = not cut and tree.root in frontier.handles
    return Folded(handle, [order[leaf] for leaf in frontier.leaves], complete)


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
