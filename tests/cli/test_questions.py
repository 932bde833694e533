"""explain, check, probability and distribution give what the estimators give."""

from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pandas import Interval, Timestamp

import convac
from convac.cli.jobs import explanation
from convac.data.files.tables import table as tables
from tests.cli.test_image_commands import IMAGES, LABELS
from tests.cli.test_regression import table
from tests.cli.test_table_commands import QUICK, refused, rows, saved


def patients(count=200):
    rng = np.random.default_rng(0)
    ill = np.arange(count) % 2 == 0
    days = Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 60, count), "D")
    return pd.DataFrame(
        {
            "tag": [f"{number:05d}" for number in range(count)],
            "ward": rng.choice(["=north", "south", "a|b"], count),
            "age": rng.integers(20, 50, count) + 25 * ill,
            "fee": [f"${each:,.2f}" for each in rng.normal(1200, 30, count)],
            "t>0": (37 + ill + rng.normal(0, 0.3, count)).round(3),
            "day": days.strftime("%Y-%m-%d"),
            "state": np.where(ill, ">ill", "well"),
        }
    )


@pytest.fixture(scope="module")
def files(tmp_path_factory, run):
    folder = tmp_path_factory.mktemp("patients")
    data, model, density = saved(folder / "a.csv", patients()), folder / "m", folder / "d"
    assert run("fit", data, "--target", "state", "-o", model, *QUICK).code == 0
    assert run("fit", data, "-o", density, *QUICK).code == 0
    gaps = patients(6)
    gaps.loc[:2, ["age", "t>0"]] = None
    slips = patients()
    slips.loc[3, "fee"], slips.loc[150, "ward"] = "$12,000.00", "=cmd()"
    return SimpleNamespace(
        model=model,
        density=density,
        gaps=saved(folder / "gaps.csv", gaps),
        slips=saved(folder / "slips.csv", slips),
    )


def test_explain(run, files, monkeypatch):
    model, X = convac.load(files.model), convac.read_table(files.gaps)
    monkeypatch.setattr(explanation, "_SAMPLES_AT_ONCE", 4)
    result = run("explain", files.model, files.gaps, "--id", "tag", "--every-gap")
    found, names = table(result), ["ward", "age", "fee", "t>0", "day"]
    assert [row[0] for row in rows(result.out)[1:]] == X["tag"].tolist()
    assert found["prediction"].tolist() == model.predict(X).tolist()
    gains = model.next_measurement(X)[names]
    for measure, expected in (("share", model.explain(X)[names]), ("information", gains)):
        np.testing.assert_allclose(found[[f"{measure}({n})" for n in names]], expected, atol=1e-4)
    best, other = gains.iloc[0].nlargest(2).index
    assert found["measure_next"].fillna("").tolist() == [best] * 3 + [""] * 3
    dear = table(run("explain", files.model, files.gaps, "--cost", f"{best.upper()}=100"))
    assert dear["measure_next"][0] == other
    assert dear["information"][0] == pytest.approx(gains[other][0], rel=1e-4)


def test_check_lists_odd_cells_as_typed_whatever_the_batches(run, files, monkeypatch):
    result = run("check", files.density, files.slips, "--id", "tag", "--surprise", 12)
    header, fee, ward = rows(result.out)
    assert header == ["row", "tag", "anomaly_score", "column", "value", "expected", "surprise"]
    assert fee[:2] + fee[3:5] == ["5", "00003", "fee", "$12,000.00"]
    assert fee[5].startswith(("$1,1", "$1,2"))
    assert ward[:2] + ward[3:5] == ["152", "00150", "ward", "'=cmd()"]
    assert "Odd cells: 2." in result.err
    monkeypatch.setattr(tables, "_rows_per_chunk", lambda width: 70)
    again = run("check", files.density, files.slips, "--id", "tag", "--surprise", 12)
    assert [row[3:6] for row in rows(again.out)] == [row[3:6] for row in (header, fee, ward)]


def test_check_scores_rows(run, files, tmp_path):
    expected = convac.load(files.density).anomaly_score(convac.read_table(files.slips))
    arguments = "check", files.density, files.slips, "--surprise", "inf"
    found = table(run(*arguments, "--every-row"))
    np.testing.assert_allclose(found["anomaly_score"], expected, atol=1e-4)
    assert found["column"].isna().all()
    assert (table(run(*arguments))["row"] - 2).tolist() == [3, 150]
    convac.read_table(files.slips).to_parquet(typed := tmp_path / "a.parquet")
    assert run("check", files.density, typed, "-o", tmp_path / "a.xlsx").code == 0
    last = list(openpyxl.load_workbook(tmp_path / "a.xlsx").active.rows)[-1]
    assert [(c.value, c.data_type) for c in (last[0], last[3])] == [(151, "n"), ("=cmd()", "s")]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("WARD = South", {"ward": "south"}),
        ("ward=south|=north", {"ward": {"south", "=north"}}),
        ("ward=a|b", {"ward": "a|b"}),
        ("age=40", {"age": 40}),
        ("age=40..50", {"age": Interval(40, 50, "both")}),
        ("age=..25|60..", {"age": [Interval(0, 25), Interval(60, 999, "both")]}),
        ("age>45", {"age": Interval(45, np.inf)}),
        ("age>=45", {"age": Interval(44, np.inf)}),
        ("age<45", {"age": Interval(-np.inf, 44)}),
        ("t>0<=37.5", {"t>0": Interval(-np.inf, 37.5)}),
        ("fee>$1,210.00", {"fee": Interval(1210, np.inf)}),
        ("day>2024-02-01", {"day": Interval(Timestamp("2024-02-01"), Timestamp("2030"))}),
    ],
)
def test_probability(run, files, typed, meant):
    model, ill = convac.load(files.density), {"state": ">ill"}
    forward = run("probability", files.density, typed, "--given", "state=>ill")
    assert float(forward.out) == pytest.approx(model.probability(meant, ill), rel=1e-5)
    backward = run("probability", files.density, "state=>ill", "--given", typed)
    assert float(backward.out) == pytest.approx(model.probability(ill, meant), rel=1e-5)


