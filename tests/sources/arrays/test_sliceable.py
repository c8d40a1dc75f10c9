"""Arrays that read on being sliced."""

import io
import pickle
import tracemalloc

import dask
import dask.array as da
import h5netcdf
import h5py
import netCDF4
import numpy as np
import pytest
from source_helpers import B, W, fit, rows_of, weights_of, y

from bimodal.sources import open_source

ROWS, LABELS = np.tile(B, (50, 2)), np.tile(y, 50)  # 9.6 MB


class Sliced:
    """Offers a shape, a dtype and slices of rows, and makes its values on demand."""

    dtype = np.dtype("f4")

    def __init__(self, *shape):
        self.shape, self.reads = shape, []

    def __getitem__(self, rows):
        self.reads.append(rows.stop - rows.start)
        numbers = np.arange(rows.start, rows.stop, dtype=self.dtype) % 3
        return np.add.outer(numbers, np.zeros(self.shape[1:], self.dtype))


def assert_fits(X, client):
    model = fit(X, client=client)
    assert model.counts.tolist() == np.bincount(LABELS).tolist()
    labels = model.predict(X)
    assert type(labels) is np.ndarray
    np.testing.assert_array_equal(labels, LABELS)


def sent_bytes(X):
    return len(pickle.dumps([batch.arrays for batch in open_source(X).batches]))


@pytest.mark.parametrize("chunks", [None, (7001, 4), (50_000, 1)])
def test_hdf5_blocks_are_whole_chunks(tmp_path, chunks):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        X = file.create_dataset("rows", data=ROWS.astype(">f8"), chunks=chunks)
        np.testing.assert_array_equal(rows_of(X), ROWS)
        first, *_, _ = open_source(X).batches
        assert chunks is None or first.n_rows % chunks[0] == 0


@pytest.mark.parametrize("where", ["client", "process_client"])
def test_workers_open_an_hdf5_file_themselves(tmp_path, request, where):
    client = request.getfixturevalue(where)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        assert_fits(X := file.create_dataset("group/rows", data=ROWS), client)
        assert sent_bytes(X) < 10_000
    with h5py.File(tmp_path / "a.h5") as file:
        assert_fits(file["group/rows"], client)


def test_rows_that_workers_cannot_open_are_sent(tmp_path, process_client):
    with h5py.File(io.BytesIO(), "w") as file:
        assert_fits(file.create_dataset("rows", data=ROWS), process_client)
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        X = file.create_dataset("rows", data=ROWS)
        assert sent_bytes(X) > ROWS.nbytes
    with h5py.File(tmp_path / "a.h5") as file:
        (tmp_path / "a.h5").unlink()
        (tmp_path / "a.h5").write_text("another file")
        assert sent_bytes(file["rows"]) > ROWS.nbytes


def test_netcdf_variables_keep_their_mask_and_packing(tmp_path, process_client):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        dims = file.createDimension("row", len(ROWS)), file.createDimension("feature", 4)
        variable = file.createGroup("g").createVariable("v", "i2", dims, chunksizes=(9000, 4))
        variable.scale_factor = 0.01
        variable[:-1000] = ROWS[:-1000]
    with netCDF4.Dataset(tmp_path / "a.nc") as file:
        X = file["g/v"]
        np.testing.assert_array_equal(rows_of(X), expected := X[:].filled(np.nan))
        assert sent_bytes(X) < 10_000
        model = fit(X, client=process_client)
        assert model.n_skipped == 1000
        np.testing.assert_allclose(model.centers, fit(X[:]).centers, atol=1e-3)
    with h5netcdf.File(tmp_path / "a.nc") as file:
        np.testing.assert_allclose(rows_of(file["g/v"]), expected)


@pytest.mark.parametrize("n_rows", [6000, len(ROWS)])
def test_hdf5_attributes_mean_what_they_do_to_netcdf4(tmp_path, n_rows, process_client):
    stored = (ROWS[:n_rows] * 100).astype("i2")
    stored[::10], stored[5::10] = -999, 30_000
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        dims = file.createDimension("row", n_rows), file.createDimension("feature", 4)
        for name, values in (("v", stored), ("w", stored[:, 0])):
            variable = file.createVariable(name, "i2", dims[: values.ndim], fill_value=-999)
            variable[:] = values
            variable.setncatts(
                {"scale_factor": 0.01, "add_offset": 9.0, "valid_max": np.int16(9999)}
            )
        expected = file["v"][:].filled(np.nan)
    with h5py.File(tmp_path / "a.nc") as file:
        np.testing.assert_allclose(rows_of(file["v"]), expected)
        np.testing.assert_allclose(weights_of(file["v"], file["w"]), expected[:, 0])
        np.testing.assert_allclose(rows_of(file["v"], nodata=False), stored * 0.01 + 9)
        assert fit(file["v"], client=process_client).n_skipped == np.isnan(expected).any(1).sum()


def test_stored_weights(tmp_path, process_client):
    rows, weights = np.tile(B, (100, 1)), np.tile(W, 100)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["rows"], file["weights"] = rows, weights
        for X in (rows, da.from_array(rows, 70_001), file["rows"]):
            np.testing.assert_array_equal(weights_of(X, file["weights"]), weights)
            model = fit(X, sample_weight=file["weights"], client=process_client)
            np.testing.assert_allclose(model.weights, 100 * np.bincount(y, W))


def test_memory_is_bounded():
    X, weights = Sliced(1_500_000, 32), Sliced(1_500_000)
    with dask.config.set(num_workers=2):
        fit(X, sample_weight=weights, k=2).predict(X)  # loads the kernels
        tracemalloc.start()
        fit(X, sample_weight=weights, k=2).predict(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 1_500_000 * 32 * 4 / 2
    assert max(X.reads + weights.reads) < 100_000


def test_a_wrong_shape_is_refused_before_any_read():
    with pytest.raises(ValueError, match="must be 2-D"):
        open_source(X := Sliced(10, 2, 2))
    assert not X.reads
