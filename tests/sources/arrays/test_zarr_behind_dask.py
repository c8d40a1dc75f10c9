import dask.array as da
import numpy as np
import pytest
import zarr

import bimodal


@pytest.mark.parametrize("marking", [{"fill_value": -9999}, {"attributes": {"nodata": -9999}}])
def test_the_marker_of_a_store_behind_a_dask_array_is_not_taken_for_data(tmp_path, marking):
    rows = np.random.default_rng(0).normal(size=(300, 3)).astype("f4")
    rows[200:] = -9999
    store = zarr.create_array(tmp_path / "x.zarr", data=rows, chunks=(100, 3), **marking)
    X = da.from_zarr(store.store)
    model = bimodal.fit(X[:200], 2)
    for lazy in X, X[50:].astype("f8"):
        with pytest.raises(ValueError, match="Pass nodata=-9999"):
            bimodal.fit(lazy, 2)
    with pytest.raises(ValueError, match="Pass nodata=-9999"):
        model.predict(X).compute()
    assert bimodal.fit(da.where(X == -9999, np.nan, X), 2).n_skipped == 100
    assert bimodal.fit(X, 2, nodata=-9999).predict(X).compute()[-1] == -1
    assert bimodal.fit(X, 2, nodata=False).predict(X).compute()[-1] == 1
