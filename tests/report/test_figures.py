"""Figures show the right things, and their text neither overlaps nor leaves the figure."""

import base64
import dataclasses
import io
import itertools
import math
import re

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

import convac
from convac import Architecture, ConvAC, Geometry, plot
from convac.report.expressiveness import draw_ranks
from convac.report.style import Sheet
from convac.report.trees import regions_at, shown_levels

SQUARE, MIRROR = Geometry.square((32, 32)), Geometry.mirror((32, 32))
SMALL = Architecture(Geometry.sequence(8), widths=3, growth=1)
NAMES = [f"the column that costs ${number} or $2" for number in range(200)]


def sheet():
    return Sheet().add_subplot()


def drawn_text(figure, monkeypatch):
    """Return each text that drawing the figure puts on the canvas, with its box."""
    figure.set_dpi(72)
    canvas, found, draw = FigureCanvasAgg(figure), {}, Text.draw

    def recorded(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text().strip():
            found[text] = Text.get_window_extent(text, renderer)

    with monkeypatch.context() as patch:
        patch.setattr(Text, "draw", recorded)
        canvas.draw()
    return [(text.get_text(), box.padded(-1)) for text, box in found.items()]


def with_gaps(images):
    return np.where(np.arange(8) < 4, np.nan, images)


INTERLEAVED = convac.partition((64, 64), "interleaved")
_RANK = convac.separation_rank(SMALL, [0])
OPEN_RANKS = {
    "wide": {
        "interleaved": dataclasses.replace(_RANK, lower=3**4000, upper=3**4400),
        "a name of 22 letters..": _RANK,
    }
}
FIGURES = {
    "square": lambda ax, _: plot.geometry(SQUARE, ax=ax),
    "blend": lambda ax, _: plot.geometry(Geometry.blend(SQUARE, MIRROR), ax=ax),
    "volume": lambda ax, _: plot.geometry(Geometry.square((3, 4, 5)), ax=ax),
    "one patch": lambda ax, _: plot.geometry(Geometry.square((1, 1)), ax=ax),
    "signal": lambda ax, _: plot.geometry(Geometry.sequence(1024), ax=ax),
    "columns": lambda ax, _: plot.geometry(Geometry.random(200), names=NAMES, ax=ax),
    "skips": lambda ax, _: plot.architecture(SMALL.replace(block_size=2, skips=[(-1, 6)]), ax=ax),
    "chain": lambda ax, _: plot.architecture(Geometry.chain(200), ax=ax),
    "diagram": lambda ax, _: plot.tensor_network(Geometry.square((4, 4)), "centre", ax=ax),
    "long diagram": lambda ax, _: plot.tensor_network(Geometry.chain(200), names=NAMES, ax=ax),
    "cut": lambda ax, _: plot.partition(SQUARE, "random", ax=ax),
    "ranks": lambda ax, _: plot.ranks([SQUARE, MIRROR], ["centre", "left-right"], ax=ax),
    "open ranks": lambda ax, _: draw_ranks(OPEN_RANKS, {"interleaved": INTERLEAVED}, ax),
    "gain": lambda ax, _: plot.dense_gain(SMALL.replace(growth=0), ax=ax),
    "regions": lambda ax, d: plot.entanglement(d.classifier, output=3, ax=ax),
    "information": lambda ax, d: plot.mutual_information(d.density, ax=ax),
    "spectrum": lambda ax, _: plot.spectrum(convac.entanglement(ConvAC(SMALL), [0, 2]), ax=ax),
    "training": lambda ax, d: plot.training(d.classifier, ax=ax),
    "missing": lambda ax, d: plot.missing({"ours": d.classifier}, d.X, d.y, ax=ax),
    "calibration": lambda ax, d: plot.calibration(d.classifier, d.X, d.y, ax=ax),
    "samples": lambda ax, d: plot.samples(d.density, 10, ax=ax),
    "completions": lambda ax, d: plot.completions(d.density, with_gaps(d.X), d.X, ax=ax),
    "shares of an image": lambda ax, d: plot.explanation(d.classifier, d.X, 2, ax=ax),
    "surprise of an image": lambda ax, d: plot.surprise(d.density, d.X, ax=ax),
}
OF_SALES = {
    "predictions": lambda ax, s: plot.predictions(s.regressor, s.X, s.y, ax=ax),
    "intervals": lambda ax, s: plot.calibration(s.regressor, s.X, s.y, ax=ax),
    "error": lambda ax, s: plot.missing(s.regressor, s.X, s.y, shares=[0, 0.5], ax=ax),
    "target": lambda ax, s: plot.distribution(s.regressor, s.X, ax=ax),
    "number": lambda ax, s: plot.distribution(s.density, s.X, s.X.columns[0], ax=ax),
    "date": lambda ax, s: plot.distribution(s.density, s.X, "day", ax=ax),
    "category": lambda ax, s: plot.distribution(s.density, s.X, "kind", ax=ax),
    "shares": lambda ax, s: plot.explanation(s.regressor, s.X, ax=ax),
    "gaps": lambda ax, s: plot.next_measurement(s.regressor, {"kind": None}, ax=ax),
    "surprise": lambda ax, s: plot.surprise(s.density, s.X, ax=ax),
}


@pytest.mark.parametrize("name", FIGURES | OF_SALES)
@pytest.mark.parametrize("size", [None, (6.4, 4.8)], ids=["own height", "given axes"])
def test_text_neither_overlaps_nor_is_clipped(name, size, request, monkeypatch):
    ax = sheet() if size is None else Figure(size, layout="constrained").add_subplot()
    fitted = request.getfixturevalue("digits" if name in FIGURES else "sales")
    assert (FIGURES | OF_SALES)[name](ax, fitted) is ax
    assert size is None or tuple(ax.figure.get_size_inches()) == size
    texts = drawn_text(ax.figure, monkeypatch)
    assert texts
    inside = ax.figure.bbox.contains
    assert [text for text, box in texts if not (inside(*box.min) and inside(*box.max))] == []
    pairs = itertools.combinations(texts, 2)
    assert [(a, b) for (a, first), (b, second) in pairs if first.overlaps(second)] == []


def test_without_axes_a_figure_is_pyplots():
    ax = plot.architecture(SMALL)
    assert pyplot.gcf() is ax.figure
    pyplot.close(ax.figure)


def test_all_of_200_columns_are_named_in_the_order_of_the_tree():
    order = np.random.default_rng(0).permutation(200)
    tree = Geometry.from_tree(order.reshape(10, 4, 5).tolist())
    ax = plot.geometry(tree, names=[f"c{number}" for number in range(200)], ax=sheet())
    assert [each.get_text() for each in ax.get_yticklabels()] == [f"c{n}" for n in order]


@pytest.mark.parametrize("geometry", [Geometry.mirror((5, 6)), Geometry.chain(20)], ids=repr)
def test_regions_at_a_level_are_the_largest_below_it(geometry):
    regions = geometry.regions
    for level in range(geometry.depth + 1):
        expected = np.zeros(regions.leaves, dtype=int)
        for region in range(regions.level_start[level + 1]):
            expected[regions.patches(region)] = region
        assert regions_at(regions, level).tolist() == expected.tolist()


def test_shown_levels_rise_from_the_first_to_the_last():
    for first, depth in itertools.product((0, 1), [*range(1, 70), 65536]):
        levels = shown_levels(depth, first)
        assert (levels[0], levels[-1], len(levels)) == (first, depth, min(6, depth - first + 1))
        assert levels == sorted(set(levels))


def test_a_mirror_window_is_drawn_at_its_four_reflections():
    first_level = plot.geometry(MIRROR, ax=sheet()).images[0].get_array()
    warm = first_level[..., 0] > first_level[..., 2]
    assert np.argwhere(warm).tolist() == [[6, 6], [6, 25], [25, 6], [25, 25]]


def test_bars_are_the_virtual_widths_and_arcs_the_skips():
    ax = plot.architecture(SMALL, ax=sheet())
    _, carried, skips = ax.collections
    assert [bar.vertices[:, 0].max() for bar in carried.get_paths()] == [2, 5, 6, 6, 1]
    arcs = [tuple(arc[[0, -1], 1].round()) for arc in skips.get_segments()]
    assert arcs == [(-1, 1), (0, 2), (1, 3)]


def test_ranks_stand_at_their_closed_forms():
    ax = plot.ranks([SQUARE, MIRROR], ["left-right"], ax=sheet())
    assert [line.get_xdata()[-1] for line in ax.lines] == pytest.approx(
        [math.log10(16), 512 * math.log10(2)]
    )
    assert [each.get_text() for each in ax.get_legend().get_texts()] == ["square", "mirror"]


def test_a_fine_partition_is_shown_by_a_corner_and_a_cut_as_a_product():
    ax = draw_ranks(OPEN_RANKS, {"interleaved": INTERLEAVED}, sheet())
    picture = ax.artists[0].offsetbox.get_data()
    assert (picture[..., 2] > picture[..., 0]).tolist() == [[True, False] * 4] * 8
    assert ax.get_yticklabels()[0].get_text() == "interleaved\n(corner)"
    assert plot.partition(SQUARE, "centre", ax=sheet()).get_title().endswith("65,536 = $16^{4}$")


def test_the_gain_stands_at_the_weights_that_skips_add():
    dense = Architecture.from_decay(2, 2, growth=1)
    added = dense.parameter_count - dense.replace(growth=0).parameter_count
    assert plot.dense_gain(dense, ax=sheet()).lines[0].get_xydata().tolist() == [[added, 2]]


def test_the_missing_curve_starts_at_the_score(table):
    ax = plot.missing(table.classifier, table.X, table.y, shares=[1, 0], ax=sheet())
    clean, blind = ax.lines[0].get_ydata()
    assert clean == table.classifier.score(table.X, table.y)
    assert blind in [np.mean(table.y == name) for name in table.classifier.classes_]


def test_predictions_stand_at_the_truth_with_their_intervals(sales):
    ax = plot.predictions(sales.regressor, sales.X, sales.y, coverage=0.5, ax=sheet())
    ends = sales.regressor.predict_quantiles(sales.X, [0.25, 0.75])
    inside, means = sales.y.between(*ends.T).to_numpy(), sales.regressor.predict(sales.X)
    for rows, (lines, dots) in ((inside, ax.collections[:2]), (~inside, ax.collections[2:])):
        np.testing.assert_allclose(np.array(lines.get_segments())[..., 1], ends[rows])
        np.testing.assert_allclose(dots.get_offsets(), np.c_[sales.y, means][rows])


def test_a_drawn_density_has_the_models_mass_and_mean(sales):
    heights, edges, _ = (
        plot.distribution(sales.regressor, sales.X, row=3, ax=sheet()).patches[0].get_data()
    )
    mass, (mean, std) = heights * np.diff(edges), sales.regressor.predict(sales.X[3:4], True)
    assert mass.sum() == pytest.approx(1, abs=0.01)
    assert mass @ (edges[1:] + edges[:-1]) / 2 / mass.sum() == pytest.approx(mean, abs=std[0] / 20)


def test_the_bars_of_an_explanation_add_up_even_if_some_are_merged(sales):
    ax = plot.explanation(sales.regressor, sales.X, 4, ax=sheet())
    shares, widths = sales.regressor.explain(sales.X[4:5]).iloc[0], ax.containers[0].datavalues
    largest, *_, rest = (each.get_text() for each in ax.get_yticklabels())
    assert sum(widths) == pytest.approx(shares.sum())
    assert widths[0] == pytest.approx(shares[shares.abs().idxmax()])
    assert largest.replace("\\", "").startswith(f"{shares.abs().idxmax()} = ")
    assert rest == "5 other columns"


def test_only_gaps_are_offered_for_measurement(table):
    row = table.X[:1].assign(plain=None, _hidden=np.nan)
    ax = plot.next_measurement(table.classifier, row, costs={"plain": 1000}, ax=sheet())
    assert [each.get_text() for each in ax.get_yticklabels()] == ["_hidden", "plain"]


def test_an_odd_cell_is_marked_in_the_first_row(sales):
    X = sales.X.copy()
    X.iloc[7, 2] = 40
    ax = plot.surprise(sales.density, X, ax=sheet())
    assert ax.get_xticklabels()[0].get_text() == str(X.index[7])
    assert [0, 2] in ax.collections[0].get_offsets().tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: plot.geometry(SMALL, names=["a"]), "8 leaves, not 1 names"),
        (lambda t: plot.ranks([]), "nothing to draw"),
        (lambda t: plot.ranks(SMALL.replace(activation="relu")), "linear activation"),
        (lambda t: plot.dense_gain([SMALL, SMALL.replace(widths=4)]), "more than their skips"),
        (lambda t: plot.samples(t.density), "fitted to images"),
        (lambda t: plot.missing(t.classifier), "with X and y"),
        (lambda t: plot.missing(t.classifier, t.X, t.y[:3]), "150 samples but 3 labels"),
        (lambda t: plot.calibration(t.classifier, t.X, range(150)), "none of the model's classes"),
        (lambda t: plot.predictions(t.classifier, t.X, t.y), "fitted regressor"),
        (lambda t: plot.explanation(t.density, t.X), "classifier or regressor"),
        (lambda t: plot.explanation(t.classifier, t.X, 150), "row"),
        (lambda t: plot.next_measurement(t.classifier, t.X), "no gap"),
        (lambda t: plot.distribution(t.density, t.X, "absent"), "not a column"),
        (lambda t: plot.surprise(t.classifier, t.X), "density model"),
        (lambda t: plot.training(SMALL), "fitted estimator"),
    ],
)
def test_mistakes_are_named_and_leave_no_figure(call, message, table):
    before = pyplot.get_fignums()
    with pytest.raises(ValueError, match=message):
        call(table)
    assert pyplot.get_fignums() == before


