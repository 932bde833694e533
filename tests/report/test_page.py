"""What the report says is true."""

import html
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import calibration_curve

import convac
from convac import Architecture, ConvAC, Geometry
from convac.data.masking import mask
from convac.estimators.evaluation import fills
from convac.estimators.evaluation.classifiers import Predictions
from convac.report import on_structure
from convac.report.on_data import _calibration


def text_of(path):
    page = re.sub(r"<(svg|style).*?</\1>", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)
    return html.unescape(re.sub(r"<[^>]*>", " ", page))


def test_a_classifiers_report_gives_its_accuracies_and_keeps_names_as_text(table, tmp_path):
    path = convac.write_report(table.classifier, tmp_path / "r.html", table.X, table.y, title="<i>")
    text, half = text_of(path), mask(table.X, 0.5, np.random.default_rng(0))
    assert f"classifies {table.classifier.score(table.X, table.y):.1%} of these 150" in text
    assert f"at random it gets {table.classifier.score(half, table.y):.1%}" in text
    assert all(name in text for name in table.classifier.classes_)
    assert not re.search(r"<(script|img|b|i)\b", path.read_text(encoding="utf-8"))


def test_unlabelled_rows_are_left_out_and_unknown_labels_are_mistakes(table, tmp_path):
    y = table.classifier.predict(table.X).astype(object)
    y[:50], y[50:60] = np.nan, "new"
    text = text_of(convac.write_report(table.classifier, tmp_path / "r.html", table.X, y))
    assert "90.0% of these 100 samples" in text
    assert "count as mistakes: 10 here" in text


def test_an_unseen_category_is_warned_of_once(table, tmp_path):
    X = table.X.assign(plain=[f"new {row}" for row in range(len(table.X))])
    with pytest.warns(UserWarning, match="not seen") as given:
        convac.write_report(table.density, tmp_path / "r.html", X)
    assert len(given) == 1


def test_calibration_agrees_with_scikit_learn_and_verdicts_with_the_truth():
    random = np.random.default_rng(0)
    sure = random.uniform(0.3, 0.8, 20_000)
    for shift, verdict in (0, "well calibrated"), (-0.2, "is too sure"), (0.2, "is too cautious"):
        right = random.random(len(sure)) < sure + shift
        answers = Predictions(np.ones(len(sure), dtype=int), right.astype(int), sure, 0 * sure)
        count, said, found, _ = answers.bins()
        assert np.allclose([found / count, said / count], calibration_curve(right, sure, n_bins=10))
        assert answers.calibration_error()[0] == pytest.approx(abs(shift), abs=0.015)
        assert verdict in _calibration({"a": answers, "b": answers}).summary[0]


def test_filling_errors_match_a_direct_computation(table):
    hidden = mask(table.X, 0.5, np.random.default_rng(3))
    filled, gaps = table.density.impute(hidden), hidden.isna()
    numbers = table.X.drop(columns="plain")
    own, constant = (
        (((guess - numbers) / numbers.std()) ** 2)[gaps].sum().sum()
        for guess in (filled[numbers.columns], numbers.mean())
    )
    wrong, usually = (
        (table.X["plain"] != guess)[gaps["plain"]].sum()
        for guess in (filled["plain"], table.X["plain"].mode()[0])
    )
    assert fills.relative_errors(table.density, table.X, [0.5], 3) == {
        "numbers": {0.5: pytest.approx((own / constant) ** 0.5)},
        "categories": {0.5: pytest.approx(wrong / usually)},
    }
    stated, found = fills.miss_rates(table.density, table.X, 0.5, 3)["categories"]
    assert found == pytest.approx(wrong / gaps["plain"].sum())
    assert stated == pytest.approx(table.density.uncertainty(hidden)["plain"][gaps["plain"]].mean())


@pytest.mark.parametrize(
    ("geometry", "width", "sentence"),
    [
        ("square", 16, "cannot model strong correlation across the “left-right” split: .* 16 of"),
        ("mirror", 16, "can model strong correlation across the “left-right” split: .* 1.34e154"),
        ("mirror", 1, "cannot model any correlation"),
    ],
)
def test_sentences_follow_the_ranks(geometry, width, sentence):
    network = Architecture(Geometry.named(geometry, (32, 32)), widths=width)
    (finding,) = on_structure.capacity(network, ["left-right"], seed=0).summary
    assert re.search(sentence, finding)


SQUARE = Architecture(Geometry.square((4, 4)), widths=3)


@pytest.mark.parametrize(
    ("make", "phrase"),
    [
        (lambda: SQUARE.replace(sharing="full", growth=1), "flipped left to right"),
        (lambda: SQUARE.replace(features=1, growth=1, skip_pool="average"), "Full rank"),
        (lambda: ConvAC(SQUARE.replace(activation="relu", pool="max")), "largest that any"),
        (lambda: ConvAC(SQUARE.replace(activation="relu")), "no separation ranks"),
        (lambda: ConvAC(SQUARE.replace(geometry=Geometry.named("square+mirror", (4, 4)))), "blend"),
        (lambda: ConvAC(SQUARE.replace(cores="full")), "cores are full"),
        (lambda: Geometry.square(1), "single patch"),
        (lambda: convac.ConvACDensity(steps=2).fit(pd.DataFrame({"a": [1, 2] * 9})), "1 column"),
    ],
)
def test_unusual_networks_get_a_report(make, phrase, tmp_path):
    assert phrase in text_of(convac.write_report(make(), tmp_path / "r.html"))


def test_a_mistake_leaves_the_old_page(table, tmp_path):
    path = tmp_path / "r.html"
    path.write_text("old")
    for arguments, message in [
        ((table.classifier, path, table.X), "against labels"),
        ((table.density, path, table.X, table.y), "labels need a classifier"),
        ((SQUARE, path, table.X), "needs a fitted estimator"),
        ((SQUARE, tmp_path / "model.safetensors"), "like report.html"),
    ]:
        with pytest.raises(ValueError, match=message):
            convac.write_report(*arguments)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_an_architectures_report_loads_neither_torch_nor_pyplot(tmp_path):
    code = (
        "import sys, convac; convac.write_report(convac.Geometry.square(4), sys.argv[1]); "
        "assert not {'torch', 'matplotlib.pyplot'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "r.html"], check=True)
