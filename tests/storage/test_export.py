"""ONNX Runtime against the models, with inputs built only from what the export describes."""

import numpy as np
import pandas as pd
import pytest
import torch

import convac
from convac import Architecture, ConvAC, ConvACClassifier, ConvACDensity, Geometry
from tests.networks import random_inputs, random_model, random_overlapping_architecture
from tests.storage.exporting import as_described, with_gaps


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=240)
    X = pd.DataFrame(
        {
            "weight": y + rng.normal(size=240),
            "coat": np.array(["fur", "feathers", "scales"])[(y + (rng.random(240) < 0.3)) % 3],
            "seen": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(40 + 40 * y), "D"),
            "legs": np.where(rng.random(240) < 0.9 * (y == 0), np.nan, rng.integers(4, size=240)),
            "planet": "Earth",
        }
    )
    return X, np.array(["dog", "hen", "newt"])[y]


@pytest.fixture(scope="module")
def images():
    rng = np.random.default_rng(0)
    X, y = rng.integers(100, size=(90, 5, 7, 2), dtype=np.uint8), np.arange(90) % 3
    X[np.arange(90), y] += 60
    return X, y


def test_a_table_classifier(table, export):
    X, y = table
    model = ConvACClassifier(steps=20, members=2, random_state=0).fit(X, y)
    run, description = export(model)
    assert model.network_.gaps, "the table is meant to have informative gaps"
    assert model.joint_.shallow.gaussians and model.joint_.shallow.forests
    assert description["classes"] == ["dog", "hen", "newt"]
    for rows in X, with_gaps(X, 0.4), with_gaps(X[:1], 1), X[:0]:
        (found,) = run(as_described(rows, description))
        np.testing.assert_allclose(found, model.predict_proba(rows), rtol=0, atol=1e-5)

    x = as_described(X[:6], description)
    names = [column["name"] for column in description["input"]["columns"]]
    x[:4, names.index("coat")] = 3, -1, 0.5, np.inf
    x[4, names.index("weight")] = -np.inf
    assert np.isnan(run(x)[0]).tolist() == [[True] * 3] * 5 + [[False] * 3]


def test_an_image_classifier(images, export):
    X, y = images
    options = {"patch": 2, "shift": 1, "flip": True, "widths": 8, "features": 8, "members": 2}
    model = ConvACClassifier("square", steps=10, random_state=0, **options).fit(X, y)
    run, _ = export(model)
    for rows in X, with_gaps(X, 0.8), with_gaps(X[:1], 1):
        np.testing.assert_allclose(run(rows)[0], model.predict_proba(rows), rtol=0, atol=1e-4)
    other_scales = np.stack([X[0] / 255, X[0] * 256.0, X[0]])
    assert np.isnan(run(other_scales)[0]).all(1).tolist() == [True, True, False]


@pytest.mark.parametrize("data", ["table", "images"])
def test_a_density_model(data, request, export):
    X = request.getfixturevalue(data)[0]
    model = ConvACDensity(steps=5, members=2, widths=4, bins=8, random_state=0).fit(X)
    run, description = export(model)
    rows = with_gaps(X[:20], 0.3)
    expected = model.score_samples(rows)
    (found,) = run(as_described(rows, description) if data == "table" else rows)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("seed", range(48))
def test_random_networks(seed, export):
    rng = np.random.default_rng(seed)
    options = {
        "activation": str(rng.choice(["linear", "linear", "relu"])),
        "pool": str(rng.choice(["product", "product", "product", "max", "average"])),
        "skip_pool": str(rng.choice(["product", "max", "average"])),
    }
    representation = rng.choice(["gaussian", "categorical", "one-hot"])
    if seed >= 40:
        options = {"architecture": random_overlapping_architecture(rng, 4, 4, **options)}
    model = random_model(rng, representation, longest=4, widest=6, **options).double()
    with torch.no_grad():
        if model.weight_kind == "signed":
            model.weight.copy_(torch.randn(model.weight.shape).round(decimals=1))
        x = random_inputs(rng, model, 7).double()
        signs, scores = model.slog(x)[0], model(x)
    found, *found_signs = export(model)[0](x)
    np.testing.assert_allclose(found, scores, rtol=1e-5, atol=1e-4)
    for each in found_signs:
        np.testing.assert_array_equal(each, signs)


def test_extreme_weights_and_inputs(export):
    model = ConvAC(Architecture(Geometry.shallow((120,)), outputs=2))
    with torch.no_grad():
        model.weight.normal_(0, 400, generator=torch.Generator().manual_seed(0))
        x = torch.linspace(-60, 60, 240).view(2, 120)
        x[0, 0] = -99999
        np.testing.assert_allclose(export(model)[0](x)[0], model.exact(x), rtol=1e-12, atol=1e-4)


def test_a_narrow_gaussian_far_from_zero(export):
    model = ConvAC(Architecture(Geometry.sequence(2)))
    model.representation.mean.data[:], model.representation.log_scale.data[:] = 1e6, -8
    x = [[1e6, np.nan], [1e6, 1e6]]
    np.testing.assert_allclose(export(model)[0](x)[0], model.exact(x).detach(), atol=1e-6)


def test_a_module_flags_invalid_codes_and_gaps_without_a_meaning(export):
    model = ConvAC(Architecture(Geometry.sequence(2), 3), "categorical", levels=[2, 3])
    run, description = export(model)
    assert description["input"]["levels"] == [2, 3]
    assert np.isnan(run([[2, 0], [0, 2], [np.nan, 3]])[0][:, 0]).tolist() == [True, False, True]
    run, _ = export(ConvAC(Architecture(Geometry.sequence(2), activation="relu", pool="max")))
    assert np.isnan(run([[np.nan, 0], [0, 2]])[0][:, 0]).tolist() == [True, False]


def test_what_cannot_be_exported_is_refused_and_leaves_no_file(tmp_path):
    with pytest.raises(ValueError, match="not 'wavelet'"):
        convac.export_onnx(ConvAC(Architecture(Geometry.sequence(2)), "wavelet"), tmp_path / "m")
    with pytest.raises(ValueError, match="not a ConvACImputer"):
        convac.export_onnx(convac.ConvACImputer(), tmp_path / "m")
    with pytest.raises(ValueError, match="not fitted"):
        convac.export_onnx(ConvACClassifier(), tmp_path / "m")
    assert not list(tmp_path.iterdir())
