"""Each view's answers are those of the public API."""

import base64
import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import convac
from convac.cli.jobs import exploring
from convac.data.files.model_inputs import Request
from convac.explore.design import Design
from convac.explore.images import Images
from convac.explore.masks import mask_text
from convac.explore.subject import Subject
from convac.explore.tables import Tables
from tests.storage import released

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def saved(name):
    return released.FOLDER / f"{name}-2.model"


def pixels(url):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))


@pytest.fixture(scope="module")
def design(serve):
    return serve(Design())


def rank_request(**changes):
    return {"shape": [4, 4], "mask": "1100" * 4, "geometry": "square", "options": {}} | changes


def test_an_exact_rank_comes_in_one_part_with_its_cut_and_its_tree(design):
    mask = design.ask("partition", shape=[4, 4], name="checkerboard")["mask"]
    assert mask == "10100101" * 2
    (answer,) = design.parts("rank", **rank_request(mask=mask, options={"widths": [1, 3]}))
    network = convac.Architecture(convac.Geometry.square((4, 4)), widths=[1, 3])
    assert (answer["rank"]["lower"], answer["rank"]["exact"]) == ("1", True)
    assert answer["parameters"] == network.parameter_count
    assert answer["log10_ceiling"] == pytest.approx(np.log10(2**8))
    assert answer["regions"]["children"][16] == [0, 1, 4, 5]
    wide = design.ask("rank", **rank_request(options={"widths": 5}))["rank"]
    assert (wide["lower"], wide["cut"]["regions"], wide["cut"]["channels"]) == ("5", [20], [5])


def test_bounds_that_do_not_meet_are_refined(design):
    options, mask = {"widths": 8, "growth": 1}, np.tri(8, dtype=bool)
    request = rank_request(shape=[8, 8], mask=mask_text(mask), options=options)
    network = convac.Architecture(convac.Geometry.square((8, 8)), **options)
    ranks = [convac.separation_rank(network, mask, effort=effort) for effort in (0, 1)]
    assert ranks[0] != ranks[1]
    found = [(each["final"], each["rank"]["lower"]) for each in design.parts("rank", **request)]
    assert found == [(False, f"{ranks[0].lower:,}"), (True, f"{ranks[1].lower:,}")]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shape": [65, 2]}, "65, past the limit of 64"),
        ({"shape": [64, 64, 64]}, "number of sides"),
        ({"shape": None}, "needs 'shape'"),
        ({"mask": "10"}, "each of 16 cells"),
        ({"mask": "é" * 16}, "each of 16 cells"),
        ({"geometry": "square+" * 60 + "mirror"}, "geometry must be one of"),
        ({"options": {"widths": [2, 10**6]}}, "past the limit of 1,024"),
        ({"options": {"widths": "wide"}}, "must be an integer"),
        ({"options": {"widths": [2, 2, 2]}}, "2 levels but 3 widths"),
        ({"options": {"block_size": 64}}, "each option must be one of"),
        ({"options": {"skips": [[0, 2]] * 33}}, "number of skips"),
        ({"options": {"skips": [[0]]}}, "pair"),
        ({"geometry": "chain", "options": {"kernel": 3}}, "has no grids"),
    ],
)
def test_a_network_past_a_limit_gets_a_message(design, changes, message):
    assert message in design.ask("rank", **rank_request(**changes))["error"]


def test_a_partition_is_never_read_from_a_file(design, tmp_path):
    Image.new("L", (4, 4)).save(path := tmp_path / "mask.png")
    assert "must be one of" in design.ask("partition", shape=[4, 4], name=str(path))["error"]


@pytest.mark.parametrize("has_density", [False, True])
def test_images_are_classified_and_completed(serve, has_density):
    (X, y), classifier = released.pictures(), convac.load(saved("image-classifier"))
    density = convac.load(saved("image-density")) if has_density else None
    client, hidden = serve(Images(Subject("", classifier, X, y, density))), np.tri(3, 4, dtype=bool)
    answer = client.ask("image", sample=3, mask=mask_text(hidden))
    x = np.where(hidden[..., None], np.nan, X[3:4])
    chances = classifier.predict_proba(x)[0]
    assert [each["probability"] for each in answer["classes"]] == pytest.approx(chances, abs=1e-6)
    assert [each["is_true"] for each in answer["classes"]] == [False, True]
    means = np.tensordot(
        chances, [np.average(X, 0, each) for each in classifier.predict_proba(X).T], 1
    )
    filled = density.impute(x) if has_density else np.where(np.isnan(x), means, x)
    shades = 255 * (filled[0].mean(-1) - X.min()) / np.ptp(X)
    assert pixels(answer["completion"])[..., 0] == pytest.approx(shades, abs=1)
    assert ("draws" in answer) == has_density
    if has_density:
        assert ((pixels(answer["uncertainty"])[..., 3] > 0) == hidden).all()
    assert "past the limit of 59" in client.ask("image", sample=60, mask="0" * 12)["error"]


