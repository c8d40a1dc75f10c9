"""Pairing heaps that share one pool of nodes. A heap is the number of its top node.

Adding a node costs one comparison, so a heap that is never popped is never sorted.
"""

from __future__ import annotations

from typing import NamedTuple

from bimodal.kernels.arrays import Doubles, Labels, signed
from bimodal.kernels.jit import inlined, subroutine

NONE = -1


class Nodes(NamedTuple):
    keys: Doubles
    links: Labels  # (n, 2): the first child and the next sibling
    values: Labels  # (n, 2): what the caller keeps with a key


@inlined
def _meld(nodes: Nodes, one: int, other: int) -> int:
    if nodes.keys[other] < nodes.keys[one]:
        one, other = other, one
    nodes.links[other, 1], nodes.links[one, 0] = nodes.links[one, 0], other
    return one


@inlined
def push(nodes: Nodes, top: int, node: int, key: float, first: int, second: int) -> int:
    """Fill an unused node and add it to a heap. Returns the heap."""
    nodes.keys[node], nodes.links[node, 0] = key, NONE
    nodes.values[node, 0], nodes.values[node, 1] = first, second
    return node if top == NONE else _meld(nodes, top, node)


@subroutine
def pop(nodes: Nodes, top: int) -> int:
    """The heap without its top."""
    links = nodes.links
    node, pairs = signed(links[top, 0]), signed(NONE)
    while node != NONE:
        other, following = signed(links[node, 1]), signed(NONE)
        if other != NONE:
            following = signed(links[other, 1])
            node = _meld(nodes, node, other)
        links[node, 1] = pairs
        pairs, node = node, following
    top = signed(NONE)
    while pairs != NONE:
        following = signed(links[pairs, 1])
        top = pairs if top == NONE else _meld(nodes, top, pairs)
        pairs = following
    return top
