"""Blocks that differ from what they declare, come in no fixed order, or give wide results."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from scipy.spatial.distance import cdist

import bimodal
from bimodal.sources.graphs import chunking

RNG = np.random.default_rng(0)
GROUPS = RNG.permutation(np.repeat([0, 1, 2], [500, 300, 100]))
ROWS = RNG.normal(size=(900, 2)) + 50 * GROUPS[:, None]
WEIGHTS = RNG.random(900) + 10 * GROUPS
TOTALS = sorted(np.bincount(GROUPS, WEIGHTS))


def shuffled(how):
    table = pd.DataFrame(ROWS, columns=["a", "b"]).assign(w=WEIGHTS, key=np.arange(900) % 7)
    return getattr(dd.from_pandas(table, 9), how)("key", shuffle_method="disk")


@pytest.mark.parametrize("how", ["set_index", "shuffle", "sort_values"])
def test_rows_and_weights_from_one_shuffled_frame_stay_together(how, any_client):
    frame = shuffled(how)
    rows, weights = frame[["a", "b"]].to_dask_array(), frame.w.to_dask_array()
    model = bimodal.fit(rows, 3, sample_weight=weights, client=any_client)
    assert sorted(model.weights) == pytest.approx(TOTALS)


def test_weights_in_memory_cannot_follow_a_shuffle_on_disk():
    frame = shuffled("shuffle")
    rows = frame[["a", "b"]].to_dask_array()
    with pytest.raises(ValueError, match=r"Dask shuffle.*persist"):
        bimodal.fit(rows, 3, sample_weight=frame.w.compute().to_numpy())
    assert bimodal.fit(rows, 3, sample_weight=2).weights.sum() == 1800


@pytest.mark.parametrize("declared", ["f4", "i2", "i8", "?"])
def test_blocks_are_not_rounded_to_their_declared_dtype(declared):
    rows = da.from_array(ROWS + 1e8, 200).map_blocks(np.copy, dtype=declared)
    weights = da.from_array(WEIGHTS, 170).map_blocks(np.copy, dtype=declared)
    model = bimodal.fit(rows, 3, sample_weight=weights)
    nearest = cdist(ROWS + 1e8, model.centers).min(axis=1)
    assert model.inertia == pytest.approx(WEIGHTS @ nearest**2, rel=1e-6)
    assert nearest.max() < 5
    distances = model.predict(rows, return_distances=True)[1]
    np.testing.assert_allclose(distances, nearest, atol=1e-6)


@pytest.mark.parametrize("declared", ["f4", "i2"])
def test_partitions_are_not_rounded_to_their_declared_dtypes(declared):
    table = pd.DataFrame(ROWS + 1e8, columns=["a", "b"]).assign(w=WEIGHTS)
    frame = dd.from_pandas(table, 4).map_partitions(pd.DataFrame.copy, meta=table.astype(declared))
    model = bimodal.fit(frame, 3, sample_weight="w")
    nearest = cdist(ROWS + 1e8, model.centers).min(axis=1)
    assert model.inertia == pytest.approx(WEIGHTS @ nearest**2, rel=1e-6)


def test_only_some_blocks_may_be_wider_than_declared():
    def narrow_some(block, block_id=None):
        return block if block_id[0] % 2 else block.astype("f4")

    rows = da.from_array(ROWS, 200).map_blocks(narrow_some, dtype="f4")
    found = np.concatenate([block.compute() for block in rows.blocks])
    model = bimodal.fit(rows, 3)
    assert model.inertia == pytest.approx((cdist(found, model.centers).min(axis=1) ** 2).sum())


@pytest.fixture
def many_centres(monkeypatch):
    monkeypatch.setattr(chunking, "MAX_CHUNK_BYTES", 100_000)
    monkeypatch.setattr(chunking, "_RESULT_BYTES", 50_000)
    return bimodal.fit(ROWS, 70, effort=0.01, random_state=0)


WRITERS = {
    "npy": np.save,
    "parquet": lambda path, rows: pd.DataFrame(rows, columns=["a", "b"]).to_parquet(path),
    "csv": lambda path, rows: pd.DataFrame(rows, columns=["a", "b"]).to_csv(path, index=False),
    "zarr": lambda path, rows: zarr.create_array(path, data=rows, chunks=(700, 2)),
}


@pytest.mark.filterwarnings("ignore:.*feature names")
@pytest.mark.parametrize("suffix", WRITERS)
def test_distances_from_a_path_to_many_centres_come_in_small_blocks(many_centres, tmp_path, suffix):
    WRITERS[suffix](path := tmp_path / f"rows.{suffix}", ROWS)
    distances = many_centres.transform(path)
    assert np.prod(distances.chunksize) * distances.itemsize <= 50_000
    np.testing.assert_allclose(distances, cdist(ROWS, many_centres.centers), atol=1e-6)


@pytest.mark.parametrize(("filtered", "n_reads"), [(False, 1), (True, 2)])
def test_a_block_is_not_read_again_for_each_block_of_distances(many_centres, filtered, n_reads):
    reads = []
    rows = da.from_array(ROWS, 450).map_blocks(lambda b: reads.append(1) or b, meta=ROWS[:0])
    distances = many_centres.transform(rows[rows[:, 0] > -99] if filtered else rows)
    assert distances.numblocks[0] > 10
    np.testing.assert_allclose(distances, cdist(ROWS, many_centres.centers), atol=1e-6)
    assert len(reads) == 2 * n_reads


def test_distances_of_an_image_come_in_small_blocks(many_centres):
    image = xr.DataArray(ROWS.reshape(3, 300, 2), dims=["y", "x", "band"]).chunk()
    distances = many_centres.transform(image, feature_dim="band").data
    assert np.prod(distances.chunksize) * distances.itemsize <= 50_000
    (found,) = dask.compute(distances)
    np.testing.assert_allclose(found.reshape(900, -1), cdist(ROWS, many_centres.centers), atol=1e-6)
