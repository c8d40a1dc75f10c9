"""Labels for many centres are exact, whichever screen settles them."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from bimodal.assignment import nearest, screening
from bimodal.assignment.nearest import Finder
from bimodal.kernels.simd.byte_vector import byte_product
from bimodal.rows.block import BadRow

seeded = settings(max_examples=30, deadline=None, derandomize=True, database=None)
needs_bytes = pytest.mark.skipif(not byte_product(), reason="the processor has no 8-bit products")

SHAPES = {
    "normal": lambda random, shape: random.normal(size=shape),
    "signs": lambda random, shape: random.choice([-1.0, 1.0], shape),  # the largest byte sums
    "spiky": lambda random, shape: random.standard_cauchy(shape),
    "sparse": lambda random, shape: random.normal(size=shape) * (random.random(shape) < 0.05),
    "lattice": lambda random, shape: random.integers(0, 3, shape).astype(float),  # exact ties
    "tight": lambda random, shape: (
        random.normal(size=(20, shape[1]))[random.integers(20, size=shape[0])]
        + 1e-4 * random.normal(size=shape)
    ),
}


def draw(shape, n_rows, k, width, seed=0):
    """Rows, and centres among which some are rows."""
    both = SHAPES[shape](np.random.default_rng(seed), (n_rows + k - k // 8, width))
    return both[:n_rows], both[-k:]


def assert_nearest(found, rows, centers):
    squares = cdist(rows.astype(np.float64), centers, "sqeuclidean")
    best, second = np.partition(squares, 1, axis=1).T[:2]
    np.testing.assert_allclose(squares[np.arange(len(rows)), found.labels], best, rtol=1e-13)
    assert (found.margins <= np.sqrt(second) * (1 + 1e-12) - np.sqrt(best)).all()
    assert (found.margins >= 0).all()


@pytest.fixture
def brute_forced(monkeypatch):
    """How many row-centre pairs each call of the plain kernel was given."""
    pairs, label_rows = [], screening.label_rows

    def counting(rows, centers, *args):
        pairs.append(len(rows) * len(centers))
        label_rows(rows, centers, *args)

    monkeypatch.setattr(screening, "label_rows", counting)
    return pairs


@seeded
@given(
    st.sampled_from(sorted(SHAPES)),
    st.sampled_from(
        [
            (70, 777, 37),
            (100, 300, 130),
            (65, 200, 770),
            (2050, 771, 1),
            (2100, 1600, 2),
            (2048, 2050, 31),
        ]
    ),
    st.sampled_from([0, 1e3, -1e7]),
    st.sampled_from([1, 1e-15, 1e18]),
    st.sampled_from([np.float32, np.float64]),
    st.integers(0, 1000),
)
def test_labels_and_margins_agree_with_brute_force(shape, sizes, offset, scale, dtype, seed):
    rows, centers = (scale * (table + offset) for table in draw(shape, *sizes, seed))
    rows = rows.astype(dtype)
    found = Finder(centers).label(rows)
    assert_nearest(found, rows, centers)


@pytest.mark.parametrize("sizes", [(200, 256, 64), (2500, 1600, 2)])
def test_numbering_the_centres_anew_moves_no_tied_row(sizes):
    rows, centers = draw("lattice", *sizes)
    forward, backward = (
        table[Finder(table).label(rows).labels] for table in (centers, centers[::-1])
    )
    np.testing.assert_array_equal(forward, backward)


@pytest.mark.parametrize("sizes", [(200, 256, 70), (2500, 1600, 2)])
def test_missing_far_and_infinite_rows(sizes):
    rows, centers = draw("normal", *sizes)
    rows, centers = rows.astype(np.float32), centers.copy()
    rows[::7, 1], rows[3], rows[5], rows[6] = np.nan, 3e38, 1e-40, 0
    found, usable = Finder(centers).label(rows), ~np.isnan(rows[:, 1])
    assert (found.labels[~usable] == -1).all()
    assert_nearest(nearest.Nearest(*(column[usable] for column in found)), rows[usable], centers)
    rows[100, 0] = np.inf
    with pytest.raises(BadRow) as raised:
        Finder(centers).label(rows)
    assert raised.value.row == 100


@needs_bytes
@pytest.mark.parametrize("width", [64, 384, 1536])
def test_bytes_settle_wide_rows_without_brute_force(brute_forced, width):
    rows, centers = draw("normal", 300, 1024, width)
    Finder(centers * 0.3).label(rows)
    assert sum(brute_forced) < 0.05 * 300 * 1024


def test_bundles_spare_most_distances_on_narrow_rows(brute_forced):
    rows, centers = draw("normal", 20_000, 4096, 2)
    Finder(centers).label(rows)
    assert sum(brute_forced) < 0.15 * 20_000 * 4096


def test_bundles_spare_most_distances_on_wide_clustered_rows(monkeypatch):
    random, seen = np.random.default_rng(0), []
    blobs = 3 * random.normal(size=(256, 64))
    rows, centers = (
        blobs[random.integers(256, size=count)] + noise * random.normal(size=(count, 64))
        for count, noise in ((8192, 1.0), (8192, 0.4))
    )
    for name in "label_rows", "screen_rows":
        kernel = getattr(screening, name)
        monkeypatch.setattr(
            screening,
            name,
            lambda *args, run=kernel: (seen.append(len(args[0]) * len(args[1])), run(*args)),
        )
    found = Finder(centers).label(rows)
    assert sum(seen) < 0.25 * 8192 * 8192
    assert_nearest(nearest.Nearest(*(column[:500] for column in found)), rows[:500], centers)


def test_a_used_finder_can_be_sent_to_another_process():
    rows, centers = draw("tight", 2048, 2048, 32)
    finder = Finder(centers)
    labels = finder.label(rows).labels
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(finder)).label(rows).labels, labels)
