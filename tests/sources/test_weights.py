"""Weights reach their own rows or are refused, and labels can be matched to theirs."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from source_helpers import B, W, blocks, fit, weights_of, y

from bimodal import KMeans
from bimodal.sources import open_source

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame({"a": B[:, 0], "b": B[:, 1], "w": W, "y": y})
FRAME["key"] = RANDOM.integers(40, size=len(y))
MIXED = FRAME.sample(frac=1, random_state=0)
AB = ["a", "b"]

ROWS = {
    "pandas": lambda frame: frame[AB],
    "dask": lambda frame: dd.from_pandas(frame[AB], 5, sort=False),
    "arrow": lambda frame: pa.Table.from_pandas(frame[AB], preserve_index=True),
}
INDEXED = {
    "pandas": lambda frame: frame.w,
    "pandas frame": lambda frame: frame[["w"]],
    "dask": lambda frame: dd.from_pandas(frame.w, 3, sort=False),
    "dask frame": lambda frame: dd.from_pandas(frame[["w"]], 5, sort=False),
    "xarray": lambda frame: xr.DataArray(frame.w),
}


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("weights", INDEXED)
def test_weights_with_an_index_must_be_in_the_order_of_the_rows(rows, weights):
    X, hold = ROWS[rows](MIXED), INDEXED[weights]
    np.testing.assert_array_equal(weights_of(X, hold(MIXED)), MIXED.w)
    for other in (FRAME, MIXED.iloc[np.r_[:10, 11, 10, 12:6000]]):
        with pytest.raises(ValueError, match="different indexes"):
            open_source(X, sample_weight=hold(other))
    with pytest.raises(ValueError, match="6000 rows"):
        open_source(X, sample_weight=hold(MIXED[:-1]))


@pytest.mark.parametrize("X", [B, da.from_array(B, 700), ROWS["dask"](FRAME), pl.DataFrame(B)])
def test_weights_without_an_index_go_by_position(X):
    holes = np.arange(len(W)) % 7 == 0
    column = pa.array(W, mask=holes)
    for weights in (
        np.ma.array(W, mask=holes),
        pa.chunked_array([column[:99], column[99:]]),
        pa.table({"w": column}),
        pl.Series(column),
        pl.DataFrame({"w": column}),
        pd.array(np.where(holes, None, W), "Float64"),
        xr.DataArray(np.where(holes, np.nan, W)),
    ):
        np.testing.assert_array_equal(weights_of(X, weights), np.where(holes, np.nan, W))


def test_indexes_that_only_count_rows_agree(tmp_path):
    for i, part in enumerate([FRAME[:1000], FRAME[:0], FRAME[1000:]]):
        part.to_csv(tmp_path / f"{i}.csv", index=False)
    X = dd.read_csv(tmp_path / "*.csv")[AB]
    np.testing.assert_array_equal(weights_of(X, FRAME.w), W)


def test_filtered_frames():
    frame = dd.from_pandas(FRAME, 6)
    kept = frame[frame.y != 1]
    for weights in (kept.w, frame.w, FRAME.w[y != 1], dd.from_pandas(FRAME.w[y != 1], 2)):
        np.testing.assert_array_equal(weights_of(kept[AB], weights), W[y != 1])
    for X, weights in ((kept, FRAME.w[2000:]), (frame, kept.w)):
        with pytest.raises(ValueError, match="different indexes"):
            weights_of(X[AB], weights)


def test_rows_that_dask_reordered_are_not_paired_by_position():
    by_key = FRAME.set_index("key")
    X = dd.from_pandas(by_key, 4)
    for rows, weights in [
        (X[AB], W),
        (X[AB], FRAME.w),
        (X[AB].reset_index(drop=True), FRAME.w),
        (B, X.w),
        (dd.from_pandas(FRAME, 4).set_index("key", shuffle_method="tasks")[AB], FRAME.w),
    ]:
        with pytest.raises(ValueError, match="from_pandas sort"):
            open_source(rows, sample_weight=weights)
    expected = X.w.compute()
    for rows, weights in ((X[AB], expected), (X[AB], X.w.values), (X[AB].compute(), X.w)):
        np.testing.assert_array_equal(weights_of(rows, weights), expected)


@pytest.fixture(params=["set_index", "sort_values", "shuffle"])
def shuffled(request):
    return getattr(dd.from_pandas(MIXED, 4), request.param)("key")


def test_a_shuffled_frame_gives_its_own_weights(shuffled):
    own = FRAME.set_index("a").w
    for X, weights in ((shuffled[AB], shuffled.w), (shuffled[[*AB, "w"]], "w")):
        for block in blocks(open_source(X, sample_weight=weights)):
            np.testing.assert_array_equal(block.weights, own[block.rows[:, 0]])


def test_other_weights_are_refused_beside_a_shuffle(shuffled):
    done = shuffled.compute()
    for X, weights in [
        (shuffled[AB], done.w),
        (shuffled[AB], done.w.to_numpy()),
        (done[AB], shuffled.w),
        (done[AB].to_numpy(), shuffled.w),
    ]:
        with pytest.raises(ValueError, match="comes from a Dask shuffle"):
            open_source(X, sample_weight=weights)


def test_a_shuffle_between_workers_is_one_too(client):
    with client.as_current(), dask.config.set({"dataframe.shuffle.method": "p2p"}):
        frame = dd.from_pandas(FRAME, 4)
        merged = frame.merge(dd.from_pandas(FRAME[["a", "y"]], 4), on="a", broadcast=False)
        for X in (frame.shuffle("key"), merged):
            with pytest.raises(ValueError, match="comes from a Dask shuffle"):
                open_source(X[AB], sample_weight=W)
        weights = da.from_array(W, 100).rechunk(1700, method="p2p")
        open_source(frame[AB], sample_weight=weights)  # it keeps the order


def test_labels_join_a_shuffled_frame(shuffled):
    estimator = KMeans(3, random_state=0).fit(shuffled[AB])
    for labels in (estimator.labels_, fit(shuffled, columns=AB).predict(shuffled)):
        found = shuffled.assign(label=labels)[["y", "label"]].compute()
        np.testing.assert_array_equal(found.label, found.y)


def test_the_estimator_checks_the_index_beside_a_dask_frame():
    with pytest.raises(ValueError, match="from_pandas sorts"):
        KMeans(3).fit(dd.from_pandas(MIXED[AB], 4), sample_weight=MIXED.w)


def test_weights_are_checked_against_a_stored_index_or_a_coordinate(tmp_path):
    MIXED[AB].to_parquet(tmp_path / "t.parquet", row_group_size=1000)
    for X in (tmp_path / "t.parquet", xr.DataArray(MIXED[AB])):
        np.testing.assert_array_equal(weights_of(X, MIXED.w), MIXED.w)
        with pytest.raises(ValueError, match="and X have different"):
            open_source(X, sample_weight=FRAME.w)


def test_one_number_weighs_every_row_of_a_lazy_table(tmp_path):
    FRAME[AB].to_parquet(tmp_path / "t.parquet")
    for X in (tmp_path / "t.parquet", ROWS["dask"](FRAME)):
        np.testing.assert_array_equal(weights_of(X, 2), np.full(6000, 2))
