"""Saving and exporting a model that mixes families."""

import math

import numpy as np
import onnxruntime
import pytest
import torch

import convac
from convac import Architecture, ConvAC, Geometry
from convac.model.conversions import to_standard
from convac.storage.stored_module import describe_module, rebuild_module
from tests.networks import mixed_inputs, mixed_model


def on_a_grid():
    architecture = Architecture(Geometry.square((1, 2)), 4, 3, sharing="full")
    return ConvAC(architecture, ["one-hot", "gaussian"], patch=(2, 1))


@pytest.fixture(params=["groups", "grid"])
def case(request):
    if request.param == "groups":
        return mixed_model(), mixed_inputs(16)
    return on_a_grid(), torch.tensor([[[1, 0.5], [0, -2]], [[math.nan, 3], [1, math.nan]]])


def test_a_saved_or_converted_model_scores_the_same(case, tmp_path):
    model, x = case
    convac.save(model, tmp_path / "model")
    assert torch.equal(convac.load(tmp_path / "model")(x), model(x))
    assert torch.allclose(to_standard(model)(x), model(x), atol=1e-5)


def test_the_export_scores_the_same_and_marks_a_wrong_category(case, tmp_path):
    model, x = case
    convac.export_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    expected = model.exact(x).detach()
    x.view(len(x), -1)[0, 2], expected[0] = 2, math.nan
    np.testing.assert_allclose(session.run(None, {"input": x.numpy()})[0], expected, atol=1e-5)


def test_the_export_names_a_family_that_it_does_not_cover(tmp_path):
    with pytest.raises(ValueError, match="not 'laplace'"):
        convac.export_onnx(mixed_model("laplace"), tmp_path / "model.onnx")


def test_a_description_far_larger_than_its_tensors_is_refused():
    model = on_a_grid()
    claims = {"representation": ["categorical", "gaussian"], "levels": [4000, None]}
    described = describe_module(model) | claims | {"patch": [60, 60]}
    with pytest.raises(ValueError, match="the size of its representation"):
        rebuild_module(described, model.state_dict(), None)
