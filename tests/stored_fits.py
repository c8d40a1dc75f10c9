"""The fits behind `tests/models/checkpoints/`, each stopped in each of its phases.

A new format adds a folder: `python tests/stored_fits.py tests/models/checkpoints/N`.
The files of a released format are never made again.
"""

import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import dask
import dask.array as da
import numpy as np

import bimodal
from bimodal.events import BlocksRead, Finished, LegFinished, NewIncumbent
from bimodal.fitting.checkpoints import checkpoint

N_BLOCKS = 6
READS = Counter()
# Each fit's rows, k and options.
FITS = {
    "default": (480, 5, {"standardize": True, "sample_weight": 1 + np.arange(480) % 3}),
    "sampled": (4800, 5, {"effort": 1e-5}),
    "large-k": (480, 90, {"effort": 4}),
    "bimodalclust": (480, 5, {"algorithm": "bimodalclust", "strategy": "collective"}),
    "sosk": (480, 5, {"algorithm": bimodal.SOSK(n_samples=2)}),
    "lloyd": (480, 5, {"algorithm": "lloyd"}),
}
# The kind of event at which a fit stops, and how many of them it sees first.
PHASES = {"read": (BlocksRead, 2), "search": (LegFinished | NewIncumbent, 0), "end": (Finished, 0)}


def rows_of(name):
    """Uneven groups on a grid, from integers alone so that they are the same everywhere."""
    n_rows, k, _ = FITS[name]
    index = np.arange(n_rows)
    group = np.where(index % 7, index, index // 7 % 2) % k
    noise = np.stack([index**2 % 101, index**3 % 103], axis=1) / 128
    return (8 * np.stack(np.divmod(group, int(k**0.5)), axis=1) + noise).astype("f4")


def _read_block(name, block_id=None):
    READS[block_id[0]] += 1
    return np.split(rows_of(name), N_BLOCKS)[block_id[0]]


def fit(name, path, callback=None):
    n_rows, k, options = FITS[name]
    chunks = ((n_rows // N_BLOCKS,) * N_BLOCKS, (2,))
    X = da.map_blocks(_read_block, name, chunks=chunks, meta=np.empty((0, 0), "f4"))
    READS.clear()
    return bimodal.fit(
        X, k, random_state=0, client=False, checkpoint=path, callback=callback, **options
    )


class Crash(BaseException):
    """Leaves a fit no chance to save."""


def crash_at(kind, number):
    def callback(event):
        nonlocal number
        number -= isinstance(event, kind)
        if number < 0:
            raise Crash

    return callback


if __name__ == "__main__":
    checkpoint._LEAST_INTERVAL, checkpoint._MOST_SHARE = 0, np.inf
    for name in FITS:
        for phase, stop in PHASES.items():
            with suppress(Crash), dask.config.set(num_workers=1):
                fit(name, Path(sys.argv[1], f"{name}-{phase}.checkpoint"), crash_at(*stop))
