"""What every planned search must offer, and how plans follow from shapes and effort."""

import itertools
import pickle

import numpy as np
import pytest

from bimodal.clock import AT_ONCE
from bimodal.coreset.coreset import Sampling, coreset_space, sample_batch
from bimodal.rows.block import Block
from bimodal.rows.space import SpaceOptions
from bimodal.search.plan import choose_effort, plan_search

EFFORTS = (0.01, 0.1, 0.3, 1, 5, 100)
SHAPES = [
    (n_rows, n_features, k)
    for n_rows, n_features, k in itertools.product(
        (3, 700, 50_000, 2_000_000), (1, 7, 768), (1, 2, 25, 80, 81, 5000)
    )
    if k <= n_rows
]


def shakes(rounds):
    return sum(leg.n_shakes * leg.n_lanes for leg in rounds)


def moves(rounds):
    return shakes(rounds) + sum(leg.n_crosses * leg.n_lanes for leg in rounds)


def cost(search):
    return sum(search.cost_of_leg(leg) * leg.n_lanes for leg in search.rounds)


def test_rounds_climb_to_the_whole_coreset_and_never_gain_lanes():
    for shape, effort in itertools.product(SHAPES, EFFORTS):
        search = plan_search(*shape, effort)
        for before, after in itertools.pairwise(search.rounds):
            assert before.level <= after.level
            assert before.n_lanes >= after.n_lanes >= 1
        if hasattr(search, "levels"):
            assert search.levels.shapes(*shape[:2])[search.rounds[-1].level] == shape[:2]


def test_more_effort_buys_more_work_and_a_finer_ending():
    for shape in SHAPES:
        low, usual, high = (plan_search(*shape, effort) for effort in (0.01, 1, 100))
        assert low.tolerance > usual.tolerance > high.tolerance
        assert moves(low.rounds) <= moves(usual.rounds) <= moves(high.rounds)
        assert shape[2] == 1 or cost(usual) < cost(high)


def test_shortening_legs_keeps_every_shake():
    for shape, effort in itertools.product(SHAPES, EFFORTS):
        search = plan_search(*shape, effort)
        assert shakes(search.shorten_legs(list(search.rounds))) == shakes(search.rounds)


def test_one_centre_is_not_shaken():
    assert all(shakes(plan_search(50_000, 7, 1, effort).rounds) == 0 for effort in EFFORTS)


def test_only_wide_rows_are_projected_and_only_many_are_summarised():
    assert plan_search(50_000, 768, 25, 1).levels.rank >= 25
    assert plan_search(50_000, 30, 25, 1).levels.rank == 0
    assert plan_search(50_000, 30, 25, 1).levels.summaries
    assert not plan_search(1400, 30, 25, 1).levels.summaries


def test_a_long_read_pays_for_more_shakes_within_a_bound():
    short, long, endless = (
        shakes(plan_search(50_000, 32, 25, 1, n_read).rounds) for n_read in (0, 10**8, 10**12)
    )
    assert short < long == endless < 5 * short


@pytest.mark.parametrize("k", [10, 1000])
def test_more_time_never_lowers_the_effort(k):
    efforts = [choose_effort(100_000, 32, k, 10.0**power) for power in range(-9, 9)]
    assert efforts == sorted(efforts)
    assert 0 < efforts[0] < 0.1 < 1 < efforts[-1] < 100


@pytest.mark.parametrize("n_given", [None, -3, 0, 5], ids=["seeded", "fewer", "as many", "more"])
@pytest.mark.parametrize("k", [12, 90])
def test_a_leg_goes_from_any_start_to_k_centres_and_tells_their_inertia(k, n_given):
    rng = np.random.default_rng(0)
    rows = 100 + rng.normal(size=(3000, 3)) * rng.lognormal(size=(3000, 1))
    coreset = sample_batch([Block(rows)], 0, Sampling(3000, 3000, 1, SpaceOptions(), 0))
    space, search = coreset_space(coreset, SpaceOptions()), plan_search(3000, 3, k, 0.1)
    prepared = search.prepare(coreset, space, 0)
    start = None if n_given is None else space.enter(rows[: k + n_given])
    call = (prepared, search.rounds[-1]._replace(n_shakes=2), start, None, (0,))
    found = search.run_leg(*call)
    squares = ((rows[:, None] - space.leave(found.centers)) ** 2).sum(axis=2)
    assert len(found.centers) == k
    assert found.inertia == pytest.approx(squares.min(axis=1).sum(), rel=0.02)
    travelled = pickle.loads(pickle.dumps(search))
    np.testing.assert_array_equal(travelled.run_leg(*call).centers, found.centers)
    if search.watches_deadline:
        late = search.run_leg(prepared, call[1]._replace(deadline=AT_ONCE), *call[2:])
        assert (late.n_steps, len(late.centers)) == (0, k)
