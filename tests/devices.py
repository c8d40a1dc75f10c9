"""Fixtures that run a test on the GPU, or on a stand-in for CuPy where there is none."""

import functools
import sys

import pytest
import stand_in

from bimodal.device import require_gpu

_TOO_MUCH_FOR_THE_STAND_IN = {
    "test_sums_go_on_where_float32_stops_counting",
    "test_tight_clusters_far_apart_do_not_cancel",
    "test_every_cell_of_a_grid_is_found",
    "test_any_chunking_gives_the_same_clusters_and_lazy_labels",
    "test_one_seed_gives_the_same_bits_in_a_new_process",
}


@functools.cache
def has_gpu():
    try:
        require_gpu()
    except (ImportError, RuntimeError):
        return False
    return True


@pytest.fixture
def cupy(monkeypatch):
    """CuPy where there is a GPU, and else its stand-in, which only this process sees."""
    if not has_gpu():
        monkeypatch.setitem(sys.modules, "cupy", stand_in)
        monkeypatch.setitem(sys.modules, "cupyx", stand_in)
    return sys.modules["cupy"]


@pytest.fixture
def real_gpu():
    if not has_gpu():
        pytest.skip("needs CuPy and an NVIDIA GPU")


@pytest.fixture(params=["cpu", "cuda"])
def put(request):
    """Runs a test on both processors: `put(array)` moves a NumPy array to the one in turn."""
    move = request.getfixturevalue("cupy").asarray if request.param == "cuda" else lambda same: same
    return lambda array: None if array is None else move(array)


@pytest.fixture(params=["cpu", "cuda"])
def both_devices(request, monkeypatch):
    """Runs a test twice, the second time as if every call had `device="cuda"`."""
    if request.param == "cuda":
        from bimodal.sources import dispatch, gpu

        if not _suits_the_stand_in(request.node):
            request.getfixturevalue("real_gpu")
        request.getfixturevalue("cupy")
        monkeypatch.setattr(dispatch, "place", lambda reader, _, *a: gpu.place(reader, "cuda", *a))
    return request.param


def _suits_the_stand_in(test):
    """The stand-in is slow, so it takes one container and the first seeds of each test."""
    given = test.callspec.params
    return (
        test.originalname not in _TOO_MUCH_FOR_THE_STAND_IN
        and given.get("hold", "numpy") == "numpy"
        and given.get("seed", 0) < 6
    )