def test_distribution_needs_no_column_of_its_own(run, files, tmp_path):
    model, X = convac.load(files.density), patients(4).drop(columns="age")
    data = saved(tmp_path / "a.csv", X)
    result = run("distribution", files.density, data, "--column", "Age", "--edges", "30,60")
    assert (list(table(result)), result.err) == (
        ["p(below 30)", "p(30 to below 60)", "p(60 and above)"],
        "",
    )
    expected = model.distribution(X.assign(age=None), "age", [30, 60])
    np.testing.assert_allclose(table(result), expected, atol=1e-6)
    states = table(run("distribution", files.density, files.slips, "--column", "state"))
    assert ((states["p(>ill)"] > 0.5) == (patients()["state"] == ">ill")).mean() > 0.9
    refused(run("distribution", files.density, data, "--column", "state"), "lacks 'age'")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("probability {density} height>3", "'height' is not a column"),
        ("probability {density} age", "no condition"),
        ("probability {density} ward=east", "'east' is not a value of 'ward'"),
        ("probability {density} ward>south", "holds categories"),
        ("probability {density} age=old", "'old' is no number"),
        ("probability {density} age=50..40", "is empty"),
        ("probability {density} age=40.2..40.8", "is empty"),
        ("probability {density} age>30 age<40", "Two conditions"),
        ("probability {density} fee>1,200", "may mean 1200 or 1.200"),
        ("probability {density} t>0=37.1234", "such as 20..30"),
        ("probability {density} ward=south --given age>900", "impossible"),
        ("probability {model} ward=south", "holds a classifier"),
        ("distribution {density} {gaps} --column height", "not a column"),
        ("distribution {density} {gaps} --column age --edges 60,30", "must rise"),
        ("distribution {density} {gaps} --column ward --edges 1", "holds categories"),
        ("explain {density} {gaps}", "needs a classifier or a regressor"),
        ("explain {model} {gaps} --cost height=2", "not a column"),
        ("explain {model} {gaps} --cost age=0", "above 0"),
        ("explain {model} {gaps} -o {gaps}.npy", "Write .csv"),
        ("check {model} {gaps}", "needs a density model"),
        ("check {density} {gaps} -o {gaps}", "also an input"),
        ("predict {model} {gaps} --interval 0.5", "for a regressor"),
    ],
)
def test_mistakes_are_named(run, files, arguments, words):
    result = run(*(word.format(**vars(files)) for word in arguments.split()))
    refused(result, words)
    assert not result.out


def test_images_are_explained_and_scored(run, tmp_path):
    options = {"steps": 10, "members": 1, "widths": 4, "random_state": 0}
    model = convac.ConvACClassifier("square", **options).fit(IMAGES, LABELS)
    density = convac.ConvACDensity("square", **options).fit(IMAGES)
    convac.save(model, tmp_path / "m")
    convac.save(density, tmp_path / "d")
    np.save(images := tmp_path / "x.npy", IMAGES[:3])
    assert run("explain", tmp_path / "m", images, "-o", tmp_path / "shares.npy").code == 0
    shares = model.explain(IMAGES[:3])
    np.testing.assert_allclose(np.load(tmp_path / "shares.npy"), shares, atol=1e-5)
    found = table(run("explain", tmp_path / "m", images)).filter(like="share")
    np.testing.assert_allclose(found, shares.reshape(3, -1), atol=1e-5)
    scores = table(run("check", tmp_path / "d", images, "--every-row"))
    np.testing.assert_allclose(scores, np.c_[1:4, density.anomaly_score(IMAGES[:3])], atol=1e-4)
    refused(run("probability", tmp_path / "d", "a=1"), "of images")


def test_a_model_fitted_on_an_array_answers_in_the_names_of_the_file(run, tmp_path):
    frame = patients()[["age", "t>0"]]
    density = convac.ConvACDensity(steps=10, members=1, random_state=0).fit(frame.to_numpy())
    convac.save(density, tmp_path / "d")
    data = saved(tmp_path / "a.csv", frame[:2].assign(age=[45, 450]))
    assert rows(run("check", tmp_path / "d", data).out)[1][2:4] == ["age", "450"]
    found = table(run("distribution", tmp_path / "d", data, "--column", "age", "--edges", 45))
    np.testing.assert_allclose(found, density.distribution(frame[:2].to_numpy(), 0, [45]), 1e-5)
