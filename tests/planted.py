"""Small inputs whose right clustering is known."""

import dask.array as da
import numpy as np


def normal(n_rows, n_features):
    return np.random.default_rng(0).normal(size=(n_rows, n_features))


def frozen(array):
    array.flags.writeable = False
    return array


GROUPS = frozen(np.repeat([0, 1, 2], [3000, 2000, 1000]))
BLOBS = frozen(np.array([[0, 0], [20, 0], [0, 20]])[GROUPS] + normal(6000, 2))
BLOBS_INERTIA = 11976.425244
UNIFORM = frozen(np.random.default_rng(0).random((6000, 2)))


def counting_reads(rows, block_rows):
    """`rows` as a Dask array, and the list of the blocks that were read in this process."""
    reads = []

    def read(block, block_id=None):
        reads.append(block_id[0])
        return block

    lazy = da.from_array(rows, chunks=(block_rows, -1))
    return lazy.map_blocks(read, meta=np.empty((0, 0), rows.dtype)), reads
