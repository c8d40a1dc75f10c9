"""Checksums of the rows behind a pass, which tell whether a checkpoint is of the same data."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from bimodal.device import to_host
from bimodal.rows.block import Piece


class Stamped(NamedTuple):
    """A pass's result, with a checksum of the rows and weights behind it."""

    value: Any
    checksum: int


def visit_stamped(
    visit: Callable[..., Any], pieces: Iterator[Piece], index: int, *args: Any
) -> Stamped:
    of_rows = of_weights = index

    def stamped() -> Iterator[Piece]:
        nonlocal of_rows, of_weights
        for piece in pieces:
            of_rows = zlib.crc32(to_host(piece.rows).reshape(-1).data, of_rows)
            if piece.weights is not None:
                of_weights = zlib.crc32(to_host(piece.weights).data, of_weights)
            yield piece

    value = visit(stamped(), index, *args)
    # Hashed, because a plain sum of CRCs can miss batches that changed places.
    mixed = hashlib.sha256(f"{index} {of_rows} {of_weights}".encode()).digest()
    return Stamped(value, int.from_bytes(mixed[:8]))


def merge_stamped(
    merge: Callable[..., Any], results: Sequence[Stamped], node: int, *args: Any
) -> Stamped:
    value = merge([result.value for result in results], node, *args)
    return Stamped(value, sum(result.checksum for result in results))
