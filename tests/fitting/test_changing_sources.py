"""A source that gives other rows the second time is refused. One in another order is not."""

from collections import Counter

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import bimodal
from bimodal.events import PhaseStarted

N_BLOCKS, N_ROWS = 6, 40_000
READS = Counter()


def rows_of(*seed):
    return np.random.default_rng(seed).normal(size=(N_ROWS, 3)) * [1, 5, 0.2] + [5e6, 0, 1]


def read_block(change, block_id=None):
    READS[block_id] += 1
    rows = rows_of(block_id[0])
    return rows if READS[block_id] == 1 else change(rows, block_id[0])


def changing(change, n_rows=N_ROWS):
    READS.clear()
    chunks = ((n_rows,) * N_BLOCKS, (3,))
    return da.map_blocks(read_block, change, chunks=chunks, meta=np.empty((0, 0)))


def drawn_again(rows, block):
    return rows_of(block, 1)


def one_block_moved(rows, block):
    return rows + (block == 4)


def one_row_missing(rows, block):
    rows[5] = np.nan if block == 2 else rows[5]
    return rows


def features_swapped(rows, block):
    return rows[:, [0, 2, 1]]


def fit(X, **options):
    return bimodal.fit(X, 4, **{"random_state": 0, "client": False, "effort": 0.1} | options)


@pytest.mark.parametrize(
    "change", [drawn_again, one_block_moved, one_row_missing, features_swapped]
)
def test_other_values_are_refused(any_client, change):
    with pytest.raises(OSError, match="changed between two reads"):
        fit(changing(change), client=any_client)


@pytest.mark.parametrize(
    "options",
    [
        {"standardize": True},
        {"metric": "cosine"},
        {"algorithm": "lloyd"},
        {"algorithm": "sosk"},
        {"algorithm": "bimodalclust"},
    ],
)
def test_whatever_the_options(options, tmp_path, monkeypatch):
    monkeypatch.setattr("bimodal.coreset.size._CORESET_BYTES", 2**19)
    with pytest.raises(OSError, match="changed between two reads"):
        fit(changing(drawn_again, np.nan), checkpoint=tmp_path / "fit", **options)


def test_in_a_sweep():
    with pytest.raises(OSError, match="changed between two reads"):
        bimodal.sweep(changing(drawn_again), [2, 3], client=False)


def test_fewer_rows_are_counted():
    with pytest.raises(OSError, match="240,000 rows, and a later one 239,994"):
        fit(changing(lambda rows, block: rows[1:], np.nan))


@pytest.mark.parametrize("what", ["values", "one row", "one weight"])
def test_an_array_that_is_written_to_during_the_fit(what):
    rows = np.concatenate([rows_of(block) for block in range(N_BLOCKS)])
    weights = np.ones(len(rows))

    def write(event):
        if isinstance(event, PhaseStarted) and event.phase == "search":
            rows[1000:2000] += 3 * (what == "values")
            rows[5] += np.nan if what == "one row" else 0
            weights[5] += what == "one weight"

    with pytest.raises(OSError, match="changed between two reads"):
        fit(rows, sample_weight=weights, callback=write)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"metric": "cosine"}])
def test_rows_in_another_order_and_with_other_rounding_are_the_same_data(dtype, options):
    rows = np.concatenate([rows_of(block) for block in range(N_BLOCKS)]).astype(dtype)
    rows[::97], rows[7, 1] = np.nan, 1e9
    phases = []

    def partition(number):
        order = np.random.default_rng(len(phases)).permutation(len(rows))
        own = np.split(rows[order], [10, 100_000])[number]
        return pd.DataFrame(np.nextafter(own, 0) if len(phases) > 1 else own, columns=[*"abc"])

    def note(event):
        phases.extend([event.phase] if isinstance(event, PhaseStarted) else [])

    frame = dd.from_map(partition, range(3), meta=dict.fromkeys("abc", dtype))
    assert fit(frame, callback=note, **options).exact
    assert "pass" in phases
