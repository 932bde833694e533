"""Convolutions wider than 1 x 1, against torch's own, and all that must refuse them."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import convac
from convac import Architecture, ConvAC, Geometry

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def by_torch(model, x):
    """Run a fully shared square network of growth 0 or 1, as (batch, channels, *grid) layers."""
    network, axes = model.architecture, x.ndim - 1
    convolve = getattr(functional, f"conv{axes}d")

    def pool(values, kind):
        for axis in range(2, 2 + axes):
            pairs = values.unflatten(axis, (-1, min(2, values.shape[axis])))
            reduce = {"product": torch.prod, "max": torch.amax, "average": torch.mean}[kind]
            values = reduce(pairs, axis + 1)
        return values

    values = newest = functional.one_hot(x.long(), network.features).movedim(-1, 1).double()
    for block in model.plan.blocks:
        taps = block.columns // values.shape[1]
        sides = [min(network.kernel, 2 * side - 1) if taps > 1 else 1 for side in values.shape[2:]]
        weights = block.of(model.weight).view(block.rows, *sides, -1).movedim(-1, 1).double()
        bias = None if model.bias is None else model.bias[block.bias_offset :][: block.rows]
        result = convolve(values, weights, bias if bias is None else bias.double(), padding="same")
        if block is model.plan.blocks[-1]:
            return result.flatten(1)
        skipped = [pool(newest, network.skip_pool)] * network.growth
        newest = pool(result.relu() if network.has_bias else result, network.pool)
        values = torch.cat([newest, *skipped], 1)
    raise AssertionError("no output layer")


@pytest.mark.parametrize("pool", ["product", "max", "average"])
@pytest.mark.parametrize(
    ("shape", "kernel", "growth"),
    [((8,), 3, 0), ((8,), 5, 1), ((4, 8), 3, 1), ((4, 4), 2, 0), ((2, 4, 2), 3, 0)],
)
def test_a_network_computes_what_torchs_convolutions_do(shape, kernel, growth, pool):
    torch.manual_seed(0)
    options = {"pool": pool, "skip_pool": pool, "activation": "relu"} if pool != "product" else {}
    geometry = Geometry.square(shape)
    network = Architecture(geometry, 3, 4, 2, "full", growth, kernel=kernel, **options)
    model = ConvAC(network, "one-hot", "signed", levels=3)
    with torch.no_grad():
        model.weight.uniform_(*((0.05, 0.4) if pool == "product" else (-0.3, 0.4)))
        if model.bias is not None:
            model.bias.normal_(0, 0.2)
        x = torch.randint(3, (20, *shape)).float()
        expected = by_torch(model, x)
        expected = expected.log() if pool == "product" else expected
        torch.testing.assert_close(model(x).double(), expected, rtol=1e-4, atol=1e-4)
    assert model.engine.fused_samples == len(x)


@pytest.fixture
def model():
    return ConvAC(Architecture(Geometry.square((4, 4)), 2, 3, kernel=3), "categorical", levels=3)


@pytest.mark.parametrize(
    "ask",
    [
        lambda model, x: model(x.where(x > 0, torch.nan)),
        lambda model, x: convac.sample(model, 3),
        lambda model, x: convac.most_probable(model, x),
        lambda model, x: convac.train_em(model, x),
        lambda model, x: convac.truncate(model, widths=2),
        lambda model, x: convac.mutual_information(model, "left-right"),
        lambda model, x: convac.to_einsum(model),
    ],
)
def test_what_needs_a_decomposable_network_is_refused(model, ask):
    with pytest.raises(ValueError, match="kernel"):
        ask(model, torch.arange(32).view(2, 16).float() % 3)


def test_a_saved_network_keeps_its_kernel(model, tmp_path):
    convac.save(model, tmp_path / "model.safetensors")
    loaded, x = convac.load(tmp_path / "model.safetensors"), torch.randint(3, (5, 16))
    assert loaded.architecture.kernel == 3
    assert torch.equal(loaded(x), model(x))


@pytest.mark.parametrize("options", [{}, {"activation": "relu", "pool": "max"}])
def test_a_kernel_learns_what_lies_across_windows(options):
    """The class is whether two lit pixels touch. With full sharing, only a kernel can tell."""
    rng = np.random.default_rng(0)
    images, touches = np.zeros((600, 8, 8), np.float32), np.arange(600) % 2
    rows, columns = rng.integers(8, size=600), rng.choice([1, 5], 600)
    images[np.arange(600), rows, columns] = 1
    images[np.arange(600), rows, columns + 2 - touches] = 1
    scores = []
    for kernel in 1, 3:
        torch.manual_seed(0)
        network = Architecture(Geometry.square((8, 8)), 2, 8, 2, "full", kernel=kernel, **options)
        model = ConvAC(network, "one-hot", "signed")
        recipe = convac.Recipe(200, rate=0.005)
        convac.train(model, images[:400], touches[:400], recipe, show_progress=False)
        scores.append((model.logits(images[400:]).argmax(1).numpy() == touches[400:]).mean())
    assert scores[0] < 0.65 and scores[1] > 0.95
