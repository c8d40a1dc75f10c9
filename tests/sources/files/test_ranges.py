"""Parquet and CSV behind a web server: the right rows, from few requests and few bytes."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from slow_server import requests_to, slow_server

from bimodal.sources import open_source
from bimodal.sources.files import ranges

N = 300_000
ROWS = np.random.default_rng(0).normal(size=(N, 6))
TABLE = pa.table({"id": np.arange(N), **{f"f{i}": ROWS[:, i] for i in range(6)}})


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    pq.write_table(TABLE, folder / "one.parquet")
    pq.write_table(TABLE, folder / "many.parquet", row_group_size=1000)
    pyarrow.csv.write_csv(TABLE[: N // 3], folder / "rows.csv")
    with slow_server(folder, 0) as url:
        yield folder, url


def read(url, name, columns):
    """The blocks of each batch, and the size of each answer that reading them took."""
    source = open_source(f"{url}/{name}", columns=[f"f{i}" for i in columns], keep="id")
    requests_to(url)
    blocks = [block for batch in source.batches for block in batch.read()]
    rows = np.concatenate([block.rows for block in blocks])
    np.testing.assert_array_equal(rows, ROWS[: len(rows), columns])
    ids = pa.concat_tables(block.kept for block in blocks)["id"].cast("int64")
    np.testing.assert_array_equal(ids, np.arange(N // 3 if name.endswith("csv") else N))
    return len(source.batches), [size for method, _, size in requests_to(url) if method == "GET"]


@pytest.mark.parametrize("held", [48 * 2**20, 2**21], ids=["at once", "in turn"])
def test_only_the_chosen_columns_are_fetched_and_each_once(served, held, monkeypatch):
    monkeypatch.setattr(ranges, "_HELD_BYTES", held)
    _, sizes = read(served[1], "one.parquet", [1, 4])
    group = pq.read_metadata(served[0] / "one.parquet").row_group(0)
    needed = sum(group.column(i).total_compressed_size for i in (0, 2, 5))
    assert needed <= sum(sizes) <= needed + 2**17
    assert len(sizes) <= 4 if held > needed else max(sizes) < group.column(2).total_compressed_size


def test_small_row_groups_share_a_request(served):
    n_batches, sizes = read(served[1], "many.parquet", [0, 1, 2, 3, 4, 5])
    assert n_batches == 75
    assert len(sizes) <= 3 * n_batches  # two of them for the long footer


def test_a_span_of_text_takes_one_request(served):
    n_batches, sizes = read(served[1], "rows.csv", [0, 5])
    assert len(sizes) == n_batches > 1


def test_a_file_that_changes_during_a_read_is_refused(served):
    source = open_source(f"{served[1]}/one.parquet")
    blocks = source.batches[0].read()
    next(blocks)
    (served[0] / "one.parquet").touch()
    with pytest.raises(OSError, match="has changed"):
        list(blocks)
