"""Checksums of the rows behind a pass, which tell whether a checkpoint is of the same data."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from bimodal.device import to_host
from bimodal.rows.block import Block


class Checksummed(NamedTuple):
    """A pass's result, with a checksum of the rows and weights behind it."""

    value: Any
    checksum: int


def visit_checksummed(
    visit: Callable[..., Any], blocks: Iterator[Block], index: int, *args: Any
) -> Checksummed:
    of_rows = of_weights = index

    def checksummed() -> Iterator[Block]:
        nonlocal of_rows, of_weights
        for block in blocks:
            of_rows = zlib.crc32(to_host(block.rows).reshape(-1).data, of_rows)
            if block.weights is not None:
                of_weights = zlib.crc32(to_host(block.weights).data, of_weights)
            yield block

    value = visit(checksummed(), index, *args)
    # Hashed, because a plain sum of CRCs can miss batches that changed places.
    mixed = hashlib.sha256(f"{index} {of_rows} {of_weights}".encode()).digest()
    return Checksummed(value, int.from_bytes(mixed[:8]))


def merge_checksummed(
    merge: Callable[..., Any], results: Sequence[Checksummed], node: int, *args: Any
) -> Checksummed:
    value = merge([result.value for result in results], node, *args)
    return Checksummed(value, sum(result.checksum for result in results))