def test_a_colour_image_keeps_its_colours_and_its_own_gaps(serve):
    X = np.random.default_rng(0).integers(256, size=(30, 2, 3, 3)).astype(float)
    X[0, 0, 0], X[1, 1, 1] = (0, 255, 0), np.nan
    density = convac.ConvACDensity("square", steps=1, members=1, widths=2, bins=2).fit(X)
    listed = serve(Images(Subject("", density, X))).ask("samples", start=0, count=2)["samples"]
    whole, holed = (pixels(each["picture"]) for each in listed)
    assert (whole[..., :3] == X[0]).all()
    assert ((holed[..., 3] == 0) == np.isnan(X[1, ..., 0])).all()


def table_client(serve, model, X=None, y=None, density=None):
    view = Tables(Subject("", model, X, y, density))
    return serve(view), [column["name"] for column in view.description["columns"]]


def test_a_row_is_classified_and_explained_as_edited(serve):
    (X, y), model = released.patients(), convac.load(saved("gaps-classifier"))
    density = convac.load(saved("table-density"))
    client, names = table_client(serve, model, X, y.to_numpy(), density)
    typed = {"age": " 33 ", "mass": "", "smokes": "True", "came": "2020-03-01", "ward": "moon"}
    answer = client.ask("row", sample=5, edits={names.index(n): typed[n] for n in typed})
    row = X[5:6].assign(
        age=33, mass=np.nan, smokes=True, came=pd.Timestamp(2020, 3, 1), ward="moon"
    )
    chances = [each["probability"] for each in answer["classes"]]
    assert chances == pytest.approx(model.predict_proba(row)[0], abs=1e-6)
    assert [each["name"] for each in answer["classes"] if each["is_true"]] == [y[5]]
    assert answer["shares"] == pytest.approx(model.explain(row)[names].iloc[0].tolist(), abs=1e-5)
    gains = model.next_measurement(row)[names].iloc[0]
    assert answer["information"] == pytest.approx(gains.tolist(), abs=1e-6)
    assert [name for name, flag in zip(names, answer["unseen"], strict=True) if flag] == ["ward"]
    mass = float(answer["fills"][names.index("mass")])
    assert mass == pytest.approx(density.impute(row)["mass"].item(), rel=1e-5)
    odd = density.odd_cells(row).iloc[0]
    assert answer["surprise"][names.index(odd["column"])] == pytest.approx(odd["surprise"])
    assert answer["anomaly_score"] == pytest.approx(density.anomaly_score(row)[0], abs=1e-4)


def test_every_kind_of_cell_reads_back_from_the_text_that_is_shown(serve):
    X, model = released.patients()[0], convac.load(saved("table-density"))
    client, names = table_client(serve, model, X)
    cells = client.ask("cells", sample=1)["cells"]
    retyped = client.ask("row", sample=None, edits={n: c for n, c in enumerate(cells) if c})
    surprises = model.surprise(X[1:2])[names].iloc[0].tolist()
    assert [each or 0 for each in retyped["surprise"]] == pytest.approx(surprises, abs=1e-4)
    assert not any(retyped["unseen"])


def test_a_regressor_without_data_starts_from_a_blank_row(serve):
    model = convac.load(saved("regressor"))
    client, names = table_client(serve, model)
    forecast = client.ask("row", sample=None, edits={names.index("age"): "70"})["forecast"]
    assert forecast["mean"] == pytest.approx(model.predict({"age": 70})[0])
    assert forecast["quantiles"][::4] == pytest.approx(
        model.predict_quantiles({"age": 70}, [0.05, 0.95])[0]
    )
    assert forecast["blank"]["mean"] == pytest.approx(model.predict({"age": np.nan})[0])
    refusal = client.ask("row", sample=None, edits={names.index("test"): "high"})
    assert (refusal["column"], "'high'" in refusal["error"]) == (names.index("test"), True)
    for edits in {"9": "1"}, {"-1": "1"}, {"0": 1}, {"0": "1" * 10**5}, {"0": "inf"}:
        assert "error" in client.parts("row", sample=None, edits=edits)[0]
    assert "no samples" in client.ask("row", sample=0, edits={})["error"]


def test_only_the_start_of_a_long_file_is_read(tmp_path, monkeypatch):
    released.patients()[0].to_csv(path := tmp_path / "rows.csv", index=False)
    for most, expected in (50, (50, True)), (120, (120, False)):
        monkeypatch.setattr(exploring, "MAX_SAMPLES", most)
        described = exploring.view_of(saved("regressor"), Request(path), None).description
        assert (described["count"], described["is_shortened"]) == expected


def test_a_regressors_rows_need_no_targets(tmp_path):
    released.patients()[0].drop(columns="mass").to_csv(path := tmp_path / "rows.csv", index=False)
    assert exploring.view_of(saved("regressor"), Request(path), None).description["count"] == 120


@pytest.mark.parametrize(
    ("model", "density", "message"),
    [
        ("module", None, "bare ConvAC"),
        ("table-density", "table-density", "Leave out --density"),
        ("regressor", "gaps-classifier", "needs a density model"),
        ("regressor", "image-density", "must be of a table"),
        ("image-classifier", "table-density", "must be of images of 3 x 4 x 2"),
    ],
)
def test_models_that_do_not_go_together_are_refused(model, density, message):
    try:
        with pytest.raises(ValueError, match=message):
            exploring.view_of(saved(model), None, density and saved(density))
    finally:
        exploring.postpone_kernels(False)
