"""What every published algorithm promises, as the default does."""

import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
from brute_force import assert_exact, brute_force
from planted import BLOBS, UNIFORM

import bimodal
from bimodal import SOSK, BigMeans, BiModalClust, Lloyd
from bimodal.coreset import size as coreset_size
from bimodal.events import BlocksRead, Finished, LegFinished, PassFinished, Planned

ALGORITHMS = [
    BiModalClust(sample_size=200, n_steps=170),
    BigMeans(sample_size=200, n_steps=20),
    SOSK(max_iterations=5),
    Lloyd(max_iterations=5),
]
each_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda a: a.name)


@pytest.fixture
def small_coreset(monkeypatch):
    """Memory for so few rows that 6,000 do not fit."""
    monkeypatch.setattr(coreset_size, "_CORESET_BYTES", 32 * 1000)


@pytest.fixture(params=["rows fit", "rows do not fit"])
def any_coreset(request):
    if request.param == "rows do not fit":
        request.getfixturevalue("small_coreset")


def blocks(rows):
    return da.from_array(rows, chunks=((0, 2500, 1, 1499, 2000), -1))


@each_algorithm
@pytest.mark.usefixtures("any_coreset")
@pytest.mark.parametrize("cosine", [False, True])
@pytest.mark.parametrize("standardize", [False, True])
def test_exact_with_weights_and_missing_rows_in_every_space(algorithm, cosine, standardize):
    rows = (BLOBS + 12) * [1, 2]
    rows[::10], rows[5] = np.nan, 0
    weights = np.random.default_rng(0).integers(4, size=6000).astype(float)
    metric = "cosine" if cosine else "euclidean"
    options = {"sample_weight": weights, "metric": metric, "standardize": standardize}
    model = bimodal.fit(blocks(rows), 3, algorithm=algorithm, random_state=0, **options)
    assert_exact(model, rows, weights, cosine=cosine, standardize=standardize)
    assert model.inertia < 1.3 * bimodal.fit(rows, 3, random_state=0, **options).inertia


@each_algorithm
@pytest.mark.usefixtures("any_coreset")
@pytest.mark.parametrize(
    "rows",
    [(BLOBS + 1e5).astype("f4"), BLOBS + 1e10, (BLOBS * 1e18).astype("f4"), BLOBS * 1e-140],
    ids=["offset f4", "offset", "huge", "tiny"],
)
def test_offset_and_scale_do_not_matter(algorithm, rows):
    model = bimodal.fit(rows, 3, algorithm=algorithm, random_state=0)
    assert_exact(model, rows)
    assert model.counts.tolist() == [3000, 2000, 1000]


@each_algorithm
def test_degenerate_input(algorithm):
    rows = np.repeat([[1.0, 1], [5, 5], [9, 1]], [300, 200, 100], axis=0)
    with pytest.warns(UserWarning, match="distinct"):
        model = bimodal.fit(rows, 5, algorithm=algorithm, random_state=0)
    assert (model.inertia, model.counts.tolist()) == (0, [300, 200, 100, 0, 0])
    assert bimodal.fit(BLOBS[:5], 5, algorithm=algorithm).inertia < 1e-28
    assert_exact(bimodal.fit(BLOBS, 1, algorithm=algorithm), BLOBS)


@each_algorithm
@pytest.mark.usefixtures("any_coreset")
def test_bad_input_is_named(algorithm):
    rows, weights = BLOBS.copy(), np.zeros(6000)
    rows[4321, 1] = np.inf
    with pytest.raises(ValueError, match="Row 4321, column 1"):
        bimodal.fit(blocks(rows), 3, algorithm=algorithm)
    with pytest.raises(ValueError, match="zero for all"):
        bimodal.fit(BLOBS, 3, algorithm=algorithm, sample_weight=weights)
    with pytest.raises(ValueError, match="0 usable rows"):
        bimodal.fit(BLOBS * np.nan, 3, algorithm=algorithm)


