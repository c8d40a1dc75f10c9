"""polars LazyFrames, Arrow data sets and shuffled Dask frames, against their own libraries."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from bimodal import fit
from bimodal.sources import Output, map_rows, open_source
from bimodal.sources.tables import polars_lazy

N, AB = 3000, ["a", "b"]
rng = np.random.default_rng(0)
ROWS = rng.normal(size=(N, 2)) + 9 * rng.integers(3, size=(N, 1))
FRAME = pl.DataFrame(
    {"id": np.arange(N), "key": rng.integers(40, size=N), "a": ROWS[:, 0], "b": ROWS[:, 1]}
)
TOTAL = [Output("total", "f8")]


def total(rows):
    return [rows.sum(1)]


@pytest.fixture(scope="module")
def model():
    return fit(FRAME, 3, columns=AB, random_state=0)


@pytest.fixture
def scan(tmp_path, monkeypatch):
    monkeypatch.setattr(polars_lazy, "_SLICE_BYTES", 16 * 700)
    for i, (start, stop) in enumerate([(0, 1100), (1100, 1101), (1101, N)]):
        FRAME[start:stop].write_parquet(tmp_path / f"{i}.parquet", row_group_size=500)
    return pl.scan_parquet(tmp_path)


def squared_distances(model, frame):
    return ((np.column_stack([frame["a"], frame["b"]])[:, None] - model.centers) ** 2).sum(2)


KEYS = pl.LazyFrame({"key": np.arange(30).repeat(2)})
REPEATABLE = {
    "scan": (lambda X: X, 5),
    "derived": (lambda X: X.with_columns(a=pl.col("a") * 2), 5),
    "filter": (lambda X: X.filter(pl.col("key") > 9), 1),
    "cumulative": (lambda X: X.with_columns(a=pl.col("key").cum_sum()), 1),
    "in memory": (lambda _: FRAME.lazy(), 1),
    "concat": (lambda X: pl.concat([X, X]), 1),
    "group_by": (lambda X: X.group_by("key", maintain_order=True).max(), 1),
    "unique": (lambda X: X.unique("key", keep="first", maintain_order=True), 1),
    "sort": (lambda X: X.sort("key", maintain_order=True), 1),
    "join": (lambda X: X.join(KEYS, "key", maintain_order="left_right"), 1),
    "semi": (lambda X: X.join(KEYS, "key", "semi", maintain_order="left"), 1),
    "asof": (lambda X: X.join_asof(KEYS, left_on="id", right_on="key"), 1),
}
UNREPEATABLE = {
    "group_by": lambda X: X.group_by("key").max(),
    "unique": lambda X: X.unique("key", maintain_order=True),
    "sort": lambda X: X.sort("key"),
    "join": lambda X: X.join(KEYS, "key").map_batches(lambda frame: frame),
    "union": lambda X: pl.union([X, X]),
    "sample": lambda X: X.filter(pl.int_range(pl.len()).shuffle() < 500),
}


@pytest.mark.parametrize("name", REPEATABLE)
def test_a_lazy_frame_gives_what_its_collected_rows_do(name, scan):
    plan, n_batches = REPEATABLE[name]
    X = plan(scan)
    assert len(open_source(X, columns=AB).batches) == n_batches
    model = fit(X, 3, columns=AB, random_state=0)
    squared = squared_distances(model, X.collect())
    assert model.inertia == pytest.approx(squared.min(1).sum())
    assert model.evaluate(X).inertia == pytest.approx(model.inertia)
    labels, distances = model.predict(X, return_distances=True)
    np.testing.assert_array_equal(labels.collect()["label"], squared.argmin(1))
    np.testing.assert_allclose(distances.collect()["distance"], squared.min(1) ** 0.5, atol=1e-6)
    np.testing.assert_allclose(model.transform(X).collect(), squared**0.5, atol=1e-6)


@pytest.mark.parametrize("name", ["scan", "join"])
def test_a_lazy_frame_gives_the_same_bits_on_a_cluster(name, scan, client):
    X, options = (
        REPEATABLE[name][0](scan),
        {"columns": AB, "sample_weight": "key", "random_state": 0},
    )
    found = [fit(X, 3, client=each, **options).centers for each in (client, False)]
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize("step", UNREPEATABLE)
def test_a_plan_that_does_not_repeat_is_labelled_only_beside_its_ids(step, scan, model):
    X = UNREPEATABLE[step](scan)
    with pytest.raises(ValueError, match=f"whose {step}.*another order"):
        fit(X, 3, columns=AB)
    with pytest.raises(ValueError, match=r"could not be matched.*keep="):
        model.predict(X)
    found = map_rows(X, total, TOTAL, columns=AB, keep=AB).collect()
    assert len(found) > 30
    assert (found["total"] == found["a"] + found["b"]).all()


@pytest.mark.parametrize("filtered", [False, True])
def test_a_read_executes_the_plan_once_and_only_for_the_columns_that_it_needs(
    filtered, scan, model
):
    seen = {"a": [], "id": []}

    def counted(name):
        def note(values):
            seen[name].append(len(values))
            return values

        return pl.col(name).map_batches(note, FRAME[name].dtype, is_elementwise=True)

    X = (scan.filter(pl.col("key") >= 0) if filtered else scan).with_columns(map(counted, seen))
    labels = model.predict(X)
    assert sum(seen["a"]) == 0
    model.evaluate(X, client=False)
    assert sum(seen["a"]) == N
    labels.collect()
    assert (sum(seen["a"]), sum(seen["id"])) == (2 * N, 0)


def test_lists_nulls_and_odd_names_in_a_lazy_frame():
    X = pl.LazyFrame({"*": [None, [0.0, 1], [0.0, 2], [9.0, 9]], "^i$": list("wxyz")})
    model = fit(X, 2, columns="*", sample_weight=[1, 1, 1, 1])
    assert model.predict(X).collect()["label"].to_list() == [-1, 0, 0, 1]
    assert model.predict(X.head(0)).collect().shape == (0, 1)
    for bad, message in [([1.0], "list in row 1 of"), ([np.inf, 0], "Row 1, column 0")]:
        with pytest.raises(ValueError, match=message):
            model.predict(pl.LazyFrame({"*": [[0.0, 1], bad]})).collect()


@pytest.mark.parametrize("size", [7, 500, N, 2 * N])
def test_blocks_do_not_depend_on_how_polars_cuts_the_rows(size, scan, monkeypatch):
    monkeypatch.setattr(polars_lazy, "block_rows", lambda *_: size)
    (batch,) = open_source(scan.filter(pl.col("key") >= 0), columns=AB).batches
    blocks = [block.rows for block in batch.read()]
    assert [*map(len, blocks)] == [min(size, N - start) for start in range(0, N, size)]
    np.testing.assert_array_equal(np.concatenate(blocks), ROWS)


def test_a_lazy_frame_whose_files_shrink_is_refused(scan, tmp_path):
    source = open_source(scan, columns=AB)
    FRAME[:5].write_parquet(tmp_path / "2.parquet")
    with pytest.raises(OSError, match="have changed"):
        list(source.batches[-1].read())


def hive(folder):
    ds.write_dataset(
        FRAME.with_columns(half=pl.col("id") // 1500).to_arrow(),
        folder,
        format="parquet",
        partitioning=["half"],
        partitioning_flavor="hive",
        max_rows_per_group=400,
    )
    return ds.dataset(folder, partitioning="hive")


def held():
    return ds.dataset(FRAME.with_columns(half=pl.lit(7, pl.Int32)).to_arrow().to_batches(1700))


DATASETS = {
    "files": hive,
    "filtered": lambda folder: hive(folder).filter((ds.field("half") == 1) & (ds.field("key") < 9)),
    "in memory": lambda _: held(),
    "filtered in memory": lambda _: held().filter(ds.field("key") < 9),
    "union": lambda folder: ds.dataset([held(), hive(folder)]),
    "filtered union": lambda folder: ds.dataset([held(), hive(folder)]).filter(
        ds.field("id") > 900
    ),
}


@pytest.mark.parametrize("name", DATASETS)
def test_any_data_set_gives_the_rows_of_its_table(name, tmp_path, any_client):
    X = DATASETS[name](tmp_path)
    expected, model = X.to_table(), fit(X, 3, columns=AB, client=any_client)
    squared = squared_distances(model, expected)
    assert model.inertia == pytest.approx(squared.min(1).sum())
    np.testing.assert_array_equal(model.predict(X).compute(), squared.argmin(1))
    found = map_rows(X, total, TOTAL, columns=AB, keep=["half", "id"]).compute()
    assert pa.Table.from_pandas(found).select(["half", "id"]) == expected.select(["half", "id"])


def test_a_filter_spares_the_row_groups_that_it_rules_out(tmp_path, model):
    X = hive(tmp_path)
    assert len(open_source(X.filter(ds.field("id") < 500), columns=AB).batches) == 2
    assert len(model.predict(X.filter(ds.field("id") < 0)).compute()) == 0


def shuffled(how):
    X, disk = dd.from_pandas(FRAME.to_pandas(), 5), {"shuffle_method": "disk"}
    if how in ("merge", "merge and filter"):
        keys = dd.from_pandas(pd.DataFrame({"key": range(40), "x": range(40)}), 4)
        X = X.merge(keys, on="key", broadcast=False, **disk)
        return X if how == "merge" else X[X.a > 0]
    return (
        X.set_index(how, drop=False, **disk) if how in ("key", "id") else X.shuffle("key", **disk)
    )


@pytest.mark.parametrize("how", ["key", "merge", "merge and filter"])
def test_labels_of_a_shuffle_are_not_computed_apart_from_rows_without_ids(how, model, tmp_path):
    X = shuffled(how)
    labels = model.predict(X)
    for apart in (
        labels.compute,
        labels.persist,
        labels.astype("i8").compute,
        lambda: labels.to_dask_array().compute(),
        lambda: dask.compute(labels, 1),
        lambda: labels.to_frame().to_parquet(tmp_path / "labels"),
        model.transform(X).compute,
        lambda: fit(X, 3, columns=AB, labels=tmp_path / "fitted.parquet"),
    ):
        with pytest.raises(ValueError, match=r"Dask shuffle.*keep="):
            apart()
    joined = X.assign(label=labels.astype("i8"))[[*AB, "label"]].compute()
    np.testing.assert_array_equal(joined.label, squared_distances(model, joined).argmin(1))
    assert labels.value_counts().compute().to_dict() == joined.label.value_counts().to_dict()
    assert (squared_distances(model, X[labels == 1].compute()).argmin(1) == 1).all()
    kept = map_rows(X, total, TOTAL, columns=AB, keep="id").compute()
    np.testing.assert_array_equal(kept.total, ROWS.sum(1)[kept.id])
    X = X.persist()
    expected = squared_distances(model, X.compute()).argmin(1)
    np.testing.assert_array_equal(model.predict(X).compute(), expected)


@pytest.mark.parametrize("how", ["id", "shuffle"])
def test_labels_of_a_shuffle_are_matched_by_an_index_without_repeats(how, model):
    labels = model.predict(shuffled(how)).compute().sort_index()
    np.testing.assert_array_equal(labels, squared_distances(model, FRAME).argmin(1))
