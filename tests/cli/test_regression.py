"""The commands on a regressor, and how `fit` comes to choose one."""

import io
import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import convac
from convac.data.files.opening import ReadingOptions
from convac.data.files.training_files import Roles, read_training
from tests.cli.test_table_commands import refused, rows, saved

QUICK = ("--steps", 10, "--set", "members=1")
PRICES = [950 + 125 * n for n in range(30)]


def houses(count=120, seed=0):
    rng = np.random.default_rng(seed)
    area, garden = rng.uniform(40, 200, count).round(1), rng.choice(["yes", "no"], count)
    price = (20 * area + 500 * (garden == "yes") + rng.normal(0, 100, count)).round()
    return pd.DataFrame({"area": area, "garden": garden, "price": price})


def in_dollars(frame):
    return frame.assign(price=frame["price"].map("${:,.0f}".format, na_action="ignore"))


def table(result):
    assert result.code == 0, result.err
    return pd.read_csv(io.StringIO(result.out))


@pytest.fixture(scope="module")
def files(tmp_path_factory, run):
    folder, frame = tmp_path_factory.mktemp("houses"), houses()
    frame.loc[:1, "price"] = np.nan
    train, model = saved(folder / "train.csv", in_dollars(frame)), folder / "model"
    fitting = run("fit", train, "--target", "price", "-o", model, *QUICK)
    assert fitting.code == 0, fitting.err
    test = saved(folder / "test.csv", in_dollars(houses(60, 1)))
    return SimpleNamespace(train=train, test=test, model=model, said=fitting.err)


def targets(folder, typed, separator=";", **selection):
    lines = [f"x{separator}y", *(f"{n}{separator}{each}" for n, each in enumerate(typed))]
    (path := folder / "a.csv").write_text("\n".join(lines), encoding="utf-8")
    return read_training(path, Roles("y", **selection), ReadingOptions()).y


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        (PRICES, PRICES),
        ([f"${each:,}" for each in PRICES], PRICES),
        ([f"${each:,}.50" for each in PRICES], [each + 0.5 for each in PRICES]),
        ([f"{each:,}".replace(",", ".") + ",5" for each in PRICES], [n + 0.5 for n in PRICES]),
        ([f"{n}%" for n in range(30)], [n / 100 for n in range(30)]),
        ([*PRICES, "unknown", ""], PRICES),
        (list(range(18, 60)) * 3, list(range(18, 60)) * 3),
    ],
)
def test_many_numbers_are_measurements(tmp_path, typed, expected):
    found = targets(tmp_path, typed)
    assert (found.dtype, found.tolist()) == (float, expected)


@pytest.mark.parametrize(
    "typed",
    [[0, 1], [3, 4, 5, 8], list(range(1, 27)), [f"{n:03d}" for n in range(5, 300, 9)]],
    ids=["binary", "grades", "numbered classes", "codes"],
)
def test_other_numbers_are_classes(tmp_path, typed):
    found = targets(tmp_path, typed * 3)
    assert (found.dtype != float, found.tolist()) == (True, typed * 3)


def test_the_task_overrides_the_labels(tmp_path):
    assert targets(tmp_path, [3, 4, 5], task="regression").dtype == float
    assert targets(tmp_path, PRICES, task="classification").dtype == int
    assert targets(tmp_path, PRICES, categorical=["y"]).dtype == int


@pytest.mark.parametrize(
    ("typed", "task", "message"),
    [
        ([*PRICES, "call us"], None, "'call us' .* not a number"),
        ([*PRICES, "inf"], None, "finite numbers"),
        ([f"{each:,}" for each in PRICES], None, "may mean 1075 or 1.075. .*--decimal"),
        (["oak", "fir"], "regression", "has 'oak'"),
    ],
)
def test_doubtful_targets_are_refused(tmp_path, typed, task, message):
    with pytest.raises(ValueError, match=message):
        targets(tmp_path, typed, task=task)


def test_fit_says_what_it_chose_and_left_out(files):
    assert "Fitting a regressor to 118 rows" in files.said
    assert "--task classification" in files.said
    assert "left out: 2 of 120" in files.said


