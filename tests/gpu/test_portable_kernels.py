"""Each kernel gives what plain NumPy does, on both processors."""

import numpy as np
import pytest
from brute_force import assert_labels, brute_force, directions, moments

from bimodal.assignment.nearest import Finder
from bimodal.coreset.importance import draw
from bimodal.device import on_gpu, to_host
from bimodal.fitting.reading.scan import PassPlan, scan_batch
from bimodal.kernels.random import make_stream
from bimodal.rows.block import BadRow, Block
from bimodal.rows.moments import measure_moments
from bimodal.rows.operations import all_finite
from bimodal.rows.space import Space

SHAPES = [(1, 1, 1), (333, 2, 7), (700, 3, 130), (517, 32, 25), (300, 70, 65), (200, 300, 260)]


def make_case(kind, n_rows, width, k, dtype):
    """Rows, and centres that are hard to choose among."""
    rng = np.random.default_rng(n_rows)
    rows, centers = rng.normal(size=(n_rows, width)), rng.normal(size=(k, width))
    if kind == "tight":
        rows = centers[rng.integers(k, size=n_rows)] + 1e-4 * rows
    elif kind == "twins":
        centers = centers[np.arange(k) // 3] * (1 + 1e-7 * rng.normal(size=centers.shape))
    elif kind == "ties":
        rows, centers = np.rint(rows), np.rint(centers)
    elif kind == "offset":
        rows, centers = rows + 1e5, centers + 1e5
    elif kind == "far rows":
        rows[::7] *= 1e9
    elif kind == "far centre":
        centers[-1] *= 1e14
    elif kind in ("tiny", "huge"):
        rows, centers = (each * (1e-41 if kind == "tiny" else 1e37) for each in (rows, centers))
    return rows.astype(dtype), centers


def assert_nearest(nearest, rows, centers):
    labels, distances, margins = map(to_host, nearest)
    truth = brute_force(rows, centers)
    assert_labels(labels, truth)
    ranked = np.sort(np.c_[truth.squares, np.full(len(rows), np.inf)], axis=1)
    if on_gpu(nearest.distances):  # the CPU's may be rough beside far larger ones in their panel
        np.testing.assert_allclose(distances, ranked[:, 0], rtol=0.03)
    nearest, second = np.sqrt(ranked[:, :2].T)
    assert (margins <= (second - nearest) * (1 + 1e-6) + 1e-12 * nearest).all()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "kind", ["plain", "tight", "twins", "ties", "offset", "far rows", "far centre", "tiny", "huge"]
)
def test_labels_equal_brute_force(put, kind, dtype):
    for shape in SHAPES:
        rows, centers = make_case(kind, *shape, dtype)
        assert_nearest(Finder(centers).label(put(rows)), rows, centers)


def test_float16_rows_are_labelled_as_stored(cupy):
    for shape in SHAPES:
        rows, centers = make_case("twins", *shape, "f2")
        assert_nearest(Finder(centers).label(cupy.asarray(rows)), rows, centers)


def test_labels_survive_rounding_that_is_all_one_way(put):
    # In float16 every value of the first centre rounds towards the rows, and of the second away.
    step, width = 2.0**-10, 256
    centers = np.array([[1 + 0.49 * step], [-1 - 0.51 * step], [0]]) * np.ones(width)
    centers[2, ::2], centers[2, 1::2] = 1.9, -1.9
    rows = np.linspace(-step, step, 301)[:, None] * np.ones(width)
    assert_nearest(Finder(centers).label(put(rows)), rows, centers)


def test_exact_ties_go_to_the_smaller_coordinates(put):
    rows, centers = make_case("ties", 500, 3, 90, "f4")
    centers = np.random.default_rng(0).permutation(np.unique(centers, axis=0))
    ranked = np.unique(centers, axis=0)
    labels = to_host(Finder(centers).label(put(rows)).labels)
    np.testing.assert_array_equal(centers[labels], ranked[brute_force(rows, ranked).labels])