@pytest.mark.parametrize(
    "make",
    [
        lambda d: Geometry.from_windows([[0, 1]], 2, name="<b>$x^$"),
        lambda d: SMALL,
        lambda d: convac.analyze(SMALL, {"<b>": [0, 2]}),
        lambda d: convac.advise((4, 4), 300, "left-right", geometries=["square", "mirror"]),
        lambda d: convac.dense_gain(SMALL),
        lambda d: convac.entanglement(ConvAC(SMALL), [0, 1]),
        lambda d: convac.region_entanglement(ConvAC(SMALL)),
        lambda d: convac.region_mutual_information(ConvAC(SMALL), samples=100),
        lambda d: d.classifier.history_,
    ],
)
def test_a_notebook_shows_escaped_text_and_a_picture(make, digits):
    shown, before = make(digits), pyplot.get_fignums()
    page = shown._repr_html_()
    assert "<b>" not in page
    picture = Image.open(io.BytesIO(base64.b64decode(re.search(r'base64,([^"]+)', page)[1])))
    assert len(np.unique(picture.convert("L"))) > 50
    assert pyplot.get_fignums() == before
    assert len(repr(shown)) < 400
    assert " object at " not in repr(shown)


def test_a_result_with_nothing_to_draw_is_left_to_its_text():
    assert convac.analyze(SMALL.replace(activation="relu"))._repr_html_() is None