@each_algorithm
@pytest.mark.usefixtures("small_coreset")
def test_the_same_bits_on_any_threads_and_on_a_cluster(algorithm, process_client):
    def fit(client):
        model = bimodal.fit(blocks(UNIFORM), 6, algorithm=algorithm, random_state=3, client=client)
        return model.centers.tobytes(), model.inertia

    with dask.config.set(num_workers=1):
        alone = fit(False)
    assert alone == fit(False) == fit(process_client)


@each_algorithm
@pytest.mark.usefixtures("any_coreset")
def test_stopped_at_any_event_it_gives_a_model_and_resumes_to_the_same_bits(algorithm, tmp_path):
    def fit(**options):
        return bimodal.fit(UNIFORM, 6, algorithm=algorithm, random_state=0, **options)

    whole = fit()
    kinds = (BlocksRead, Planned, LegFinished, PassFinished)
    moments = [place for place, event in enumerate(whole.history) if isinstance(event, kinds)]
    for moment in moments[:: 1 + len(moments) // 6]:
        seen, path = [], tmp_path / str(moment)
        early = fit(checkpoint=path, callback=lambda e: seen.append(e) or len(seen) > moment)  # noqa: B023
        assert early.history[-1].stopped == "callback"
        truth = brute_force(UNIFORM, early.centers).inertia
        assert early.inertia == pytest.approx(truth, rel=1e-6 if early.exact else 0.15)
        resumed = fit(checkpoint=path)
        assert resumed.centers.tobytes() == whole.centers.tobytes()
        assert (resumed.inertia, resumed.exact) == (whole.inertia, True)


@each_algorithm
@pytest.mark.usefixtures("small_coreset")
def test_memory_does_not_grow_with_the_rows(algorithm, monkeypatch):
    # The smaller input must already fill the coreset, and a merge's allowance, which is as large.
    monkeypatch.setattr("bimodal.fitting.phases.first_read.choose_coreset_size", lambda *_: 256)
    monkeypatch.setattr("bimodal.execution.tree._MERGE_BYTES", coreset_size._CORESET_BYTES)

    def peak(n_blocks):
        X = da.random.default_rng(0).random((n_blocks * 16_000, 32), chunks=(16_000, 32))
        tracemalloc.start()
        with dask.config.set(num_workers=1):
            bimodal.fit(X, 3, algorithm=algorithm, max_passes=2, client=False)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(3)  # compiles
    assert peak(48) < 1.25 * peak(16)


def test_a_checkpoint_is_refused_for_other_settings_of_the_algorithm(tmp_path):
    bimodal.fit(BLOBS, 3, algorithm=Lloyd(), checkpoint=tmp_path / "fit")
    with pytest.raises(ValueError, match="algorithm"):
        bimodal.fit(BLOBS, 3, algorithm=Lloyd(tolerance=0), checkpoint=tmp_path / "fit")


@each_algorithm
@pytest.mark.usefixtures("small_coreset")
def test_with_no_time_at_all_there_is_a_model_that_says_so(algorithm):
    model = bimodal.fit(UNIFORM, 6, algorithm=algorithm, time_limit=1e-6)
    assert isinstance(model.history[-1], Finished)
    assert (model.exact, model.history[-1].stopped) == (False, "time_limit")
    assert model.counts.sum() == 6000


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {"algorithm": "elkan"}, "algorithm='elkan' is not known.*'sosk'"),
        (lambda: {"algorithm": Lloyd}, "or an instance"),
        (lambda: {"algorithm": BiModalClust(p_max=0)}, "p_max must be a whole number.*not 0"),
        (lambda: {"algorithm": BigMeans(sample_size=2.5)}, "sample_size must be a whole number"),
        (lambda: {"algorithm": BigMeans(sample_size=2)}, "sample_size is 2, but k=3"),
        (lambda: {"algorithm": BiModalClust(change="random")}, "'cyclic' or 'sequential'"),
        (lambda: {"algorithm": Lloyd(tolerance=float("nan"))}, "tolerance must be a finite"),
        (lambda: {"algorithm": SOSK(alpha=0.5)}, "alpha must be a finite number of at least 1"),
        (lambda: {"algorithm": "sosk", "strategy": "hybrid"}, "SOSK has no lanes"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        bimodal.fit(BLOBS, 3, **make())
