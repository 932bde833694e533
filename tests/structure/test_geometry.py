"""Geometries against their definitions."""

import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convac import Geometry
from convac.structure.geometry import GEOMETRY_NAMES

shapes = st.lists(st.integers(1, 7), min_size=1, max_size=3).map(tuple)
names = st.lists(st.sampled_from(GEOMETRY_NAMES), min_size=1, max_size=2).map("+".join)


def regions_of(geometry, level=None):
    graph = geometry.regions
    chosen = range(len(graph)) if level is None else np.flatnonzero(graph.level == level)
    return {frozenset(graph.patches(region).tolist()) for region in chosen}


@given(names, shapes)
def test_every_split_partitions_its_region_and_the_root_holds_all(name, shape):
    geometry = Geometry.named(name, shape)
    graph = geometry.regions
    assert graph.patches(len(graph) - 1).tolist() == list(range(np.prod(shape)))
    for region in range(graph.leaves, len(graph)):
        children = [[child for child, _ in split] for split in graph.splits(region)]
        assert graph.level[region] == 1 + max(graph.level[each].max() for each in children)
        for split in children:
            covered = np.concatenate([graph.patches(child) for child in split])
            assert sorted(covered) == graph.patches(region).tolist()
    assert Geometry.from_dict(json.loads(json.dumps(geometry.to_dict()))) == geometry


@pytest.mark.parametrize(
    ("geometry", "windows"),
    [
        (Geometry.square((3, 3)), [{0, 1, 3, 4}, {2, 5}, {6, 7}, {8}]),
        (Geometry.mirror((3, 3)), [{0, 2, 6, 8}, {1, 7}, {3, 5}, {4}]),
        (Geometry.dilated(5), [{0, 3}, {1, 4}, {2}]),
        (Geometry.sequence(7, 3), [{0, 1, 2}, {3, 4, 5}, {6}]),
        (Geometry.shallow((2, 3)), [set(range(6))]),
        (Geometry.square((2, 2, 2)), [set(range(8))]),
        (Geometry.square((1, 1)), [{0}]),
    ],
)
def test_first_windows(geometry, windows):
    assert regions_of(geometry, 1) == set(map(frozenset, windows))
    assert geometry.is_layered


def test_a_blend_holds_the_regions_of_every_hybrid():
    blend = Geometry.blend(Geometry.square(12), Geometry.mirror(12))
    expected = set()
    for mirrors in itertools.product([False, True], repeat=4):
        row = [frozenset([patch]) for patch in range(12)]
        for mirror in mirrors:
            expected.update(row)
            half = range((len(row) + 1) // 2)
            pairs = ([row[i], row[-1 - i]] if mirror else row[2 * i : 2 * i + 2] for i in half)
            row = [frozenset().union(*pair) for pair in pairs]
        expected.update(row)
    assert regions_of(blend) == expected
    assert blend.is_layered
    assert not blend.is_tree


def test_a_blend_at_32_by_32_costs_2_6_trees():
    edges = [len(Geometry.named(n, (32, 32)).regions.child) for n in ("square+mirror", "square")]
    assert round(edges[0] / edges[1], 1) == 2.6


def test_a_deep_tree_needs_no_recursion():
    tree = 0
    for patch in range(1, 5000):
        tree = [tree, patch]
    assert Geometry.from_tree(tree) == Geometry.chain(5000)


def cyclic():
    tree = []
    tree.append(tree)
    return tree


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Geometry.from_tree([[0, 1], [3]]), "misses patch 2"),
        (lambda: Geometry.from_tree([[0, 1], [1, 2]]), "repeats patch 1"),
        (lambda: Geometry.from_tree([0, []]), "empty list"),
        (lambda: Geometry.from_tree([0, 1.5]), "integer"),
        (lambda: Geometry.from_tree(cyclic()), "nesting"),
        (lambda: Geometry.from_tree([0, 1], shape=(2, 2)), "holds 2 patches"),
        (lambda: Geometry.blend(Geometry.square(4), Geometry.mirror(5)), "one shape"),
        (lambda: Geometry.square((0, 4)), "at least 1"),
        (lambda: Geometry.square((2, 2, 2, 2)), "1 to 3 sides"),
        (lambda: Geometry.square((10**6, 10**6)), "past the limit"),
        (lambda: Geometry.named("round", 4), "one of 'square'"),
    ],
)
def test_mistakes_get_clear_errors(build, message):
    with pytest.raises(ValueError, match=message):
        build()


small = st.integers(-2, 9)
junk = st.recursive(
    st.none() | st.booleans() | small | st.floats() | st.sampled_from(GEOMETRY_NAMES),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.sampled_from(["name", "shape", "window", "windows", "blend"]), inner)
    ),
)
nearly = st.fixed_dictionaries(
    {"name": st.sampled_from(GEOMETRY_NAMES), "shape": st.lists(small | junk, max_size=2)},
    optional={"window": junk, "windows": st.lists(st.lists(small | junk, max_size=3), max_size=3)},
)


@given(junk | nearly | st.fixed_dictionaries({"blend": st.lists(nearly, max_size=3)}))
def test_any_description_gives_a_geometry_or_a_value_error(described):
    try:
        graph = Geometry.from_dict(described).regions
    except ValueError:
        return
    assert graph.patches(len(graph) - 1).tolist() == list(range(graph.leaves))


def test_a_tree_without_a_shape_blends_with_a_grid():
    tree = [[0, 3], [1, 2]]
    blend = Geometry.blend(Geometry.from_tree(tree), Geometry.square((2, 2)))
    assert blend == Geometry.blend(Geometry.from_tree(tree, (2, 2)), Geometry.square((2, 2)))
    rows = Geometry.blend(Geometry.square((3, 4)), Geometry.sequence(12, window=4))
    assert frozenset(range(4, 8)) in regions_of(rows) and Geometry.from_dict(rows.to_dict()) == rows


def test_a_blend_past_the_limit_is_refused_before_it_is_built(monkeypatch):
    monkeypatch.delattr("convac.structure.blending._Union")
    with pytest.raises(ValueError, match="size of the blend"):
        Geometry.named("square+mirror+dilated", (1448, 1448))
