"""The default search finds what there is to find."""

import json
import os
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from brute_force import assert_exact
from planted import counting_reads

import bimodal


def blobs(n, width, k, spread, seed=0):
    rng = np.random.default_rng(seed)
    groups = rng.integers(k, size=n)
    rows = spread * rng.normal(size=(k, width))[groups] + rng.normal(size=(n, width))
    return rows, inertia_of(rows, groups)


def inertia_of(rows, groups):
    return sum(rows[groups == g].var(axis=0).sum() * n for g, n in enumerate(np.bincount(groups)))


@pytest.mark.parametrize("effort", [0.1, 1])
@pytest.mark.parametrize("width", [2, 20, 300])
def test_a_few_rows_that_deserve_a_centre_get_it(width, effort):
    rows, _ = blobs(30_000, width, 4, 40 / width**0.5)
    far = np.random.default_rng(1).choice(len(rows), 6, replace=False)
    rows[far] += 1000 / width**0.5
    rows[far] = rows[far[0]] + 0.01 * rows[:6]
    for seed in range(3):
        model = bimodal.fit(rows, 5, effort=effort, random_state=seed, client=False)
        assert model.counts[-1] == 6


@pytest.mark.parametrize("bulk", [0, 0.9])
@pytest.mark.parametrize("seed", range(2))
def test_rare_groups_among_many_tight_clusters_are_found_in_two_reads(seed, bulk):
    rng = np.random.default_rng(seed)
    groups = rng.integers(30, size=600_000) * (rng.random(600_000) >= bulk)
    groups[rng.choice(len(groups), 100, replace=False)] = np.repeat(np.arange(30, 50), 5)
    rows = 1000 * rng.normal(size=(50, 4))[groups] + rng.normal(size=(len(groups), 4))
    X, reads = counting_reads(rows, 100_000)

    model = bimodal.fit(X, 50, effort=0.03, random_state=seed, client=False)

    assert model.inertia < 1.001 * inertia_of(rows, groups)
    assert np.bincount(reads).tolist() == [2] * 6


def test_the_safety_net_brings_back_many_rare_groups_at_once():
    rng = np.random.default_rng(0)
    groups = rng.integers(300, size=1_000_000)
    groups[rng.choice(len(groups), 200, replace=False)] = np.repeat(np.arange(300, 340), 5)
    rows = 1000 * rng.normal(size=(340, 4))[groups] + rng.normal(size=(len(groups), 4))
    model = bimodal.fit(counting_reads(rows, 250_000)[0], 340, random_state=0, client=False)
    assert model.inertia < 1.005 * inertia_of(rows, groups)


@pytest.mark.parametrize(("n", "width", "spread"), [(8000, 400, 0.3), (600, 1000, 0.4)])
def test_faint_clusters_in_wide_rows_survive_the_projection(n, width, spread):
    rows, planted = blobs(n, width, 12, spread)
    model = bimodal.fit(rows, 12, random_state=0, client=False)
    assert model.inertia <= planted * (1 + 1e-5)


def test_tight_clusters_beside_a_distant_one_are_resolved():
    rows, planted = blobs(5000, 6, 6, 10)
    rows = np.r_[rows, rows + 1e9]
    model = bimodal.fit(rows, 12, random_state=0, client=False)
    assert model.inertia == pytest.approx(2 * planted, rel=1e-6)


def test_rows_that_the_coreset_never_saw_get_their_centre_in_a_third_read(monkeypatch):
    # The rows are hidden by changing them between reads, which a fit would otherwise refuse.
    monkeypatch.setattr("bimodal.fitting.reading.consistency.check_profile", lambda *_: None)
    rows, reads = blobs(400_000, 2, 1, 0)[0], []
    rows[-10:] += 5000

    def read(block_id=None):
        block = rows[50_000 * block_id[0] :][:50_000].copy()
        reads.append(block_id[0])
        if block_id[0] == 7 and reads.count(7) == 1:
            block[-10:] -= 5000
        return block

    X = da.map_blocks(read, chunks=((50_000,) * 8, (2,)), meta=np.empty((0, 0)))
    model = bimodal.fit(X, 3, random_state=0, client=False)

    assert model.counts[-1] == 10
    assert np.bincount(reads).tolist() == [3] * 8
    assert_exact(model, rows)


@pytest.mark.parametrize("others", ["missing", "weightless", "light"])
def test_a_block_that_holds_all_the_weight_is_read_again_to_fill_the_coreset(others):
    rows, weights = np.random.default_rng(0).random((2_000_000, 8), np.float32), None
    alone = bimodal.fit(rows[:50_000], 25, random_state=0, client=False).inertia
    if others == "missing":
        rows[50_000:] = np.nan
    else:
        weights = np.full(len(rows), 1e-9 * (others == "light"))
        weights[:50_000] = 1
    X, reads = counting_reads(rows, 50_000)

    model = bimodal.fit(X, 25, sample_weight=weights, random_state=0, client=False)

    assert model.inertia < 1.004 * alone
    assert model.exact
    assert model.counts.sum() + model.n_skipped == len(rows)
    counts = np.bincount(reads)
    usual = 3 if others == "light" else 2
    assert (counts[0], counts[1:].min()) == (3, usual)
    assert counts[1:].mean() <= usual + 0.15


@pytest.mark.skipif("BIMODAL_DATA" not in os.environ, reason="BIMODAL_DATA names no data folder")
@pytest.mark.parametrize("name", ["d15112", "pcb3038", "skin", "shuttle", "eeg", "isolet"])
def test_public_sets_come_within_reach_of_their_lowest_published_inertia(name):
    folder = Path(os.environ["BIMODAL_DATA"])
    entry = json.loads((folder / "datasets.json").read_text("utf-8"))[name]
    with np.load(folder / entry["file"]) as stored:
        rows = stored["X"] / stored.get("scale", 1.0)
    for k in ("10", "20"):
        lowest = entry.get("lower_reported", {}).get(k, entry["best_known"][k])
        assert bimodal.fit(rows, int(k), random_state=0, client=False).inertia < 1.0075 * lowest