def test_an_infinity_is_refused_with_its_position(put):
    rows, centers = make_case("plain", 300, 40, 5, "f4")
    rows[5, 3], rows[217, 33] = np.nan, -np.inf
    with pytest.raises(BadRow, match="Row 217, column 33 is -inf"):
        Finder(centers).label(put(rows))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", [*SHAPES[1:], (5000, 9, 1)])
def test_tallies_equal_plain_sums_and_repeat(put, shape, weighted):
    rows, centers = make_case("offset", *shape, "f4")
    rows[3::11, -1] = np.nan
    weights = (
        np.random.default_rng(1).lognormal(0, 3, len(rows)) if weighted else np.ones(len(rows))
    )
    halves = slice(101), slice(101, None)
    blocks = [Block(put(rows[h]), put(weights[h]) if weighted else None) for h in halves]
    plan = PassPlan([Finder(centers)] * 2, [0.0] * 2, Space(), [], False)
    tally, again = scan_batch(blocks, 0, plan).tallies

    truth = brute_force(rows, centers, weights)
    members = (truth.labels == np.arange(len(centers))[:, None]) * weights
    offsets = np.where(truth.labels[:, None] < 0, 0, rows - centers[truth.labels])
    np.testing.assert_allclose(tally.offsets, members @ offsets, atol=1e-12 * weights.sum())
    np.testing.assert_allclose(tally.weights, members.sum(axis=1), rtol=1e-12)
    np.testing.assert_allclose(tally.inertias, members @ (offsets**2).sum(axis=1), rtol=1e-12)
    np.testing.assert_array_equal(tally.counts, np.count_nonzero(members, axis=1))
    assert tally.n_skipped == len(rows[3::11])
    costs = np.sort(weights * (offsets**2).sum(axis=1))[-len(tally.worst.costs) :]
    np.testing.assert_allclose(np.sort(tally.worst.costs), costs, rtol=1e-12)
    assert all(np.array_equal(one, other) for one, other in zip(tally[:5], again[:5], strict=True))


@pytest.mark.parametrize("place", [0, 8, 1000, -1])
def test_any_fault_is_found(put, place):
    rows = np.full((143, 7), 3e38, np.float32)
    assert all_finite(put(rows))
    rows.flat[place] = np.nan
    assert not all_finite(put(rows))


def test_moments_and_spaces(put):
    rows, _ = make_case("offset", 900, 37, 1, "f4")
    weights = np.random.default_rng(1).random(len(rows))
    found = measure_moments(put(rows), put(weights))
    mean, deviation = moments(rows, weights)
    np.testing.assert_allclose([found.mean, found.deviation], [mean, deviation], rtol=1e-10)
    moved = Space(mean, 1 / deviation, spherical=True).enter(put(rows))
    np.testing.assert_allclose(to_host(moved), directions((rows - mean) / deviation), atol=1e-14)


def test_directions_at_any_length(put):
    rows = np.array([[3e-200, 4e-200], [3e90, -4e90], [0, 0], [np.inf, np.nan]])
    expected = [[0.6, 0.8], [0.6, -0.8], [np.nan, np.nan], [np.inf, np.nan]]
    np.testing.assert_allclose(to_host(Space(spherical=True).enter(put(rows))), expected)


def test_draws_are_unbiased_and_keep_far_rows(put):
    rng = np.random.default_rng(0)
    labels = (np.arange(3000) % 3 - (np.arange(3000) < 9) * 9).clip(-1).astype(np.int32)
    distances, weights = rng.random(3000), rng.random(3000) * (np.arange(3000) % 10 > 0)
    distances[1234], totals, stream = 1e3, np.zeros(3000), make_stream(0)
    for _ in range(100):
        drawn = draw(put(labels), put(distances.copy()), put(weights), 3, 600, stream)
        picks, chances = map(to_host, drawn)
        assert 590 <= len(picks) <= 605
        assert chances[picks == 1234] == [1.0]
        np.add.at(totals, picks, weights[picks] / chances / 100)
    assert not totals[(labels < 0) | (weights == 0)].any()
    for share in labels == 0, np.arange(3000) % 48 == 47, distances < 0.2:
        assert totals[share].sum() == pytest.approx(weights[share & (labels >= 0)].sum(), rel=0.08)
