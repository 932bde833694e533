"""Grid tensors against the generalised decomposition, multiplied out by hand."""

import numpy as np
import pytest
import torch

from convac import Architecture, ConvAC, Geometry, coefficient_tensor, grid_tensor
from convac.model import grid_tensor as module


def generalised_decomposition(model, product):
    """Return the outputs' tensors for windows of two, where `product` is what pooling does."""
    weights, biases = model.weights().detach().numpy(), model.bias.detach().double().numpy()

    def convolve(block, matrix, tensors):
        bias = biases[block.bias_offset + matrix * block.rows :][: block.rows]
        return (np.tensordot(block.of(weights)[matrix], tensors, 1).T + bias).T

    regions = [np.eye(model.plan.features)] * model.plan.leaves
    for block in model.plan.blocks[:-1]:
        rectified = [convolve(block, at, each).clip(min=0) for at, each in enumerate(regions)]
        regions = [
            np.array([product(a, b) for a, b in zip(left, right, strict=True)])
            for left, right in zip(rectified[::2], rectified[1::2], strict=True)
        ]
    return convolve(model.plan.output.block, 0, regions[0])


@pytest.mark.parametrize(
    ("pool", "product"),
    [("max", np.maximum.outer), ("average", lambda a, b: np.add.outer(a, b) / 2)],
)
def test_a_rectifier_networks_grid_tensor(pool, product, monkeypatch):
    monkeypatch.setattr(module, "_VALUES_AT_ONCE", 40_000)
    torch.manual_seed(0)
    network = Architecture(Geometry.sequence(8), 3, 5, 2, activation="relu", pool=pool)
    model = ConvAC(network, "one-hot")
    model.bias.data.normal_(0.1, 0.1)
    expected = generalised_decomposition(model, product)[1]
    assert expected.std() > 1e-3
    np.testing.assert_allclose(grid_tensor(model, output=1), expected, atol=1e-12)


def test_one_hot_inputs_pick_out_a_convacs_coefficients():
    network = Architecture(Geometry.named("square+mirror", (2, 4)), widths=3, growth=1)
    model = ConvAC(network, "one-hot", "signed")
    model.weight.data.normal_(generator=torch.Generator().manual_seed(0))
    np.testing.assert_allclose(grid_tensor(model), coefficient_tensor(model), 1e-8, 1e-9)


def test_templates_fill_whole_patches():
    network = Architecture(Geometry.square((1, 2)), growth=1, activation="relu", pool="average")
    model = ConvAC(network, patch=2, generator=torch.Generator().manual_seed(0))
    templates = np.random.default_rng(0).normal(size=(3, 2, 2))
    image = np.hstack([templates[2], templates[0]])
    assert grid_tensor(model, templates)[2, 0] == pytest.approx(model(image[None]).item(), 1e-5)


def test_mistakes():
    model = ConvAC(Architecture(Geometry.square((2, 2))))
    with pytest.raises(ValueError, match="give templates"):
        grid_tensor(model)
    with pytest.raises(ValueError, match=r"shape \(T, 1\), not \(2, 2\)"):
        grid_tensor(model, [[0, 1], [2, 3]])
    with pytest.raises(ValueError, match="output 1 is out of range"):
        grid_tensor(model, [0, 1], output=1)
    with pytest.raises(ValueError, match=r"2\^1024 entries"):
        grid_tensor(ConvAC(Architecture(Geometry.square((32, 32))), "one-hot"))
    huge = ConvAC(model.architecture, "one-hot", "positive")
    huge.weight.data.fill_(300)
    with pytest.raises(ValueError, match="too large for float64"):
        grid_tensor(huge)
