import subprocess
import sys

import numpy as np
import pytest
from counting import READS, bits, inertia_of, uniform_blocks, uniform_rows

import bimodal


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k must be at least 1, not 0"),
        ({"k": 2.5}, "k must be a whole number, not 2.5"),
        ({"k": True}, "k must be a whole number"),
        ({"k": 10**8}, "k must be at most 4,194,304"),
        ({"k": 400_000}, "k=400000 needs at least 400000 rows, but there are 300000"),
        ({"effort": 0}, "effort must be positive"),
        ({"effort": np.nan}, "effort must be positive"),
        ({"effort": "high"}, "effort must be a number, not 'high'"),
        ({"time_limit": -1}, "time_limit must be positive"),
        ({"max_passes": 0}, "max_passes must be positive"),
        ({"metric": "l1"}, "metric must be one of 'euclidean', 'cosine', not 'l1'"),
        ({"strategy": "fast"}, "strategy must be one of .*'hybrid', not 'fast'"),
        ({"strategy": "inner", "n_lanes": 2}, "has one lane, but n_lanes is 2"),
        ({"n_lanes": 0}, "n_lanes must be at least 1"),
        ({"standardize": "no"}, "standardize must be True or False"),
        ({"random_state": -1}, "random_state must be at least 0"),
        ({"random_state": 0.5}, "random_state must be a whole number, None"),
        ({"init": np.ones((2, 2))}, r"init has shape \(2, 2\).*need \(3, 2\)"),
        ({"init": [[0, 0], [1, np.nan], [2, 2]]}, "init is nan at centre 1"),
        ({"init": "best"}, "init must be an array"),
        ({"init": np.zeros((3, 2)), "metric": "cosine"}, "all zeros"),
        ({"callback": 3}, "callback must be a function"),
        ({"client": "tcp://127.0.0.1:1"}, "client must be a distributed.Client"),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_read(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        bimodal.fit(uniform_blocks(), **{"k": 3} | options)
    assert not READS


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, lambda _: None])
def test_the_seed_that_was_used_repeats_the_fit(make):
    rows = uniform_rows(1, 5000)
    model = bimodal.fit(rows, 10, random_state=make(0))
    assert bits(bimodal.fit(rows, 10, random_state=model.random_state)) == bits(model)


@pytest.mark.parametrize("X", [uniform_rows(1, 5000), uniform_blocks()], ids=["small", "held"])
def test_a_fit_is_never_worse_than_its_start(X):
    good = bimodal.fit(X, 30, effort=10, random_state=0)
    for seed in range(3):
        model = bimodal.fit(X, 30, effort=0.01, init=good, random_state=seed)
        assert model.inertia <= good.inertia * (1 + 1e-12)
        assert model.inertia == pytest.approx(inertia_of(model, np.asarray(X)), rel=1e-9)


def test_an_inertia_beyond_float64_is_an_error():
    with pytest.raises(OverflowError, match="Divide the data"):
        bimodal.fit(uniform_rows(1, 5000) * 1e150, 3, sample_weight=np.full(5000, 1e30))


def test_a_small_fit_loads_no_heavy_package():
    code = (
        "import sys, bimodal; bimodal.fit([[0.], [1.], [5.]], 2); "
        "print(*{'dask', 'distributed', 'pandas', 'xarray', 'sklearn', 'zarr'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).split() == []
