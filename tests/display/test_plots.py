"""The HTML view and the plots of a model."""

import dataclasses
from html.parser import HTMLParser

import dask.array as da
import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot

import bimodal
from bimodal import events

matplotlib.use("agg")

NAMES = ("<script>go()</script>", 'a"&amp;', r"$\oops$")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def blobs(k, width, n_rows=6000):
    rng = np.random.default_rng(0)
    return 20 * rng.normal(size=(k, width))[np.arange(n_rows) % k] + rng.normal(
        size=(n_rows, width)
    )


def named(model, names):
    return dataclasses.replace(model, features=dataclasses.replace(model.features, names=names))


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_the_html_view_gives_sizes_shares_skipped_rows_and_reads():
    rows = np.repeat([-1.0, 1, 97, 103, np.nan], [150_000, 150_000, 50_000, 50_000, 1234])
    model = bimodal.fit(da.from_array(rows[:, None], chunks=100_000) + 0, 2, client=False)
    texts = Parsed(model._repr_html_()).texts
    assert texts[texts.index("rows skipped: ") + 1] == "1,234"
    assert texts[texts.index("reads: ") + 1] == "2"
    assert texts[texts.index("time: ") + 1].endswith("s")
    first, second = texts[-10:-5], texts[-5:]
    assert first[:4] == ["0", "300,000", "75.0%", "25.0%"]
    assert second == ["1", "100,000", "25.0%", "75.0%", "100"]


def test_names_stay_text():
    rows = blobs(3, 3)
    model = named(bimodal.fit(rows, 3, client=False), NAMES)
    view = Parsed(model._repr_html_())
    assert "script" not in view.tags
    assert set(NAMES) <= set(view.texts)
    profiles, plane = model.plot.centers(), model.plot.clusters(rows, features=[NAMES[2], 0])
    for ax in (profiles, plane):
        ax.figure.canvas.draw()  # fails if the name is taken for a formula
    assert tuple(label.get_text() for label in profiles.get_xticklabels()) == NAMES
    assert (plane.get_xlabel(), plane.get_ylabel()) == (NAMES[2], NAMES[0])


@pytest.mark.parametrize(("k", "width"), [(1, 1), (3, 2), (200, 60)])
def test_every_view_is_labelled_and_stays_readable(k, width):
    rows = blobs(k, width)
    model = bimodal.fit(rows, k, effort=0.1, random_state=0, client=False)
    model = named(model, tuple(f"column {at}" for at in range(width)))
    assert Parsed(model._repr_html_()).tags.count("tr") <= 21
    plot = model.plot
    for ax in (plot.convergence(), plot.sizes(), plot.centers(), plot.clusters(rows)):
        ax.figure.canvas.draw()
        assert ax.get_xlabel()
        assert ax.get_ylabel()
        legend = ax.get_legend().get_texts() if ax.get_legend() else []
        assert max(map(len, (legend, ax.texts, ax.get_xticks(), ax.get_yticks()))) <= 20


def test_plots_draw_the_model_s_own_figures_on_the_given_axes():
    model = bimodal.fit(blobs(4, 3)[:-1], 4, random_state=0, client=False)
    one, two, three = pyplot.subplots(3)[1]
    assert model.plot.sizes(one) is one
    assert [bar.get_height() for bar in one.patches] == pytest.approx(model.counts / 59.99)
    np.testing.assert_array_equal(
        [line.get_ydata() for line in model.plot.centers(two).lines], model.centers
    )
    lines = {line.get_label(): line for line in model.plot.convergence(three).lines}
    best = [event.inertia for event in model.history if isinstance(event, events.NewIncumbent)]
    assert list(lines["incumbent"].get_ydata()) == best


def test_the_scatter_s_bounded_sample_shows_a_rare_cluster(any_client):
    rows = np.random.default_rng(0).normal(size=(200_000, 2))
    rows[-10:] += 1000
    rows[:50_000] = np.nan
    model = bimodal.fit(rows, 2, random_state=0, client=False)
    ax = model.plot.clusters(da.from_array(rows, (20_000, 2)), max_rows=300, client=any_client)
    drawn = np.asarray(ax.collections[0].get_offsets())
    assert len(drawn) == 300
    assert (drawn[:, 0] > 500).sum() == 10
    assert np.isin(drawn[:, 0], rows[:, 0]).all()


@pytest.mark.parametrize("features", [[0], [0, 3], ["x", 1], "ab"])
def test_unknown_axes_are_refused(features):
    rows = blobs(3, 3)
    with pytest.raises(ValueError, match="two names or positions among the model's 3"):
        bimodal.fit(rows, 3, client=False).plot.clusters(rows, features=features)
