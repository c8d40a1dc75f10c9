"""A pass as a fixed tree of tasks: leaves read batches, and the other nodes merge results."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

from bimodal.clock import Deadline
from bimodal.execution.blas import one_blas_thread
from bimodal.execution.memory import memory_for
from bimodal.rows.block import BadRow, Block
from bimodal.sources.source import Batch, Source

MOST_FAN_IN, _MERGE_BYTES = 16, 2**26
# Two batches keep a GPU busy, and more would only fill its memory.
_GPU_TURNS = threading.Semaphore(2)


class Tree:
    """Nodes 0 to n_leaves - 1 are the leaves. Merges follow, level by level, up to the root."""

    def __init__(self, n_leaves: int, fan_in: int) -> None:
        self.n_leaves = n_leaves
        self.children: dict[int, range] = {}
        self.parent: list[int] = []
        start, size = 0, n_leaves
        while size > 1:
            n_groups = -(-size // fan_in)
            for group in range(n_groups):
                node = start + size + group
                first, last = size * group // n_groups, size * (group + 1) // n_groups
                self.children[node] = range(start + first, start + last)
                self.parent += [node] * (last - first)
            start, size = start + size, n_groups
        self.root = start

    def leaves(self, node: int) -> range:
        first = last = node
        while first in self.children:
            first, last = self.children[first][0], self.children[last][-1]
        return range(first, last + 1)


def choose_fan_in(result_bytes: float) -> int:
    """How many results of this size a merge may hold at once."""
    return int(min(max(_MERGE_BYTES // max(result_bytes, 1), 2), MOST_FAN_IN))


class Cut(NamedTuple):
    """A result that lacks some of its rows, because reading stopped inside a batch."""

    value: Any


def uncut(result: Any) -> Any:
    return result.value if isinstance(result, Cut) else result


class BadRowInBatch(Exception):
    """Carries a batch's index and its `BadRow` to where the batch's offset can be found."""


class Work:
    """What every task of one pass does."""

    def __init__(
        self,
        visit: Callable[..., Any],
        merge: Callable[..., Any],
        deadline: Deadline | None,
        *args: Any,
    ) -> None:
        self._visit, self._merge, self._deadline, self._args = visit, merge, deadline, args

    def leaf(self, index: int, batch: Batch, ended: Callable[[], bool], *inputs: Any) -> Any:
        """Read one batch, once. `inputs` are the arguments of its reader."""
        cut = False

        def blocks() -> Iterator[Block]:
            nonlocal cut
            n_rows = 0
            for block in batch.read(*inputs):
                yield block
                n_rows += len(block.rows)
                late = self._deadline is not None and self._deadline.passed
                if n_rows != batch.n_rows and (late or ended()):
                    cut = True
                    return

        try:
            with one_blas_thread, memory_for(batch), _GPU_TURNS if batch.on_gpu else nullcontext():
                value = self._visit(blocks(), index, *self._args)
        except BadRow as error:
            raise BadRowInBatch(index, error.row, error.template) from None
        except Exception as error:
            error.add_note(f"This happened while bimodal was reading {batch.where}.")
            raise
        return Cut(value) if cut else value

    def join(self, node: int, *results: Any) -> Any:
        with one_blas_thread:
            value = self._merge([uncut(result) for result in results], node, *self._args)
        return Cut(value) if any(isinstance(result, Cut) for result in results) else value


@dataclass(frozen=True)
class Fold:
    """One pass, before it runs. Leaf i reads batch `order[i]`."""

    name: str
    source: Source
    order: Sequence[int]
    tree: Tree
    work: tuple[Any, ...]  # the arguments of `Work`, among which may be handles
    small: bool
    done: Mapping[int, Any]  # results of nodes that an earlier run finished

    @property
    def todo(self) -> Sequence[int]:
        """The leaves that are still to be read."""
        if not self.done:
            return range(self.tree.n_leaves)
        read = {leaf for node in self.done for leaf in self.tree.leaves(node)}
        return [leaf for leaf in range(self.tree.n_leaves) if leaf not in read]

    @property
    def batches(self) -> dict[int, Batch]:
        """Their batches."""
        return {leaf: self.source.batches[self.order[leaf]] for leaf in self.todo}

    @property
    def keys(self) -> list[Hashable]:
        """What those need of the source's graph."""
        return [key for batch in self.batches.values() for key in batch.keys]


class Frontier:
    """Handles of the finished nodes that no finished node includes: all that a cut pass has."""

    def __init__(self, tree: Tree, deadline: Deadline | None) -> None:
        self.handles: dict[int, Any] = {}
        self.stopped = False
        self.on_batch: Callable[[int], bool | None] | None = None
        self.on_poll: Callable[[], bool] | None = None  # until it returns True
        self._tree, self.deadline = tree, deadline
        self._seen = bytearray(tree.root + 1)
        self._n_read = self._n_reported = 0

    def record(self, node: int, handle: Any) -> None:
        if not self._seen[node]:
            self._cover(node)
            self.handles[node] = handle

    def _cover(self, node: int) -> None:
        # News of a merge can overtake news of its children.
        if self._seen[node]:
            self.handles.pop(node, None)
            return
        self._seen[node] = True
        self._n_read += node < self._tree.n_leaves
        for child in self._tree.children.get(node, ()):
            self._cover(child)

    @property
    def over(self) -> bool:
        """Whether to start nothing more. Even a late pass needs one result."""
        if self._seen[self._tree.root]:
            return True
        if self.on_poll is not None and self.on_poll():
            self.on_poll = None
        if self._n_read in (0, self._tree.n_leaves):
            return False
        return self.stopped or (self.deadline is not None and self.deadline.passed)

    def report(self) -> None:
        """Tell the caller, from the caller's own thread, of each batch not yet reported."""
        while self.on_batch is not None and self._n_reported < self._n_read:
            self._n_reported += 1
            if self.on_batch(self._n_reported):
                self.stopped = True