def test_versions_stay_three_classes(run, tmp_path):
    versions = ["1.1", "1.10", "1.2"] * 20
    data = saved(tmp_path / "a.csv", pd.DataFrame({"x": list("abc") * 20, "version": versions}))
    assert "in 3 classes" in run("fit", data, "--target", 2, "-o", tmp_path / "m", *QUICK).err
    header, *body = rows(run("predict", tmp_path / "m", data).out)
    assert header == ["prediction", "p(1.1)", "p(1.10)", "p(1.2)"]
    assert [row[0] for row in body] == versions


def test_predict_gives_what_the_regressor_gives(run, files):
    model, X = convac.load(files.model), houses(60, 1)
    for options, ends in (((), [0.05, 0.95]), (("--interval", "50%"), [0.25, 0.75])):
        found = table(run("predict", files.model, files.test, *options))
        assert list(found) == ["prediction", "std", "lower", "upper"]
        expected = np.c_[*model.predict(X, return_std=True), model.predict_quantiles(X, ends)]
        np.testing.assert_allclose(found, expected, rtol=1e-6)
    assert (found["prediction"] - X["price"]).abs().mean() < 200  # the mean: 800


def test_evaluate_and_the_report_agree_with_the_regressor(run, files, tmp_path):
    frame = houses(60, 1)
    data = saved(tmp_path / "a.csv", in_dollars(frame.assign(price=frame["price"][1:])))
    found = json.loads(run("evaluate", files.model, data, "--missing", "0,0.5", "--json").out)
    model, X, y = convac.load(files.model), frame[1:], frame["price"][1:]
    lower, upper = model.predict_quantiles(X, [0.05, 0.95]).T
    assert (found["rows"], found["unlabelled"]) == (59, 1)
    assert found["rmse"]["0.0"] == pytest.approx(np.sqrt(np.mean((model.predict(X) - y) ** 2)))
    assert found["log_loss"]["0.0"] == pytest.approx(-model.log_density(X, y).mean())
    assert found["coverage"]["0.0"] == pytest.approx(y.between(lower, upper).mean())
    assert found["rmse"]["0.5"] > 2 * found["rmse"]["0.0"]

    assert run("report", files.model, data, "-o", tmp_path / "r.html").code == 0
    page = (tmp_path / "r.html").read_text("utf-8")
    assert f"59 samples is {found['rmse']['0.0']:.4g}," in page
    assert f"at random its RMSE is {found['rmse']['0.5']:.4g}," in page
    assert f"they hold {found['coverage']['0.0']:.1%} of" in page


def test_shares_add_up_to_the_prediction(run, files):
    found = table(run("explain", files.model, files.test))
    baseline = convac.load(files.model).predict({"area": None})
    total = found["share(area)"] + found["share(garden)"] + baseline
    np.testing.assert_allclose(total, found["prediction"], rtol=1e-5)


def test_what_a_regressor_cannot_do_is_said(run, files, tmp_path):
    fit = "fit", files.train, "-o", tmp_path / "m"
    np.savez(images := tmp_path / "a.npz", images=np.ones((30, 2, 2)), y=np.linspace(0, 1, 30))
    for arguments, words in [
        ((*fit, "--target", "price", "--width", 3), "A regressor has no option 'widths'"),
        ((*fit, "--target", "price", "--task", "guess"), "classification or regression"),
        ((*fit, "--task", "regression"), "needs labels"),
        (("fit", images, *fit[2:], "--target", "y", "--task", "regression"), "these are images"),
        (("impute", files.model, files.test), "holds a regressor"),
        (("sample", files.model, "-n", 1), "holds a regressor"),
        (("check", files.model, files.test), "needs a density model"),
        (("predict", files.model, files.test, "--interval", 90), "from 0 to 1"),
        (("evaluate", files.model, files.test, "--target", "garden"), "finite numbers"),
    ]:
        refused(run(*arguments), words)
    analysed = run("analyze", files.model)
    assert (analysed.code, "shallow mixtures" in analysed.err) == (0, True)
