"""The ways that PyTorch differentiates a float32 model, against its float64 twin."""

import copy

import pytest
import torch
from torch.autograd import forward_ad
from torch.func import functional_call, grad, vmap

from convac import Architecture, ConvAC, Geometry

SMALL = Architecture(Geometry.sequence(4), features=2, widths=3, outputs=4)


def assert_same_in_float64(compute, model, x):
    found, expected = compute(model, x), compute(copy.deepcopy(model).double(), x.double())
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4, check_dtype=False)


def test_create_graph_when_the_input_depends_on_the_weights():
    def derivatives(model, x):
        twice = model((model(x) / 4).to(x.dtype)).sum()
        first = torch.autograd.grad(twice, model.parameters(), create_graph=True)
        return first, torch.autograd.grad(first[0].square().sum(), model.parameters())

    assert_same_in_float64(derivatives, ConvAC(SMALL), torch.randn(3, 4))


@pytest.mark.parametrize("enabled", [False, True])
@pytest.mark.parametrize(
    ("representation", "name"),
    [("gaussian", "x"), ("gaussian", "weight"), ("categorical", "representation.logits")],
)
def test_forward_mode_keeps_its_tangent(representation, name, enabled):
    model, x = ConvAC(SMALL, representation), torch.randint(2, (3, 4)).float()
    point = x if name == "x" else model.get_parameter(name).detach()
    direction = torch.randn_like(point)

    def scores(value):
        return model(value) if name == "x" else functional_call(model, {name: value}, x)

    expected = torch.autograd.functional.jacobian(scores, point).flatten(2) @ direction.flatten()
    with torch.no_grad():
        model(x)  # fills the caches of inference
    with torch.set_grad_enabled(enabled), forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(scores(forward_ad.make_dual(point, direction))).tangent
    torch.testing.assert_close(tangent.float(), expected, rtol=1e-4, atol=1e-5)
