import warnings

import numpy as np
import pytest
import torch

from convac import Architecture, ConvAC, Geometry, analyze


def test_depth_efficiency():
    deep = analyze(Architecture(Geometry.square((8, 8)), 2, 4))
    assert deep.shallow_width == 2**32 and "shallow network needs at least 4,294,967,296" in str(
        deep
    )
    for width in (3, 30, 300):
        assert analyze(Architecture(Geometry.shallow((8, 8)), 2, width)).shallow_width == width


def test_default_partitions_are_distinct_and_two_sided():
    names = list(analyze(Architecture(Geometry.sequence(8))).ranks)
    assert names == ["interleaved", "left-right", "centre", "random"]
    assert analyze(Architecture(Geometry.square((1, 1)))).ranks == {}


def test_a_network_outside_the_theory_has_costs_but_no_ranks():
    found = analyze(Architecture(Geometry.square((4, 4)), activation="relu"))
    assert found.parameters == 16 * 32 + 4 * 256 + 16 and not found.ranks
    assert "activation='relu'" in str(found)


@pytest.mark.parametrize("name", ["square", "mirror", "dilated", "shallow", "square+mirror"])
@pytest.mark.parametrize("shape", [(4, 4), (5, 4), (6, 6), (2, 2)])
@pytest.mark.parametrize("sharing", ["full", "window"])
def test_the_invariances_listed_are_those_of_the_model(name, shape, sharing):
    architecture = Architecture(Geometry.named(name, shape), 2, 3, sharing=sharing)
    model, random = (
        ConvAC(architecture, torch.nn.Identity(), "signed", channels=2),
        np.random.default_rng(0),
    )
    model.double().set_weights(random.normal(size=len(model.weight)))
    x = random.normal(size=(3, *shape, 2))
    moved = {"top to bottom": x[:, ::-1], "left to right": x[:, :, ::-1]}
    if shape[0] == shape[1]:
        moved["transposed"] = x.swapaxes(1, 2)
    said = " ".join(analyze(architecture, []).invariances)
    for move, other in moved.items():
        assert torch.allclose(model.exact(x), model.exact(other)) == (move in said)


def test_unshared_features_break_the_invariance():
    architecture = Architecture(Geometry.mirror((4, 4)), sharing="full")
    assert analyze(ConvAC(architecture), []).invariances
    assert not analyze(ConvAC(architecture, share_representation=False), []).invariances


def with_gram(gram, **options):
    module = torch.nn.Linear(1, 4)
    if gram is not None:
        module.gram = lambda: gram
    return ConvAC(Architecture(Geometry.sequence(4), features=4, **options), module)


PAIRS = np.kron(np.eye(2), np.ones((2, 2)))


@pytest.mark.parametrize(
    ("gram", "options", "bounds"),
    [
        (np.eye(4), {}, (16, 16)),
        (np.diag([1, 1e-20, 1e20, 1]), {}, (16, 16)),
        (np.ones((4, 4)), {}, (1, 1)),
        (np.ones((4, 4)), {"growth": 1}, (1, 1)),
        (PAIRS, {}, (4, 4)),
        (PAIRS, {"growth": 1}, (1, 4)),
        (np.ones((4, 4)) + 1e-10 * np.eye(4), {}, (1, 16)),
        (None, {}, (1, 16)),
    ],
)
def test_a_module_counts_only_the_features_that_its_gram_shows(gram, options, bounds):
    with warnings.catch_warnings(record=True, action="always") as said:
        rank = analyze(with_gram(gram, **options), [0, 2]).ranks["partition 1"]
    assert (rank.lower, rank.upper) == bounds
    assert any("linearly independent" in str(each.message) for each in said) != rank.exact
