"""Features that are missing in every row."""

import json

import dask.array as da
import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from click.testing import CliRunner
from gap_cases import assert_exact, clusters, punch
from matplotlib import pyplot
from planted import counting_reads

import bimodal
from bimodal.cli import main
from bimodal.fitting.phases.trial import choose_batches
from bimodal.sources import open_source


def masked(n_rows, k=4):
    rows = clusters(n_rows, 6, k)[0]
    rows[:, [0, 4]], rows[::41] = np.nan, np.nan
    return rows


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"standardize": True, "metric": "cosine"},
        {"metric": "cosine", "missing": "ignore"},
        {"missing": "ignore", "standardize": True},
        *({"algorithm": name} for name in ("lloyd", "sosk", "bimodalclust")),
    ],
    ids=str,
)
def test_they_are_left_out(options):
    rows = masked(120_000)
    model = bimodal.fit(da.from_array(rows, (20_000, 6)), 4, random_state=0, **options)
    assert model.missing_features == (0, 4)
    assert np.isnan(model.centers).sum(axis=0).tolist() == [4, 0, 0, 0, 4, 0]
    assert_exact(model, rows)
    later = rows.copy()
    later[:, 0] = 1e6
    np.testing.assert_array_equal(model.predict(later), model.predict(rows))


def test_they_cost_no_read_and_no_inertia():
    lazy, reads = counting_reads(rows := masked(400_000), 10_000)
    model = bimodal.fit(lazy, 4, random_state=0)
    assert len(reads) <= 1.15 * 40
    assert model.inertia == pytest.approx(bimodal.fit(rows[:, [1, 2, 3, 5]], 4).inertia, 1e-3)


def test_many_clusters_and_rare_rows():
    rows = masked(8000, 100)
    assert_exact(bimodal.fit(rows, 100, random_state=0), rows)
    rows = masked(400_000)
    rows[200_001:200_011] += 4000
    model = bimodal.fit(da.from_array(rows, (10_000, 6)), 5, random_state=0)
    assert model.counts[-1] == 10


@pytest.mark.parametrize("algorithm", ["auto", "bimodalclust"])
@pytest.mark.parametrize("n_rows", [800, 400_000])
def test_a_feature_that_only_some_blocks_lack_makes_their_rows_partial(n_rows, algorithm):
    rows, step = masked(n_rows), n_rows // 40
    rows[:step, 1] = rows[7 * step : 9 * step, 2] = rows[-step:, 1:3] = np.nan
    with pytest.warns(UserWarning, match="partly missing"):
        model = bimodal.fit(da.from_array(rows, (step, 6)), 4, algorithm=algorithm, random_state=0)
    assert model.missing_features == (0, 4)
    assert_exact(model, rows)


@pytest.mark.parametrize("missing", [None, "skip", "ignore"])
def test_a_feature_that_the_first_blocks_read_do_not_show(missing):
    rows = masked(400_000)
    tried = choose_batches(open_source(counting_reads(rows, 10_000)[0]), 48_000, 0)
    block = next(at for at in range(40) if at not in tried)
    rows[block * 10_000 :][:10_000, 4] = rows[block * 10_000 :][:10_000, 1] + 100
    lazy, reads = counting_reads(rows, 10_000)
    if missing is None:
        with pytest.raises(ValueError, match=r"Most often missing: feature 4 \("):
            bimodal.fit(lazy, 4, random_state=0)
        return
    model = bimodal.fit(lazy, 4, missing=missing, random_state=0)
    assert model.missing_features == (0,)
    assert_exact(model, rows)
    assert model.inertia < 1.01 * bimodal.fit(rows, 4, missing=missing, random_state=0).inertia
    assert len(reads) <= 2.2 * 40


def test_maps_keep_their_mask_through_a_file_and_a_refit(tmp_path):
    rows = masked(500)
    grid = xr.DataArray(rows.reshape(500, 2, 3), {"y": [5, 6]}, ("time", "y", "x"))
    bimodal.fit(grid, 4, feature_dim=["y", "x"], random_state=0).save(tmp_path / "model")
    model = bimodal.load(tmp_path / "model")
    assert model.missing_features == ("y=5, x=0", "y=6, x=1")
    assert model.labeled_centers().isnull().all("cluster").equals(grid.isnull().all("time"))
    assert bimodal.fit(grid, 4, init=model).inertia <= model.inertia * (1 + 1e-12)
    thawed = bimodal.fit(grid.fillna(7), 4, init=model)
    assert thawed.missing_features == ()
    assert np.isfinite(thawed.centers).all()


