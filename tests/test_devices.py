"""Models on a device other than the CPU: a GPU if there is one, and otherwise a stand-in."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch

import convac
from convac import Architecture, ConvAC, Geometry
from convac.model.features.by_name import REPRESENTATIONS
from tests.second_device import second_device

RNG = np.random.default_rng(0)
Y = np.arange(60) % 2
TABLE = pd.DataFrame(
    {
        "size": Y + RNG.normal(size=60),
        "coat": RNG.choice(["fur", "scales"], 60),
        "legs": np.where(Y, np.nan, RNG.integers(3, size=60)),
    }
)
IMAGES = np.where(RNG.random((60, 3, 4)) < 0.1, np.nan, RNG.random((60, 3, 4)))
SAMPLES = pytest.mark.parametrize("X", [TABLE, IMAGES], ids=["table", "images"])
SMALL = {"steps": 2, "members": 2, "widths": 3, "features": 3, "random_state": 0}


@pytest.fixture
def device():
    if torch.cuda.is_available():
        yield "cuda"
    else:
        with second_device() as name:
            yield name


def test_the_device_refuses_a_stray_tensor(device):
    with pytest.raises((AssertionError, RuntimeError), match="device"):
        torch.ones(2, device=device) + torch.ones(2)
    model = ConvAC(Architecture(Geometry.sequence(2))).to(device)
    with pytest.raises(ValueError, match="the inputs are on cpu and the model is on"):
        model(torch.zeros(1, 2))


@pytest.mark.parametrize("representation", REPRESENTATIONS)
def test_a_module_scores_and_is_analysed_alike(representation, device):
    levels = {"levels": [2, 3, 2]} if representation == "categorical" else {}
    architecture = Architecture(Geometry.sequence(3), 2, 3, 2)
    here = ConvAC(architecture, representation, **levels)
    there, x = copy.deepcopy(here).to(device), [[0.0, 1, 1], [1, 0, 1]]
    for model in here, there:
        model(x).sum().backward()
    torch.testing.assert_close(there(x).cpu(), here(x), rtol=0, atol=1e-5)
    torch.testing.assert_close(there.weight.grad.cpu(), here.weight.grad, rtol=0, atol=1e-4)
    np.testing.assert_allclose(*map(convac.coefficient_tensor, (there, here)), atol=1e-6)
    if representation != "learned":
        np.testing.assert_allclose(*(m.snapshot().gram() for m in (there, here)), atol=1e-6)


@pytest.mark.parametrize("representation", ["gaussian", "laplace", "one-hot"])
def test_queries(representation, device):
    here = ConvAC(Architecture(Geometry.named("square+mirror", (4,)), 2, 3, 2), representation)
    there, x = copy.deepcopy(here).to(device), [[0, np.nan, 1, np.nan]]
    for query in (
        lambda model: convac.log_probability(model, x, given=[True, False, False, False]),
        lambda model: convac.posterior(model, x, prior=[1, 2]).mean,
        lambda model: convac.most_probable(model, x),
    ):
        torch.testing.assert_close(query(there).cpu(), query(here), rtol=0, atol=1e-4)
    assert convac.sample(there, 3).isfinite().all()


@SAMPLES
def test_a_classifier_trains_there_and_loads_anywhere(X, device, tmp_path):
    options = SMALL | {"geometry": "square", "shift": int(X is IMAGES)}
    model = convac.ConvACClassifier(device=device, **options).fit(X, Y)
    assert {each.device.type for each in model.network_.state_dict().values()} == {device}
    expected = model.predict_proba(X)
    convac.save(model, tmp_path / "model")
    convac.export_onnx(model, tmp_path / "model.onnx")
    loaded = convac.load(tmp_path / "model")
    assert loaded.device == loaded.model_.weight.device.type == "cpu"
    np.testing.assert_allclose(loaded.predict_proba(X), expected, atol=1e-4)
    np.testing.assert_allclose(loaded.to(device).predict_proba(X), expected, atol=1e-4)


@SAMPLES
def test_a_density_trains_there_and_loads_anywhere(X, device, tmp_path):
    model = convac.ConvACDensity(device=device, bins=4, **SMALL).fit(X)
    assert model.model_.weight.device.type == device
    convac.save(model, tmp_path / "model")
    here = convac.ConvACDensity(bins=4, **SMALL).fit(X)
    for other in here, convac.load(tmp_path / "model"):
        np.testing.assert_allclose(other.score_samples(X), model.score_samples(X), atol=1e-3)
    for method in "mean", "most-probable", "sample":
        assert not np.any(pd.isna(model.impute(X[:4], method)))
    assert len(model.sample(2)) == 2
