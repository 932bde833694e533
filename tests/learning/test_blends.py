"""Model selection inside a blend."""

import numpy as np
import pytest
import torch

from convac import Architecture, ConvAC, Geometry, make_blobs, train_blend
from convac.experiments.pooling_runs import accuracy, quick_network, quick_recipe
from convac.learning import blends
from convac.learning.blends import start_blend
from convac.learning.recipe import Recipe
from convac.structure.hybrids import hybrids
from tests import networks


@pytest.mark.parametrize("seed", range(30))
def test_a_blend_with_other_splits_closed_is_the_tree(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    name = ["square+mirror", "mirror+dilated+square", "square+shallow", "mirror+chain"][seed % 4]
    shape = tuple(rng.integers(3, 8, 2).tolist())
    monkeypatch.setattr(networks, "random_geometry", lambda *_: Geometry.named(name, shape))
    model = networks.random_model(rng, "gaussian", "normalized", widest=4).double()
    x, geometry = networks.random_inputs(rng, model, 3).double(), model.architecture.geometry
    found = hybrids(geometry)
    hybrid = found[rng.integers(len(found))]
    tree = blends._tree_model(model, hybrid)
    assert not torch.allclose(model(x), tree(x))
    for block, rivals in blends._rivals(geometry, model.plan, hybrid):
        block.of(model.weight.data).masked_fill_(torch.from_numpy(rivals), -1e4)
    torch.testing.assert_close(model(x), tree(x))


def test_model_selection_finds_mirror_pooling_for_symmetry():
    """From this start, plain training stays near 92%, on the branch that is the best density."""
    blobs, model = make_blobs(10_000), quick_network("square+mirror")
    winner = start_blend(model, *blobs[:7000].task("symmetry"), quick_recipe(1200))
    assert winner.name.split(", ")[0] == "mirror"
    assert accuracy(model, *blobs[7000:].task("symmetry")) > 0.94
    assert model.engine.exact_samples == 0
    assert model.weight.isfinite().all()
    assert model(np.full((1, 32, 32), np.nan)).abs().max() < 1e-3


def copies(count, partner):
    """Return sequences in which class 1 has equal bits at each pair of partners."""
    rng = np.random.default_rng(0)
    x, y = rng.integers(2, size=(count, 16)), rng.integers(2, size=count)
    x[y == 1] = x[y == 1][:, np.minimum(np.arange(16), np.arange(16) ^ partner)]
    return x, y


@pytest.mark.parametrize(("partner", "first"), [(1, "square"), (15, "mirror")])
def test_one_recipe_serves_both_tasks(partner, first, caplog):
    x, y = copies(2000, partner)
    network = Architecture(Geometry.named("square+mirror", 16), 2, 6, 2, "full")
    model = ConvAC(network, "categorical", levels=2, generator=torch.Generator().manual_seed(0))
    with caplog.at_level("INFO", "convac"):
        history = train_blend(model, x[:1500], y[:1500], Recipe(400, rate=0.2))
    assert f"best tree: {first}" in caplog.text
    assert history.step[-1] == 40
    assert accuracy(model, x[1500:], y[1500:]) > 0.97


def test_mistakes():
    x, y = copies(20, 1)
    blend = Architecture(Geometry.named("square+mirror", 16), outputs=2)
    with pytest.raises(ValueError, match="not a blend"):
        train_blend(ConvAC(blend.replace(geometry=Geometry.square(16))), x, y)
    with pytest.raises(ValueError, match=r"with train\(\)"):
        train_blend(ConvAC(blend.replace(activation="relu", pool="max")), x, y)
    with pytest.raises(ValueError, match=r"\(20, 16\) and \(19,\)"):
        train_blend(ConvAC(blend), x, y[1:])
