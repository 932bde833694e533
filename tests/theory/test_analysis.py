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


def test_a_rectifier_network_has_costs_but_no_ranks():
    found = analyze(Architecture(Geometry.square((4, 4)), activation="relu", pool="max"))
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


@pytest.mark.parametrize("gram", [None, np.ones((3, 3)), np.eye(3)])
def test_a_module_whose_features_may_be_dependent_qualifies_the_ranks(gram):
    module = torch.nn.Linear(1, 3)
    if gram is not None:
        module.gram = lambda: gram
    model = ConvAC(Architecture(Geometry.sequence(4), features=3), module)
    with warnings.catch_warnings(record=True, action="always") as said:
        assert analyze(model, [0, 2]).ranks["partition 1"].upper == 9
    is_shown = gram is not None and np.linalg.matrix_rank(gram) == 3
    assert any("linearly independent" in str(each.message) for each in said) != is_shown
