"""Which containers are taken, what each gives back, and how the others are refused."""

import array
import collections
import io

import dask
import dask.array as da
import dask.bag
import dask.dataframe as dd
import duckdb
import h5py
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from source_helpers import HOLES, B, assert_planted, first_and_all, fit, rows_of, weights_of, y

import bimodal
from bimodal.sources import open_source

NUMBERS = ["float16", "float32", "float64", "int8", "uint16", "int32", "int64", "uint64", "bool"]


@st.composite
def tables(draw):
    """An Arrow table with nulls, NaN and lists, in uneven chunks that are slices of others."""
    random, n_rows = np.random.default_rng(draw(st.integers(0, 99))), draw(st.integers(4, 60))
    columns = {}
    for i, dtype in enumerate(draw(st.lists(st.sampled_from(NUMBERS), min_size=1, max_size=6))):
        width, share = draw(st.integers(0, 3)), draw(st.sampled_from([0, 0.2]))
        size = n_rows * max(width, 1)
        values = (random.random(size) * 100 * (random.random(size) < 0.8)).astype(dtype)
        if "float" in dtype:
            values[random.random(size) < share] = np.nan
        column = pa.array(values, mask=random.random(size) < share)
        if width:
            absent = pa.array((random.random(n_rows) < share) & (np.arange(n_rows) != 2))
            column = pa.FixedSizeListArray.from_arrays(column, width, mask=absent)
            if kind := draw(st.sampled_from([None, pa.list_, pa.large_list])):
                column = pa.array(column.to_pylist(), kind(column.type.value_type))
        cut = draw(st.integers(0, n_rows))
        columns[f"c{i}"] = pa.chunked_array([column[:cut], column[cut:]])
    return pa.table(columns)[draw(st.integers(0, 2)) :]


def as_matrix(columns):
    """From each column's Python values."""
    parts = []
    for values in columns:
        width = max(np.size(value) for value in values)
        cells = [[np.nan] * width if value is None else np.ravel(value) for value in values]
        parts.append(np.array(cells, "f8"))
    return np.hstack(parts)


@given(tables())
@settings(max_examples=40, deadline=None, derandomize=True)
def test_rows_are_those_of_each_librarys_own_conversion(table):
    frame, polars = table.to_pandas(), pl.from_arrow(table, rechunk=False)
    backed = table.to_pandas(types_mapper=pd.ArrowDtype)
    for X, columns in [
        (table, table.to_pydict().values()),
        (backed, table.to_pydict().values()),
        (frame, frame.to_dict("list").values()),
        (polars, polars.to_dict(as_series=False).values()),
    ]:
        np.testing.assert_array_equal(rows_of(X), as_matrix(columns))


@pytest.mark.parametrize("dtype", [pl.List(pl.Float64), pl.Array(pl.Float64, 2)])
def test_polars_gets_polars_back(dtype, tmp_path):
    vectors = pl.Series("e", [None if np.isnan(row[0]) else row.tolist() for row in HOLES], dtype)
    frame = pl.DataFrame([vectors, pl.Series("o", [object()] * len(y))])
    for labels in (assert_planted(vectors, True), assert_planted(frame, True, columns="e")):
        assert (labels.name, labels.dtype) == ("label", pl.Int32)
    bimodal.write_labels(labels, tmp_path / "labels.parquet")
    assert pl.read_parquet(tmp_path / "labels.parquet")["label"].equals(labels)
    np.testing.assert_array_equal(first_and_all(vectors[1:3])[1].to_numpy(), B[1:3])


def test_polars_types_that_arrow_lacks():
    frame = pl.DataFrame({"a": pl.Series([2**100, None], dtype=pl.Int128), "b": [1, 2]})
    for X in (frame, frame.to_struct()):
        np.testing.assert_array_equal(rows_of(X), [[2.0**100, 1], [np.nan, 2]])


def test_the_estimator_gives_arrays_for_polars_and_reads_a_stream_once():
    frame = pl.DataFrame(B)
    for X in (frame, frame.to_arrow().to_reader(1000)):
        estimator = bimodal.KMeans(3, random_state=0).fit(X)
        assert type(estimator.labels_) is np.ndarray
        np.testing.assert_array_equal(estimator.labels_, y)
    np.testing.assert_array_equal(estimator.transform(frame), estimator.transform(B))


@pytest.mark.parametrize("kind", ["parquet", "ipc", "csv"])
def test_an_arrow_dataset_gives_the_rows_of_its_table(kind, tmp_path, process_client):
    table = pa.table({"a": pa.array(HOLES[:, 0], from_pandas=True), "b": HOLES[:, 1], "y": y})
    ds.write_dataset(
        table,
        tmp_path,
        format=kind,
        partitioning=["y"],
        partitioning_flavor="hive",
        max_rows_per_group=700,
        preserve_order=True,
    )
    X = ds.dataset(tmp_path, format=kind, partitioning="hive")
    np.testing.assert_array_equal(rows_of(X), X.to_table().to_pandas())
    np.testing.assert_array_equal(weights_of(X, "y"), y)
    labels = assert_planted(X, True, columns=["a", "b"], client=process_client)
    with open(X.files[1], "ab") as file:
        file.write(b"1,2\n")
    with pytest.raises(OSError, match="has changed"):
        labels.compute()