def test_a_missing_weight_is_not_taken_for_a_missing_row():
    weights = np.ones(500)
    weights[0] = np.nan
    bimodal.fit(masked(500), 4, sample_weight=weights)
    weights[1] = np.nan
    with pytest.raises(ValueError, match="sample_weight is nan"):
        bimodal.fit(masked(500), 4, sample_weight=weights)


@pytest.mark.parametrize("missing", [None, "ignore"])
def test_views_and_the_estimator_cope(missing):
    matplotlib.use("agg")
    rows = punch(masked(600), 0.3 if missing else 0)
    kmeans = bimodal.KMeans(4, missing=missing, feature_weight=np.arange(6), random_state=0)
    labels, model = kmeans.fit(rows).labels_, kmeans.model_
    assert_exact(model, rows, feature_weight=np.arange(6))
    np.testing.assert_array_equal(kmeans.predict(rows), labels)
    again = bimodal.KMeans(4, model, tol=0, missing=missing).fit(rows)
    assert again.inertia_ <= kmeans.inertia_ * (1 + 1e-12)
    kmeans.cluster_centers_ = kmeans.cluster_centers_[::-1]
    np.testing.assert_array_equal(kmeans.predict(rows), np.where(labels < 0, -1, 3 - labels))
    assert "n_missing_features=2" in repr(model)
    assert "nan" not in model._repr_html_()
    points = model.plot.clusters(rows).collections[0].get_offsets()
    assert np.isfinite(points.filled(np.nan)).all()
    assert len(points) == model.counts.sum()
    assert np.isfinite(model.plot.centers(scaled=True).lines[0].get_ydata()).sum() == 4
    pyplot.close("all")


def test_the_command_line(tmp_path):
    np.save(data := str(tmp_path / "rows.npy"), rows := punch(masked(600), 0.4))
    np.save(weights := str(tmp_path / "weights.npy"), [1, 1, 1, 4, 1, 1])
    command = ["fit", data, "-k", "4", "--seed", "0", "-o", str(tmp_path / "model"), "--overwrite"]
    assert "--missing" in CliRunner().invoke(main, command).output
    for weight in "3=4", weights:
        flags = ["--missing", "ignore", "--feature-weight", weight, "--json"]
        report = json.loads(CliRunner().invoke(main, [*command, *flags]).stdout)
        assert (report["missing_features"], report["centers"][0][0]) == ([0, 4], None)
        assert_exact(bimodal.load(tmp_path / "model"), rows, feature_weight=np.load(weights))


def test_later_rows_may_hold_anything_where_features_are_left_out():
    rows = clusters(300, 3, 2)[0] * [1, np.nan, 1]
    for missing in "skip", "ignore":
        model = bimodal.fit(rows, 2, missing=missing)
        for method in model.predict, model.transform:
            np.testing.assert_array_equal(method(np.nan_to_num(rows, nan=np.inf)), method(rows))


def test_a_column_without_values_is_a_missing_feature_in_any_table(tmp_path):
    full = pd.DataFrame(clusters(30, 3, 2)[0], columns=["a", "b", "c"])
    earlier = bimodal.fit(full, 2, missing="ignore")
    table, rows = full.assign(c=None), full.to_numpy() * [1, 1, np.nan]
    table.to_csv(tmp_path / "rows.csv", index=False)
    table.to_parquet(tmp_path / "rows.parquet")
    for X in table, pa.table(table), pl.from_arrow(pa.table(table)), *tmp_path.iterdir():
        model = bimodal.fit(X, 2)
        assert model.missing_features == ("c",)
        assert_exact(model, rows)
        assert earlier.evaluate(X).inertia == pytest.approx(earlier.evaluate(rows).inertia)


def test_coresets_with_different_masks_are_not_joined_at_the_cost_of_most_rows():
    rows = clusters(300, 3, 2)[0]
    masked = bimodal.Coreset(2).add(rows * [1, np.nan, 1])
    assert (masked + masked).n_rows == 600
    for other in rows[:5], rows * [1, 1, np.nan]:
        with pytest.raises(ValueError, match=r"partly missing.*feature 1 \(300\)"):
            masked + bimodal.Coreset(2).add(other)


def test_a_later_batch_may_have_a_feature_that_the_fit_left_out():
    rows = clusters(300, 3, 2)[0]
    masked = rows * [1, np.nan, 1]
    with pytest.raises(ValueError, match=r"partly missing.*feature 1 \(300\)"):
        bimodal.KMeans(2).fit(masked).partial_fit(rows[:50])
    model = bimodal.KMeans(2, missing="skip").fit(masked).partial_fit(rows[:50]).model_
    assert model.n_skipped == 300
    assert model.inertia == pytest.approx(model.evaluate(rows[:50]).inertia)
