"""Iterators of batches, and functions that return them."""

import itertools
import sqlite3
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import zarr
from brute_force import assert_exact
from scipy.spatial.distance import cdist

import bimodal
from bimodal.sources import iterators

RNG = np.random.default_rng(0)
MEANS = np.array([[0, 0, 0], [9, 1, 0], [0, 8, 3], [-7, -7, 5.0]])
SORTED = np.repeat(MEANS, [30_000, 9_000, 20_000, 1_000], axis=0) + RNG.normal(size=(60_000, 3))
FEW = RNG.permutation(SORTED)[:900]
SMALL = {"effort": 0.01, "random_state": 0}  # the coreset then keeps under 10,000 rows


def ragged(rows):
    edges = np.sort(np.random.default_rng(1).integers(0, len(rows), 40))
    return np.split(rows, [0, 1, 1, *edges[edges > 1]])


class Tensor:
    """Like torch's: it is no NumPy array, but gives one."""

    def __init__(self, values):
        self._values, self.shape = values, values.shape

    def __array__(self, dtype=None, copy=None):
        return self._values

    def __len__(self):
        return len(self._values)


class Loader:
    """Like torch's: it has a length and starts anew, and wraps each batch in a list."""

    def __len__(self):
        return len(ragged(FEW))

    def __iter__(self):
        return ([Tensor(batch)] for batch in ragged(FEW))


def frame(rows):
    return pd.DataFrame(rows, columns=list("abc"))


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        list,
        lambda rows: tuple(map(tuple, rows.tolist())),
        lambda rows: frame(rows) if len(rows) else pd.DataFrame(),
        lambda rows: pa.RecordBatch.from_pandas(frame(rows)),
        Tensor,
    ],
)
def test_ragged_and_empty_batches_of_any_kind(convert):
    assert_exact(bimodal.fit(map(convert, ragged(FEW)), 4), FEW)


def test_a_data_loader_and_a_database_cursor():
    assert_exact(bimodal.fit(Loader(), 4), FEW)
    database = sqlite3.connect(":memory:")  # it refuses calls from another thread
    database.execute("create table t (a, b, c)")
    database.executemany("insert into t values (?, ?, ?)", FEW.tolist())
    cursor = database.execute("select * from t")
    assert_exact(bimodal.fit(iter(lambda: cursor.fetchmany(64), []), 4), FEW)
    database.close()


def test_a_reused_buffer_gives_the_true_rows_weights_and_ids(tmp_path):
    weights = RNG.uniform(0, 3, len(FEW))

    def batches():
        buffer = np.empty((5, 100))
        for start in range(0, len(FEW), 100):
            buffer[:3], buffer[3] = FEW[start : start + 100].T, weights[start : start + 100]
            buffer[4] = np.arange(start, start + 100)
            yield pa.record_batch(list(buffer), ["a", "b", "c", "w", "id"])

    out = tmp_path / "labels.parquet"
    model = bimodal.fit(batches, 4, sample_weight="w", labels=out, keep="id")
    assert_exact(model, FEW, weights)
    assert pd.read_parquet(out).id.tolist() == list(range(len(FEW)))
    assert pd.read_parquet(out).label.tolist() == cdist(FEW, model.centers).argmin(1).tolist()

    def arrays(buffer=np.empty((100, 3))):  # noqa: B008
        for batch in np.split(FEW, 9):
            buffer[:] = batch
            yield buffer

    assert_exact(bimodal.fit(arrays(), 4), FEW)


@pytest.mark.parametrize("keep", [None, "name", "row"])
def test_labels_of_frames_whose_indexes_differ(keep, tmp_path):
    table = frame(FEW).assign(name=[f"r{row}" for row in range(900)])
    table = table.rename_axis("row") if keep == "row" else table
    out, batches = tmp_path / "labels.parquet", [table[:300], table[300:]]
    model = bimodal.fit(lambda: batches, 4, columns=list("abc"), labels=out, keep=keep)
    expected = table.reset_index()[[keep] if keep else []].assign(label=model.predict(FEW))
    assert pd.read_parquet(out).to_dict("list") == expected.to_dict("list")


def test_a_long_iterator_keeps_no_copies_of_a_row():
    batches = (SORTED + 1e-6 * day for day in range(150))
    coreset = bimodal.Coreset(4, effort=0.001, random_state=0).add(batches)
    rows = coreset._contents.kept.blocks[0].rows
    assert len(np.unique(rows, axis=0)) > 0.9 * len(rows)


def test_wider_types_after_narrower_ones_keep_their_digits():
    batches = [FEW[:300].astype(np.int8), FEW[300:600].astype("f4"), FEW[600:] / 1e3 + 1e6]
    assert_exact(bimodal.fit(iter(batches), 5), np.concatenate(batches))


