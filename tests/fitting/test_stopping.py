import dask.array as da
import numpy as np
import pytest

import bimodal


def late_rows(n_empty):
    """Forty chunks, of which the first have no usable row."""
    rows = np.random.default_rng(0).normal(size=(40 * 4000, 2))
    rows[: n_empty * 4000] = np.nan
    return da.from_array(rows, chunks=(4000, 2))


@pytest.mark.parametrize("n_empty", [12, 39])
@pytest.mark.parametrize("options", [{}, {"max_passes": 3}, {"algorithm": "lloyd"}])
def test_a_stop_waits_for_enough_rows(n_empty, options):
    model = bimodal.fit(late_rows(n_empty), 3, callback=lambda _: True, random_state=0, **options)
    assert model.history[-1].stopped == "callback"
    assert np.isfinite(model.centers).all()
    assert model.counts.all()


def test_a_stopped_sweep_waits_for_enough_rows():
    found = bimodal.sweep(late_rows(39), [2, 3], callback=lambda _: True, random_state=0)
    assert found.best.counts.all()


def test_a_stop_reports_data_without_usable_rows():
    with pytest.raises(ValueError, match=r"0 usable rows \(160,000 more are missing"):
        bimodal.fit(late_rows(40), 3, callback=lambda _: True)
