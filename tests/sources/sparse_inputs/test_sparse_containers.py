"""Every container of sparse rows gives what its matrix does."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from sparse_rows import assert_exact, documents, untidy

import bimodal
from bimodal.sources import open_source
from bimodal.sources.sparse import in_memory, matrices, stored

X = documents(700)
WEIGHTS = np.random.default_rng(0).random(700)
VECTOR = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(matrices, "BLOCK_VALUES", 500)
    monkeypatch.setattr(stored, "BLOCK_VALUES", 500)
    monkeypatch.setattr(stored, "_GATHERED_VALUES", 1500)
    monkeypatch.setattr(in_memory, "_BATCH_VALUES", 1500)


def check(given, matrix=X, **options):
    assert open_source(given, **options).sparse
    model = bimodal.fit(given, 4, sample_weight=WEIGHTS, random_state=0, missing="skip", **options)
    found = assert_exact(model, given, matrix, WEIGHTS)
    if not isinstance(given, pa.Table):
        np.testing.assert_allclose(np.asarray(model.transform(given)), found, 1e-5)
    return model


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr"])
def test_scipy_formats(form):
    check(X.asformat(form))
    check(scipy.sparse.csr_matrix(X).asformat(form))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float32])
def test_types_of_values(dtype):
    check(rows := (X * 3).astype(dtype), rows)


@pytest.mark.parametrize("chunks", [(130, 300), (256, 110)])
@pytest.mark.parametrize("library", ["scipy", "sparse"])
def test_dask_arrays(library, chunks):
    make = scipy.sparse.csc_matrix if library == "scipy" else pytest.importorskip("sparse").COO
    check(da.from_array(X.toarray(), chunks).map_blocks(make))


def test_pydata_arrays_and_their_files(tmp_path):
    sparse = pytest.importorskip("sparse")
    for rows in (sparse.COO(X), sparse.GCXS(X), sparse.GCXS(X.tocsc())):
        check(rows)
        sparse.save_npz(tmp_path / "rows.npz", rows)
        check(tmp_path / "rows.npz")
    with pytest.raises(ValueError, match="fill value 1"):
        bimodal.fit(sparse.COO(X) + 1, 2)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_npz_files(tmp_path, form, compressed):
    for name, part in (("a", X[:450]), ("b", X[450:])):
        scipy.sparse.save_npz(tmp_path / f"{name}.npz", untidy(part).asformat(form), compressed)
    check(tmp_path)


def test_npz_files_that_cannot_be_read(tmp_path):
    np.savez(path := tmp_path / "a.npz", rows=np.eye(3))
    with pytest.raises(ValueError, match="holds no sparse matrix"):
        bimodal.fit(path, 2)
    arrays = {"data": X.data, "indices": X.indices, "indptr": X.indptr}
    np.savez(path, format="csr", shape=(700, 200), **arrays)
    with pytest.raises(ValueError, match=r"damaged.* not one of 200 columns"):
        bimodal.fit(path, 2)
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(ValueError, match="damaged or cut short"):
        bimodal.fit(path, 2)


def spark_vectors(matrix):
    """Every seventh is dense."""
    vectors, size = [], matrix.shape[1]
    for number, (row, lists) in enumerate(zip(matrix.toarray(), matrix.tolil().rows, strict=True)):
        sparse = {"type": 0, "size": size, "indices": lists[::-1], "values": row[lists[::-1]]}
        vectors.append({"type": 1, "values": row} if number % 7 == 6 else sparse)
    return vectors


def test_spark_vectors(tmp_path):
    vectors, matrix = spark_vectors(X), X.tolil()
    vectors[5], matrix[5, 0] = None, np.nan
    table = pa.table({"id": np.arange(700) % 3, "text": pa.array(vectors, VECTOR)})
    pq.write_table(table, path := tmp_path / "rows.parquet", row_group_size=300)
    for given in (path, table, pd.read_parquet(path)):
        model = check(given, matrix, columns="text")
    assert open_source(dd.read_parquet(path)).sparse
    check(path, scipy.sparse.hstack([np.arange(700)[:, None] % 3, matrix]))
    bimodal.fit(path, 4, init=model, missing="skip", labels=tmp_path / "out.parquet", keep=["id"])
    assert pq.read_table(tmp_path / "out.parquet")["id"].to_pylist() == table["id"].to_pylist()
    vectors[9] = {**vectors[9], "indices": [300], "values": [1.0]}
    with pytest.raises(ValueError, match=r"row 9 of column 'text' has the index 300"):
        bimodal.fit(pa.table({"text": pa.array(vectors, VECTOR)}), 2)


def test_short_spark_vectors_are_dense_rows():
    narrow = documents(200, 12)
    table = pa.table({"features": pa.array(spark_vectors(narrow), VECTOR)})
    assert_exact(bimodal.fit(table, 3, algorithm="lloyd"), table, narrow)


@pytest.mark.filterwarnings("ignore")  # anndata's, of its own dependencies
@pytest.mark.parametrize("form", ["csr", "csc"])
def test_anndata(tmp_path, form):
    anndata = pytest.importorskip("anndata", reason="anndata is not installed")
    genes = pd.DataFrame(index=pd.Index([f"gene {i}" for i in range(300)], dtype=object))
    cells = pd.DataFrame(index=pd.Index([f"cell {i}" for i in range(700)], dtype=object))
    data = anndata.AnnData(X.asformat(form), cells, genes)
    with pd.option_context("future.infer_string", False):
        data.write_h5ad(tmp_path / "cells.h5ad")
    backed = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    for given in (backed.X, data, backed):
        model = check(given)
    assert model.feature_names == tuple(genes.index)
    assert isinstance(model.predict(backed), np.ndarray)
    assert_exact(model, anndata.AnnData(X.toarray(), cells, genes), X, WEIGHTS)
    with pytest.raises(ValueError, match="their order"):
        model.predict(data[:, ::-1])
    backed.file.close()
    with pytest.raises(ValueError, match="read_h5ad"):
        bimodal.fit(tmp_path / "cells.h5ad", 3)
