"""One read where a few blocks stand for the rest, and two where they do not."""

from collections import Counter

import dask.array as da
import numpy as np
import pytest
from counting import bits, events_of, inertia_of

import bimodal
from bimodal.events import BlocksRead, PassFinished, PhaseStarted
from bimodal.fitting.phases.trial import choose_batches
from bimodal.sources import open_source

N_BLOCKS, N_ROWS, K = 40, 400_000, 6
READS = Counter()
MEANS = np.random.default_rng(0).normal(size=(K, 5)) * 3


def count(block, block_id=None):
    READS[block_id[0]] += 1
    return block


def lazy(rows):
    READS.clear()
    array = da.from_array(rows, (len(rows) // N_BLOCKS, -1), name=False)
    return array.map_blocks(count, meta=np.empty((0, 0), rows.dtype))


def reads():
    return READS.total() / N_BLOCKS


def uneven_rows(seed=0, in_order=False):
    rng = np.random.default_rng(seed)
    groups = rng.choice(K, N_ROWS, p=np.arange(1, K + 1) / 21)
    groups = np.sort(groups) if in_order else groups
    spreads = np.linspace(0.5, 1.5, K)[groups, None]
    return MEANS[groups] + spreads * rng.normal(size=(N_ROWS, 5))


def block_outside_the_trial(rows, seed):
    tried = choose_batches(open_source(lazy(rows)), 52_000, seed)
    block = next(i for i in range(5, N_BLOCKS) if min(abs(i - j) for j in tried) > 1)
    return slice(block * N_ROWS // N_BLOCKS, (block + 1) * N_ROWS // N_BLOCKS)


def assert_exact_and_good(model, rows, **options):
    usable = rows[~np.isnan(rows).any(axis=1)]
    assert model.exact
    assert model.n_skipped == len(rows) - len(usable)
    assert model.inertia == pytest.approx(inertia_of(model, usable), rel=1e-9)
    assert model.inertia <= 1.003 * bimodal.fit(rows, model.k, random_state=9, **options).inertia


@pytest.mark.parametrize("seed", range(3))
def test_mixed_rows_are_read_about_once(seed):
    rows = uneven_rows(seed)
    rows[::97, 2] = np.nan
    with pytest.warns(UserWarning, match="partly missing"):
        model = bimodal.fit(lazy(rows), K, random_state=seed)
    assert reads() <= 1.15
    with pytest.warns(UserWarning, match="partly missing"):
        assert_exact_and_good(model, rows)


def test_sorted_rows_are_read_about_twice_and_searched_once():
    model = bimodal.fit(lazy(rows := uneven_rows(in_order=True)), K, random_state=0)
    assert 2 <= reads() <= 2.15
    assert [event.phase for event in events_of(model, PhaseStarted)].count("search") == 1
    assert_exact_and_good(model, rows)


@pytest.mark.parametrize(("n_rows", "distance"), [(10, 3000), (10_000, 12), (3000, 25)])
def test_a_group_that_the_trial_missed_gets_its_centre(n_rows, distance):
    rows = uneven_rows()
    block = rows[block_outside_the_trial(rows, 0)]
    block[:n_rows] = np.random.default_rng(1).normal(distance, 1, (n_rows, 5))
    model = bimodal.fit(lazy(rows), K, random_state=0)
    assert 2 < reads() <= 2.15
    assert np.abs(model.centers - distance).max(axis=1).min() < 1
    assert_exact_and_good(model, rows)


def test_ten_far_rows_are_found_inside_a_block_that_is_itself_far():
    rows = uneven_rows()
    block = rows[block_outside_the_trial(rows, 0)]
    block += 3000
    block[::1000] *= -1
    model = bimodal.fit(lazy(rows), K + 2, random_state=0)
    assert model.counts[-2:].tolist() == [len(block) - 10, 10]
    assert reads() <= 2.15


def test_a_group_that_the_trial_overrates_loses_its_centre():
    rows = uneven_rows()
    for block in choose_batches(open_source(lazy(rows)), 52_000, 0):
        rows[block * N_ROWS // N_BLOCKS :][:20] = 22
    assert_exact_and_good(bimodal.fit(lazy(rows), K, random_state=0), rows)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_weights_cosine_and_a_cluster_keep_the_bits_and_the_one_read(metric, client):
    rows, weights = uneven_rows(), np.random.default_rng(2).lognormal(9, 0.5, N_ROWS)
    options = {"random_state": 0, "sample_weight": weights, "metric": metric}
    model = bimodal.fit(lazy(rows), K, **options)
    assert reads() <= 1.15
    assert model.inertia == pytest.approx(model.evaluate(rows, sample_weight=weights).inertia)
    assert model.inertia <= 1.003 * bimodal.fit(rows, K, **options).inertia
    assert bits(bimodal.fit(lazy(rows), K, client=client, **options)) == bits(model)


def test_weight_that_lies_outside_the_trial_decides():
    rows, weights = uneven_rows(), np.ones(N_ROWS)
    heavy = block_outside_the_trial(rows, 0)
    weights[heavy], rows[heavy] = 1e4, rows[heavy] * 0.5 + 1
    model = bimodal.fit(lazy(rows), K, random_state=0, sample_weight=weights)
    best = bimodal.fit(rows, K, random_state=0, sample_weight=weights)
    assert model.inertia <= 1.003 * best.inertia


def test_a_sweep_shares_the_one_read():
    models = bimodal.sweep(lazy(rows := uneven_rows()), range(4, 8), random_state=0)
    assert reads() <= 1.15
    for model in models.values():
        assert_exact_and_good(model, rows)


def test_init_is_never_beaten_by_a_trial():
    start = bimodal.fit(rows := uneven_rows(), K, effort=10, random_state=0)
    model = bimodal.fit(lazy(rows), K, init=start, random_state=0)
    assert reads() <= 1.15
    assert model.inertia <= start.inertia * (1 + 1e-12)


@pytest.mark.parametrize("options", [{"standardize": True}, {"max_passes": 2}])
def test_fits_that_cannot_use_a_trial_make_none(options):
    assert bimodal.fit(lazy(uneven_rows()), K, random_state=0, **options).exact
    assert reads() == 2


def test_blocks_that_each_need_all_others_are_not_tried():
    array = lazy(uneven_rows()).rechunk((-1, 1), method="tasks").rechunk((10_000, -1))
    bimodal.fit(array, K, random_state=0)
    assert reads() <= 2


@pytest.mark.parametrize("n_passes", [0, 1])
def test_a_resumed_fit_has_the_same_bits_and_repeats_no_whole_read(tmp_path, n_passes):
    rows = uneven_rows()
    rows[block_outside_the_trial(rows, 0)][:10] = 3000
    unbroken, passes = bimodal.fit(lazy(rows), K, random_state=0), []

    def fail(event):
        passes.extend([event] * isinstance(event, PassFinished))
        if isinstance(event, BlocksRead) and event.phase == "pass" and len(passes) == n_passes:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        bimodal.fit(lazy(rows), K, random_state=0, checkpoint=tmp_path / "c", callback=fail)
    assert caught.value.model.counts.sum() == N_ROWS
    assert bits(bimodal.fit(lazy(rows), K, checkpoint=tmp_path / "c")) == bits(unbroken)
    assert reads() <= 2.15 - n_passes


def test_a_finished_checkpoint_is_not_believed_of_other_rows(tmp_path):
    bimodal.fit(lazy(rows := uneven_rows()), K, random_state=0, checkpoint=tmp_path / "c")
    rows[block_outside_the_trial(rows, 0)] += 1
    with pytest.raises(ValueError, match="contents of the data have changed"):
        bimodal.fit(lazy(rows), K, checkpoint=tmp_path / "c")