def test_an_arrow_dataset_of_vectors_with_an_empty_file(tmp_path):
    table = pa.table({"e": [None if np.isnan(row[0]) else row for row in HOLES]})
    for i, part in enumerate([table[:0], table[:100], table[100:]]):
        pq.write_table(part, tmp_path / f"{i}.parquet", row_group_size=999)
    assert_planted(ds.dataset(tmp_path), holes=True)


def test_any_stream_that_is_used_up_is_refused():
    class Stream:
        __arrow_c_stream__ = pl.DataFrame(B).to_arrow().to_reader().__arrow_c_stream__

    model = fit(X := Stream())
    with pytest.raises(ValueError, match="used up"):
        model.predict(X)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4"])
def test_narrow_numbers_of_ml_dtypes(name, client):
    X = (B / 4).astype(getattr(ml_dtypes, name))
    expected = fit(X.astype("f4")).inertia
    for held in (X, np.asfortranarray(X), da.from_array(X, (1000, 1))):
        np.testing.assert_array_equal(rows_of(held), X.astype("f4"))
        assert fit(held).inertia == pytest.approx(expected)
    assert fit(X, client=client).inertia == pytest.approx(expected)
    np.testing.assert_array_equal(weights_of(B, X[:, 0]), X[:, 0].astype("f8"))


@pytest.fixture(params=["arrow", "pandas", "arrow-backed", "polars", "dask", "parquet"])
def hold_vectors(request, tmp_path):
    """Puts Spark's vectors in each kind of container."""
    fields = {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32())}
    kind = pa.struct(fields | {"values": pa.list_(pa.float64())})

    def hold(vectors):
        table, path = pa.table({"features": pa.array(vectors, kind)}), tmp_path / "t.parquet"
        pq.write_table(table, path, row_group_size=1000)
        return {
            "arrow": lambda: table,
            "pandas": lambda: pd.read_parquet(path),
            "arrow-backed": lambda: pd.read_parquet(path, dtype_backend="pyarrow"),
            "polars": lambda: pl.read_parquet(path)["features"],
            "dask": lambda: dd.read_parquet(path),
            "parquet": lambda: path,
        }[request.param]()

    return hold


def test_sparks_vectors(hold_vectors):
    dense = [None if np.isnan(row[0]) else {"type": 1, "values": row} for row in HOLES]
    assert_planted(hold_vectors(dense), holes=True)
    # A sparse vector may list as many values as a dense one.
    sparse = {"type": 0, "size": 5, "indices": [1, 4], "values": [1.0, 2.0]}
    for vectors, row in (([sparse, *dense], r"\d+"), ([*dense[:7], sparse], 7)):
        with pytest.raises(ValueError, match=f"row {row} .*'features' has length"):
            fit(hold_vectors(vectors))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {"a": [1.0]}, r"a dict\. .*pandas\.DataFrame"),
        (lambda: {(1, 2)}, r"a set\. .*no order"),
        (lambda: io.BytesIO(b"1,2"), "BytesIO. Pass the file's path"),
        (lambda: None, "NoneType. Pass a NumPy"),
        (lambda: dask.bag.from_sequence([1]), "dask.Bag. .*to_dataframe"),
        (lambda: dask.delayed(B), "from_delayed"),
        (duckdb.connect, "DuckDBPyConnection. .*query"),
        (lambda: h5py.File(io.BytesIO(), "w"), "h5py.File. .*data sets"),
    ],
)
def test_other_containers_are_refused_by_name(make, message):
    with pytest.raises(TypeError, match=message):
        open_source(make())
    with pytest.raises(TypeError, match="sample_weight is a"):
        open_source(B, sample_weight={} if (weights := make()) is None else weights)


def test_lists_of_blocks_or_records_are_refused():
    with pytest.raises(TypeError, match="Join them"):
        open_source([da.ones((2, 2)), da.ones((3, 2))])
    with pytest.raises(TypeError, match="records"):
        open_source([{"a": 1}])


def test_a_refused_container_is_not_walked_through():
    class Rows:
        def __len__(self):
            return 10**9

        def __getitem__(self, row):
            raise AssertionError

    with pytest.raises(TypeError, match="Rows"):
        open_source(Rows())
    with pytest.raises(ValueError, match="must be 2-D"):
        open_source(batches := iter([1, 2]))
    assert next(batches) == 2


def test_plain_sequences_and_queries_are_taken():
    rows = collections.deque([array.array("d", [1, 2]), range(3, 5)])
    for X in (rows, memoryview(np.array(rows)), duckdb.sql("VALUES (1, 2), (3, 4)")):
        np.testing.assert_array_equal(rows_of(X), [[1, 2], [3, 4]])


@pytest.mark.parametrize(
    ("columns", "advice"),
    [
        ({"ID": 1, "userId": 1, "row_key": 1, "Unnamed: 0": 1, "width": 1}, r"\['width'\]"),
        ({"id": 1, "year": 1, "input_ids": [1, 2], "vector": [1, 2]}, r"\['vector'\]"),
        ({"index": 1, "order_no": 1}, "Convert the features"),
    ],
)
def test_no_error_suggests_an_id(columns, advice):
    with pytest.raises(ValueError, match=advice):
        open_source(pd.DataFrame([columns | {"note": "x"}]))
