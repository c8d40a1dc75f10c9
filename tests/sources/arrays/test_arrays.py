import pickle
import subprocess
import sys
import tracemalloc
from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from source_helpers import (
    HOLES,
    B,
    W,
    assert_planted,
    blocks,
    first_and_all,
    fit,
    rows_of,
    weights_of,
)

from bimodal.rows.block import BadRow
from bimodal.sources import Features, Output, map_rows, open_source
from bimodal.sources.conversion import BLOCK_BYTES, as_rows, slabs
from bimodal.sources.graphs import chunking

D = da.from_array(B, chunks=(1000, 2))
MASKED = np.ma.masked_equal(np.nan_to_num(HOLES, nan=-9999), -9999)
CONTAINERS = {
    "array": B,
    "list": B.tolist(),
    "objects": B.astype(object),
    "fortran": np.asfortranarray(B),
    "big-endian": B.astype(">f8"),
    "strided": np.repeat(B, 2, axis=0)[::2],
    "dask": D,
    "empty blocks": D.rechunk(((0, 2500, 0, 1, 3499), 2)),
    "column chunks": D.rechunk((1000, 1)),
    "tiny chunks": da.from_array(B, chunks=(20, 2)),
    "unknown lengths": D[D[:, 0] < 99],
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_rows_weights_and_results_stay_in_order(name):
    X = CONTAINERS[name]
    np.testing.assert_array_equal(rows_of(X), B)
    for weights in (W, W.tolist(), da.from_array(W, chunks=777)):
        np.testing.assert_array_equal(weights_of(X, weights), W)
    np.testing.assert_array_equal(weights_of(X, 2), np.full(6000, 2.0))
    first, whole = first_and_all(X)
    assert isinstance(first, da.Array) == isinstance(X, da.Array)
    np.testing.assert_array_equal(np.asarray(first), B[:, 0])
    np.testing.assert_array_equal(np.asarray(whole), B)


@pytest.mark.parametrize(
    ("dtype", "itemsize"),
    [("?", 4), ("u1", 4), ("i2", 4), ("f2", 4), (">f4", 4), ("i4", 8), ("u8", 8), ("f8", 8)],
)
def test_no_dtype_loses_precision(dtype, itemsize):
    X = np.array([[1, 2047], [0, 2**24 + 1 if itemsize == 8 else 3]]).astype(dtype)
    assert open_source(X).itemsize == itemsize
    assert rows_of(X).tolist() == X.tolist()


@pytest.mark.parametrize("chunks", [None, (1000, 2), (1000, 1)])
def test_masked_rows_are_skipped(chunks):
    assert_planted(MASKED if chunks is None else da.from_array(MASKED, chunks), holes=True)


def test_masked_integers_become_missing():
    X = np.ma.masked_equal(np.array([[1, -9], [2, 3]], "i2"), -9)
    np.testing.assert_array_equal(rows_of(X), [[1, np.nan], [2, 3]])


def test_unknown_lengths_with_an_empty_last_block(any_client):
    assert fit(D[D[:, 1] < 10], 2, client=any_client).counts.tolist() == [3000, 2000]


def test_weights_filtered_with_their_rows_need_no_count():
    keep = D[:, 1] < 10
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed")):
        weights = weights_of(D[keep], da.from_array(W, chunks=1000)[keep])
    np.testing.assert_array_equal(weights, W[:5000])


@pytest.mark.parametrize("X", [B, D, D[D[:, 0] < 99]])
def test_too_few_weights_are_refused(X):
    with pytest.raises(ValueError, match=r"shape \(5999,\), but X has 6000 rows"):
        open_source(X, sample_weight=W[1:])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (B[:, 0], "must be 2-D"),
        (B.reshape(60, 100, 2), "feature_dim"),
        (B[:, :0], "0 feature"),
        (B.astype(complex), "Complex data not supported"),
        (D.astype(complex), "Complex data not supported"),
        (B.astype(str), "real numbers"),
        (B.astype("i8").astype("M8[s]"), "real numbers"),
        (scipy.sparse.csr_array(B * 1j), "Complex data not supported"),
        (scipy.sparse.coo_array(B[:, 0]), "must be 2-D"),
        (D.map_blocks(lambda block: block[1:], meta=B[:0]), r"computed as \(999, 2\)"),
        (D.map_blocks(lambda block: block * 1j, meta=B[:0]), "Complex"),
        ({"a": 1}, "X is a dict"),
    ],
)
def test_what_cannot_be_rows_is_refused(X, message):
    with pytest.raises((TypeError, ValueError), match=message):
        rows_of(X)


def test_an_option_that_does_not_apply_is_refused():
    with pytest.raises(ValueError, match="columns does not apply to an array"):
        open_source(B, columns=[0])


