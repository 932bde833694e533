"""Seeded random networks and inputs, for tests that sweep the whole space of options."""

import numpy as np
import torch
from torch import nn

from convac import Architecture, ConvAC, Geometry


def random_tree(rng, patches):
    if len(patches) == 1:
        return patches[0]
    count = rng.integers(1, min(len(patches), 6))
    cuts = np.sort(rng.choice(np.arange(1, len(patches)), count, replace=False))
    return [random_tree(rng, part.tolist()) for part in np.split(np.array(patches), cuts)]


def random_geometry(rng, longest=7):
    shape = tuple(rng.integers(1, longest + 1, rng.integers(1, 3)).tolist())
    name = rng.choice(
        [
            "square",
            "mirror",
            "shallow",
            "chain",
            "random",
            "tree",
            "square+mirror",
            "dilated+random",
        ]
    )
    if name == "tree":
        return Geometry.from_tree(
            [random_tree(rng, rng.permutation(np.prod(shape)).tolist())], shape
        )
    return Geometry.named(str(name), shape)


def random_architecture(rng, longest=7, widest=20, geometry=None, **fixed):
    geometry = geometry or random_geometry(rng, longest)
    options = {
        "features": int(rng.integers(2, widest + 1)),
        "widths": rng.integers(1, widest + 1, geometry.depth).tolist(),
        "outputs": int(rng.integers(1, 4)),
        "block_size": int(rng.choice([1, 1, 1, 2])),
    }
    if geometry.is_layered:
        output = geometry.depth * options["block_size"]
        options["sharing"] = str(rng.choice(["none", "none", "full", "window"]))
        options["growth"] = int(rng.choice([0, 0, 1, 2]))
        if rng.random() < 0.3:
            source = int(rng.integers(-1, output - 1))
            options["skips"] = [(source, int(rng.integers(source + 2, output + 1)))]
        if rng.random() < 0.3:
            options |= {"skip_merge": "add", "widths": fixed.get("features", options["features"])}
    return Architecture(geometry, **options | fixed)


def random_overlapping_architecture(rng, longest=6, widest=20, **fixed):
    """Return a network with a kernel wider than 1, on a grid of one to three dimensions."""
    axes = int(rng.integers(1, 4))
    shape = tuple(
        rng.integers(1, (3 * longest, longest, longest // 2)[axes - 1] + 1, axes).tolist()
    )
    name = rng.choice(["square", "square", "mirror", "dilated", "binary", "shallow"])
    kernel = int(rng.choice([2, 3, 3, 3, 4, 5][: 4 if axes == 3 else None]))
    geometry = Geometry.named(str(name), shape)
    return random_architecture(rng, widest=widest, geometry=geometry, kernel=kernel, **fixed)


def random_full_architecture(rng, longest=4, widest=4, shape=None):
    """Return a network of full cores, on a tree whose windows hold at most six regions."""
    shape = shape or tuple(rng.integers(1, longest + 1, rng.integers(1, 3)).tolist())
    name = rng.choice(["binary", "chain", "square", "tree"])
    tree = [random_tree(rng, rng.permutation(np.prod(shape)).tolist())]
    geometry = Geometry.from_tree(tree, shape) if name == "tree" else Geometry.named(name, shape)
    widths, sharing = rng.integers(1, widest + 1, geometry.depth).tolist(), "none"
    if geometry.is_layered or geometry.is_chain:
        sharing = str(rng.choice(["none", "none", "full", "window"]))
    if sharing != "none" and not geometry.is_layered:
        widths = widths[0]
    features, outputs = int(rng.integers(2, widest + 1)), int(rng.integers(1, 4))
    return Architecture(geometry, features, widths, outputs, sharing, cores="full")


def random_model(rng, representation=None, weights=None, architecture=None, **fixed):
    """Return a model with weights far from their starting values."""
    torch.manual_seed(int(rng.integers(2**31)))
    representation = representation or rng.choice(["gaussian", "categorical", "one-hot", "module"])
    architecture = architecture or random_architecture(rng, **fixed)
    options = {"channels": int(rng.choice([1, 1, 2])), "share_representation": rng.random() < 0.3}
    if representation == "module":
        representation = nn.Sequential(
            nn.Linear(options["channels"], architecture.features), nn.Softplus()
        )
    elif representation != "gaussian":
        most = 5
        if representation == "one-hot":
            most = int(architecture.features ** (1 / options["channels"]))
        levels = rng.integers(1, most + 1, architecture.geometry.patch_count).tolist()
        options["levels"] = levels if rng.random() < 0.5 else most
    weights = weights or str(rng.choice(["normalized", "positive", "signed"]))
    model = ConvAC(architecture, representation, weights, **options)
    with torch.no_grad():
        if weights != "signed":
            model.weight.normal_()
        elif architecture.pool == "product":  # cancellation has a test of its own
            model.weight.uniform_(0.2, 1)
        for name, parameter in model.named_parameters():
            if name in ("bias", "representation.log_scale"):
                parameter.normal_(0, 0.3)
    return model


def random_inputs(rng, model, batch, missing=0.2):
    shape = (batch, model.patches.count, model.patches.size)
    if model.representation.is_discrete:
        x = rng.integers(0, model.representation.layout.levels_by_leaf()[:, None], shape)
    else:
        x = rng.normal(size=shape)
    if model.representation_name != "custom" and model.architecture.is_multilinear:
        x = np.where(rng.random(shape) < missing, np.nan, x)
    return torch.tensor(x, dtype=torch.float32).flatten(1)


def mixed_model(real="gaussian", seed=0):
    """Return a density of six values: 1, 2 and 4 have 4, 2 and 2 levels, and the rest are real."""
    generator = torch.Generator().manual_seed(seed)
    model = ConvAC(
        Architecture(Geometry.sequence(5), features=3, widths=3),
        [real, "categorical", "gaussian", "one-hot", "categorical"],
        patch=[[5, 0], [1], [3], [4], [2]],
        levels=[None, 4, None, 2, 2],
        generator=generator,
    )
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.normal_(0, 0.3 if name.endswith("log_scale") else 1.2, generator=generator)
    return model


def mixed_inputs(batch, missing=0.25):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(batch, 6))
    x[:, [1, 2, 4]] = rng.integers(0, [4, 2, 2], (batch, 3))
    return torch.tensor(np.where(rng.random(x.shape) < missing, np.nan, x), dtype=torch.float32)
