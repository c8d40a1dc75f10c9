"""Random numbers inside kernels (SplitMix64). The caller owns the state."""

from __future__ import annotations

import hashlib

import numpy as np

from bimodal.kernels.arrays import Stream
from bimodal.kernels.jit import inlined

_STEP, _FIRST, _SECOND = map(
    np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)
_11, _27, _30, _31 = map(np.uint64, (11, 27, 30, 31))


def make_stream(*path: int | str) -> Stream:
    """The stream named by a seed and a place, such as `(seed, "leg", lane, round)`."""
    digest = hashlib.blake2b("/".join(map(str, path)).encode(), digest_size=8).digest()
    return np.array([int.from_bytes(digest, "little")], np.uint64)


@inlined
def uniform(stream: Stream) -> float:
    """The next number in [0, 1)."""
    bits = stream[0] + _STEP
    stream[0] = bits
    bits = (bits ^ (bits >> _30)) * _FIRST
    bits = (bits ^ (bits >> _27)) * _SECOND
    return np.int64((bits ^ (bits >> _31)) >> _11) * 2.0**-53
