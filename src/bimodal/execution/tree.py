"""The fixed tree in which a read's results are merged, so that timing cannot change the bits."""

from __future__ import annotations

MOST_FAN_IN = 16  # results that one merge takes
_MERGE_BYTES = 2**26  # that one merge may hold, however small the worker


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
        """The leaves below `node`."""
        first = last = node
        while first in self.children:
            first, last = self.children[first][0], self.children[last][-1]
        return range(first, last + 1)


def choose_fan_in(result_bytes: float) -> int:
    """How many results of this size a merge may hold at once."""
    return int(min(max(_MERGE_BYTES // max(result_bytes, 1), 2), MOST_FAN_IN))
