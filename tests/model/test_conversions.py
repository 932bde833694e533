import itertools
import math

import numpy as np
import pytest
import torch

from convac import Architecture, ConvAC, Geometry
from convac.model.conversions import collapse_blocks, to_standard, top_degree

BLEND = Geometry.blend(Geometry.square(8), Geometry.mirror(8))
GEOMETRIES = [Geometry.sequence(8), Geometry.square((3, 5)), BLEND]
CONNECTIONS = [
    {"growth": 1},
    {"growth": 5, "widths": (3, 1, 2)},
    {"skips": [(-1, 2), (0, 3)]},
    {"growth": 2, "skip_merge": "add"},
    {"block_size": 2},
    {"block_size": 2, "growth": 3, "widths": (3, 1, 2)},
    {"block_size": 3, "skips": [(-1, 4), (0, 2), (1, 9), (3, 7)]},
    {"block_size": 2, "growth": 3, "skip_merge": "add"},
]


def make(geometry, weights="signed", **options):
    architecture = Architecture(geometry, **{"widths": 2, "outputs": 2} | options)
    generator = torch.Generator().manual_seed(0)
    model = ConvAC(architecture, weights=weights, generator=generator).double()
    model.weight.data.normal_(generator=generator)
    x = torch.randn(4, geometry.patch_count, dtype=torch.float64, generator=generator)
    return model, x


def values(model, x):
    sign, logs = model.slog(x)
    return (sign * logs.exp()).detach()


@pytest.mark.parametrize("convert", [to_standard, collapse_blocks])
@pytest.mark.parametrize("geometry", GEOMETRIES, ids=repr)
@pytest.mark.parametrize("options", CONNECTIONS, ids=str)
def test_scores_are_equal(convert, geometry, options):
    for weights, sharing in [("signed", "none"), ("normalized", "full"), ("positive", "window")]:
        model, x = make(geometry, weights, sharing=sharing, **options)
        x[0, 1] = math.nan
        converted = convert(model)
        np.testing.assert_allclose(values(converted, x), values(model, x), 1e-8)
        assert converted.architecture.block_size == 1
        assert converted.is_density == model.is_density
        assert convert is collapse_blocks or not converted.architecture.connections


def test_standard_widths_are_the_virtual_ones():
    model, _ = make(Geometry.sequence(8), widths=(3, 1, 2), growth=2)
    assert to_standard(model).architecture.widths == (3 + 2, 1 + 3 + 2, 2 + 1 + 3)


def test_skips_between_blocks_remain():
    model, x = make(Geometry.sequence(8), block_size=2, skips=[(1, 5)], skip_pool="max")
    collapsed = collapse_blocks(model)
    assert (collapsed.architecture.skips, collapsed.architecture.widths) == (((0, 2),), (2, 2, 2))
    np.testing.assert_allclose(values(collapsed, x), values(model, x), 1e-8)


def test_blocks_of_a_tree_that_is_not_layered():
    model, x = make(Geometry.chain(5), widths=(3, 1, 2, 4), block_size=2)
    np.testing.assert_allclose(values(collapse_blocks(model), x), values(model, x), 1e-8)


def test_the_result_is_a_model_of_its_own_that_trains():
    model = ConvAC(Architecture.from_decay(3, 4, growth=1), generator=torch.Generator())
    x = torch.linspace(-1, 1, 32).reshape(4, 8)
    before, standard = model(x).detach(), to_standard(model)
    np.testing.assert_allclose(standard(x).detach(), before, 1e-5)
    optimizer = torch.optim.Adam(standard.parameters(), 0.01)
    standard(x).sum().neg().backward()
    optimizer.step()
    assert (standard(x).sum() > before.sum()).item()
    assert torch.equal(model(x), before)


@pytest.mark.parametrize(
    ("geometry", "options"),
    list(itertools.product([Geometry.sequence(8), Geometry.sequence(5), BLEND], CONNECTIONS)),
    ids=str,
)
def test_top_degree_is_the_limit_of_large_features(geometry, options):
    architecture = Architecture(
        geometry, **{"widths": 2} | options, sharing="full", skip_pool="average"
    )
    generator = torch.Generator().manual_seed(0)
    model = ConvAC(architecture, torch.nn.Identity(), channels=2).double()
    model.weight.data.uniform_(0.5, 1, generator=generator)
    x = torch.rand(3, geometry.patch_count, 2, dtype=torch.float64, generator=generator)
    limit = values(model, 1e12 * x) / 1e12**geometry.patch_count
    np.testing.assert_allclose(values(top_degree(model), x), limit, 1e-8)


@pytest.mark.parametrize(
    ("convert", "options", "message"),
    [
        (to_standard, {"growth": 1, "skip_pool": "average"}, "needs skip_pool='product'"),
        (collapse_blocks, {"block_size": 2, "activation": "relu"}, "only linear"),
        (top_degree, {"growth": 1, "skip_pool": "max"}, "skip_pool=.max."),
    ],
)
def test_networks_without_such_a_form_are_refused(convert, options, message):
    with pytest.raises(ValueError, match=message):
        convert(make(Geometry.sequence(4), **options)[0])


def test_a_rectifier_network_without_blocks_keeps_its_biases():
    model = ConvAC(Architecture(Geometry.sequence(4), activation="relu", pool="max"))
    model.bias.data.normal_()
    x = torch.randn(5, 4)
    torch.testing.assert_close(collapse_blocks(model).exact(x), model.exact(x))
