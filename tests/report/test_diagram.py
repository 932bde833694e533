"""A tensor-network diagram shows the tensors that `to_einsum` exports, and the limiting cut."""

import math

import numpy as np
import pytest

import convac
from convac import Architecture, ConvAC, Geometry, plot
from convac.report.style import Sheet

RAGGED = Geometry.from_tree([[0, 3], [1, [2, 4]]])
SMALL = [
    Architecture(Geometry.sequence(8), 2, (3, 4, 5)),
    Architecture(Geometry.shallow(4), 2, 3),
    Architecture(Geometry.chain(5), 2, (3, 4, 5, 6)),
    Architecture(RAGGED, 2, (3, 4, 5)),
    Architecture(Geometry.sequence(8), 2, (3, 4, 6), growth=1, block_size=2),
    Architecture(Geometry.chain(5), 2, (7, 3, 4, 5), cores="full"),
    Architecture(Geometry.binary(8), 5, (2, 3, 4), cores="full"),
    Architecture(RAGGED, 2, (2, 3, 4), cores="full"),
]


def drawn(*arguments, **options):
    """Return the axes, and the places of each kind of mark."""
    ax = plot.tensor_network(*arguments, ax=Sheet().add_subplot(), **options)
    return ax, {line.get_label(): list(map(tuple, line.get_xydata())) for line in ax.lines}


def tips(ax):
    return [each.get_text() for each in ax.get_xticklabels()]


@pytest.mark.parametrize("network", SMALL, ids=repr)
def test_the_tensors_and_their_sizes_are_those_of_the_export(network):
    _, *operands = convac.to_einsum(ConvAC(network, "one-hot"))
    ax, marks = drawn(network)
    assert len(marks.get("Matrix", [])) + len(marks.get("Core", [])) == len(operands)
    sizes = {size for operand in operands for size in operand.shape}
    assert {int(text.get_text()) for text in ax.texts} == sizes | {network.outputs}
    assert sorted(map(int, tips(ax))) == list(range(network.geometry.patch_count))


@pytest.mark.parametrize("network", SMALL, ids=repr)
def test_removing_the_rings_parts_the_sides(network):
    ax, marks = drawn(network, [0, 2])
    assert sorted(tips(ax)[int(x)] for x, _ in marks["Side I"]) == ["0", "2"]
    lines = [list(map(tuple, line)) for line in ax.collections[0].get_segments()]
    steps = [{*line[at : at + 2]} for line in lines for at in (0, 1)]
    reached, rings = set(marks["Side I"]), set(marks["Cut"])
    for _ in steps:
        reached |= {end for step in steps if step & (reached - rings) for end in step}
    assert not (reached - rings) & set(marks["Side J"])
    assert len(rings) <= 2


def test_a_chain_lies_level():
    _, marks = drawn(Architecture(Geometry.chain(6), cores="full"))
    assert marks["Core"] and {y for _, y in marks["Core"]} == {1}


@pytest.mark.parametrize(
    "geometry",
    [Geometry.square((32, 32)), Geometry.binary((28, 28)), Geometry.chain(3000)],
    ids=repr,
)
def test_a_large_network_is_drawn_from_the_top_and_accounts_for_every_patch(geometry):
    ax, marks = drawn(geometry)
    branches = [int(tip.strip("()").replace(",", "")) for tip in tips(ax) if "(" in tip]
    assert len(tips(ax)) == 16 and len(branches) == len(marks["Branch (its patches)"])
    assert sum(branches) + 16 - len(branches) == math.prod(geometry.shape)


def test_an_estimator_names_its_columns(table):
    ax, _ = drawn(table.classifier)
    assert len(tips(ax)) == len(table.X.columns) and "plain" in tips(ax)


@pytest.mark.parametrize(
    ("network", "options", "message"),
    [
        (Geometry.named("square+mirror", (4, 4)), {}, "is a blend"),
        (SMALL[0].replace(kernel=3), {}, "kernel"),
        (SMALL[0].replace(activation="relu", pool="max"), {}, "linear activation"),
        (SMALL[0].replace(growth=1, skip_pool="average"), {}, "product pooling"),
        (Geometry.shallow(17), {}, "pools 17 regions"),
        (Geometry.square((8, 8)), {"part": np.arange(4)}, "use plot.partition"),
        (RAGGED, {"names": ["one"]}, "5 leaves, not 1 names"),
    ],
)
def test_what_is_not_one_small_tensor_network_is_refused(network, options, message):
    with pytest.raises(ValueError, match=message):
        drawn(network, **options)


def test_the_cut_figure_names_the_width_whose_raising_raises_the_rank():
    network = Architecture(Geometry.square((8, 8)), widths=(4, 3, 5))
    legend = plot.partition(network, "left-right", ax=Sheet().add_subplot()).get_legend()
    assert "1 region of level 3: widths[2] = 5" in [each.get_text() for each in legend.get_texts()]
    assert convac.separation_rank(network.replace(widths=(4, 3, 6)), "left-right").lower == 6