@pytest.mark.parametrize("lazy", [False, True])
def test_a_huge_block_is_never_copied_whole(lazy):
    X = np.zeros((1_000_000, 16), "f4")
    source = open_source(da.from_array(X, chunks=-1, name=False) if lazy else X)
    tracemalloc.start()
    sizes = [block.rows.nbytes for block in blocks(source)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(sizes) == X.nbytes
    assert max(sizes) <= BLOCK_BYTES
    assert peak < BLOCK_BYTES


def counting(reads, chunks):
    def read(block_id=None):
        reads[block_id] += 1
        return np.ones((chunks[0][0], chunks[1][0]))

    return da.map_blocks(read, chunks=chunks, meta=np.empty((0, 0)))


def read_here(source):
    """Like `blocks`, but without pickling, which would copy the counter."""
    keys = list({key for batch in source.batches for key in batch.keys})
    values = dict(zip(keys, dask.get(dict(source.graph), keys), strict=True))
    return [p for b in source.batches for p in b.read(*(values[key] for key in b.keys))]


def test_thousands_of_tiny_chunks_make_few_tasks_and_blocks():
    reads = Counter()
    source = open_source(counting(reads, ((2,) * 3000, (2,))))
    assert not reads
    assert len(source.batches) + len(source.graph) < 100
    assert len(read_here(source)) == len(source.batches)
    assert list(reads.values()) == [1] * 3000


def test_a_persisted_array_gives_the_same_bits(client):
    persisted = client.persist(D + 0)
    np.testing.assert_array_equal(fit(persisted, client=client).centers, fit(D).centers)


def test_blocks_too_large_to_join_are_read_in_bands(monkeypatch):
    monkeypatch.setattr(chunking, "MAX_CHUNK_BYTES", 50_000)
    wide = np.tile(B, 4)
    X = da.from_array(wide, chunks=(-1, 1)) + 0
    assert max(batch.n_bytes for batch in open_source(X).batches) <= 50_000
    np.testing.assert_array_equal(rows_of(X), wide)
    np.testing.assert_array_equal(weights_of(X, W), W)
    first, _ = first_and_all(X, 8)
    assert first.chunks == ((6000,),)
    np.testing.assert_array_equal(first, B[:, 0])


def refuse_marked(rows):
    for row in np.flatnonzero(rows[:, 0] == -1):
        raise BadRow(row, "row {row} is bad")
    return (rows[:, 0],)


@pytest.mark.parametrize("chunks", [None, 700_000, 1000])
def test_a_bad_row_is_counted_in_the_whole_input(chunks):
    X = np.zeros((1_400_000, 1))
    X[1_354_321] = -1
    X = X if chunks is None else da.from_array(X, chunks=chunks, name=False)
    with pytest.raises(BadRow, match="row 1354321 is bad"):
        np.asarray(map_rows(X, refuse_marked, [Output("a", "f8")])[0])


@pytest.mark.parametrize(
    "layout", [{"chunks": (1000, 1)}, {"chunks": (10, 2), "shards": (3000, 2)}, {"zarr_format": 2}]
)
def test_zarr_arrays_and_paths(tmp_path, layout):
    array = zarr.create_array(tmp_path / "rows.zarr", data=B, **layout)
    np.testing.assert_array_equal(rows_of(array), B)
    assert isinstance(assert_planted(tmp_path / "rows.zarr"), da.Array)


def test_a_rewritten_store_is_read_anew(tmp_path, client):
    path = tmp_path / "rows.zarr"
    zarr.create_array(path, data=B)
    held = client.persist(first_and_all(path)[0])
    client.compute(held).result()
    zarr.create_array(path, data=-B, overwrite=True)
    np.testing.assert_array_equal(client.compute(first_and_all(path)[0]).result(), -B[:, 0])


def test_a_zarr_group_lists_its_arrays(tmp_path):
    zarr.open_group(tmp_path / "g.zarr").create_array("rows", data=B)
    with pytest.raises(ValueError, match="holds 'rows'"):
        open_source(tmp_path / "g.zarr")
    np.testing.assert_array_equal(rows_of(tmp_path / "g.zarr" / "rows"), B)


def test_other_features_are_refused():
    with pytest.raises(ValueError, match="X has 2 features, but the model was fitted on 3"):
        open_source(B, fitted=Features(3))


def test_a_model_pickles_without_its_rows_and_numpy_needs_no_other_library(tmp_path):
    model = fit(D)
    assert len(pickle.dumps(model)) < B.nbytes / 5
    (tmp_path / "model").write_bytes(pickle.dumps(model))
    script = """
import pickle, sys
from bimodal.sources import open_source
open_source([[0.0, 1.0]], sample_weight=[1])
assert not {"dask", "zarr", "pandas", "xarray", "pyarrow", "fsspec"} & set(sys.modules)
print(pickle.load(open(sys.argv[1], "rb")).predict([[0, 20], [20, 0]]))
"""
    run = subprocess.run([sys.executable, "-c", script, tmp_path / "model"], capture_output=True)
    assert run.stdout.strip() == b"[2 1]", run.stderr


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.integers(0, 6), min_size=1, max_size=4), st.integers(1, 50))
def test_slabs_cover_every_cell_once_in_order(shape, max_rows):
    cells = np.arange(np.prod(shape)).reshape(shape)
    runs = [cells[slab].ravel().tolist() for slab in slabs(shape, max_rows)]
    assert [cell for run in runs for cell in run] == cells.ravel().tolist()
    assert all(0 < len(run) <= max_rows for run in runs)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=3) | st.just([1] * 12),
    st.sampled_from([(3,), (3000,), (50, 60)]),
    st.sampled_from(["f4", ">f4", "i2"]),
    st.sampled_from("CF"),
)
def test_parts_of_any_layout_join_into_the_same_rows(widths, row_shape, dtype, order):
    rng = np.random.default_rng(0)
    parts = [rng.integers(999, size=(*row_shape, n)).astype(dtype, order) for n in widths]
    expected = np.concatenate(parts, axis=-1).reshape(-1, sum(widths))
    np.testing.assert_array_equal(as_rows(parts, np.dtype("f4")), expected)


def test_a_small_array_is_shared_among_threads_only_for_many_centres():
    rows = np.zeros((10_000, 16), np.float32)
    counts = [len(open_source(rows, n_centers=k).batches) for k in (10, 200, 5000)]
    assert counts == [1, 2, 4]