def test_one_pass_estimates_and_a_function_is_exact(tmp_path):
    once = bimodal.fit(iter(ragged(SORTED)), 4, **SMALL)
    again = bimodal.fit(lambda: ragged(SORTED), 4, labels=tmp_path / "out.zarr", **SMALL)
    assert_exact(again, SORTED)
    assert (zarr.open(tmp_path / "out.zarr")[:] == cdist(SORTED, again.centers).argmin(1)).all()
    assert not once.exact
    assert once.counts.sum() == len(SORTED)
    assert once.evaluate(iter(ragged(SORTED))).inertia < 1.005 * again.inertia
    assert once.inertia == pytest.approx(again.inertia, rel=0.05)
    assert (again.predict(iter(ragged(FEW))) == again.predict(FEW)).all()
    assert bimodal.sweep(iter(ragged(SORTED)), range(2, 7), **SMALL)[4].inertia < 1.1 * once.inertia


def test_a_long_iterator_takes_bounded_memory():
    bimodal.fit(iter([SORTED]), 4, **SMALL)
    tracemalloc.start()
    try:
        model = bimodal.fit(itertools.repeat(SORTED, 100), 4, **SMALL)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert model.counts.sum() == 100 * len(SORTED)
    assert peak < 15 * SORTED.nbytes


def test_a_long_arrow_reader_is_not_collected(monkeypatch):
    table = pa.Table.from_pandas(frame(SORTED))
    assert_exact(bimodal.fit(table.to_reader(1000), 4, **SMALL), SORTED)
    monkeypatch.setattr(iterators, "_SHORT_STREAM_BYTES", 10**5)
    model = bimodal.fit(table.to_reader(1000), 4, **SMALL)
    assert (model.exact, model.counts.sum(), model.feature_names) == (False, 60_000, tuple("abc"))


def test_a_time_limit_ends_an_endless_iterator():
    assert not bimodal.fit(itertools.repeat(FEW), 4, time_limit=0.2).exact


@pytest.mark.parametrize("algorithm", ["bimodalclust", "bigmeans", "sosk", "lloyd"])
def test_the_published_algorithms(algorithm):
    assert_exact(bimodal.fit(lambda: ragged(FEW), 4, algorithm=algorithm), FEW)
    assert bimodal.fit(iter(ragged(FEW)), 4, algorithm=algorithm).counts.sum() == len(FEW)


def test_a_function_that_gives_other_rows_is_noticed(tmp_path):
    used = iter(ragged(SORTED))
    for function in (
        lambda: used,
        lambda: ragged(SORTED + RNG.normal(size=SORTED.shape)),
        lambda: ragged(SORTED[RNG.integers(1000) :]),
    ):
        with pytest.raises(OSError, match="changed between two reads"):
            bimodal.fit(function, 4, **SMALL)

    def shuffled():
        return ragged(RNG.permutation(SORTED))

    assert_exact(bimodal.fit(shuffled, 4, **SMALL), SORTED)
    with pytest.raises(OSError, match="shuffling"):
        bimodal.fit(shuffled, 4, labels=tmp_path / "out.zarr", **SMALL)
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([], "yielded no rows"),
        ([(FEW, FEW[:, 0])], r"such as \(X, y\)"),
        ([[Tensor(FEW[:, 0]), Tensor(FEW[:, 1])]], r"such as \(X, y\)"),
        ([(FEW[:, 0], FEW[:, 1])], r"such as \(X, y\)"),
        (list(FEW), "must be 2-D"),
        ([FEW, FEW[:, :2]], "2 features(?s:.*)batch 1 of X"),
        ([FEW, frame(FEW), frame(FEW)[["b", "a", "c"]]], "order(?s:.*)batch 2 of X"),
        ([FEW, None], "NoneType(?s:.*)batch 1 of X"),
        ([da.ones((9, 3))], "in memory"),
        ([FEW, np.array([[1, 1, 1], [1, np.inf, 1]])], "Row 901, column 1"),
    ],
)
def test_bad_batches(batches, message):
    with pytest.raises((TypeError, ValueError), match=message):
        bimodal.fit(iter(batches), 2)


@pytest.mark.parametrize(
    "option", ["labels", "checkpoint", "max_passes", "sample_weight", "device"]
)
def test_options_are_refused_before_the_iterator_is_used(option, tmp_path):
    values = {"max_passes": 0.5, "sample_weight": np.ones(900), "device": "cuda"}
    with pytest.raises((TypeError, ValueError), match=f"{option}.*iterator|iterator.*{option}"):
        bimodal.fit(batches := iter([FEW]), 2, **{option: values.get(option, tmp_path / "x.zarr")})
    assert next(batches) is FEW


@pytest.mark.parametrize(
    "option",
    [{"sample_weight": np.ones(len(SORTED))}, {"algorithm": "lloyd"}, {"max_passes": 3}],
)
def test_a_long_arrow_reader_is_held_for_options_that_need_all_rows(option, monkeypatch):
    monkeypatch.setattr(iterators, "_SHORT_STREAM_BYTES", 10**5)
    table = pa.Table.from_pandas(frame(SORTED))
    assert_exact(bimodal.fit(table.to_reader(1000), 4, **SMALL, **option), SORTED)
