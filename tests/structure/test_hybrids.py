"""The trees inside a blend, against trees built apart from it."""

import itertools

import numpy as np
import pytest

from convac import Geometry
from convac.structure import hybrids as module
from convac.structure.hybrids import hybrids
from convac.structure.steps import EMPTY


def patch_sets(geometry):
    graph = geometry.regions
    return frozenset(frozenset(graph.patches(region).tolist()) for region in range(len(graph)))


def pooled_by(presets, shape):
    """Return the patch sets that come from pooling each level by the next preset."""
    sets = [frozenset([patch]) for patch in range(np.prod(shape))]
    grid = np.arange(len(sets)).reshape(shape)
    for preset in presets:
        windows = preset.rule.apply(grid)
        grid = np.empty(windows.shape[:-1], int)
        for at in np.ndindex(grid.shape):
            grid[at] = len(sets)
            sets.append(frozenset().union(*(sets[i] for i in windows[at] if i != EMPTY)))
    return frozenset(sets)


@pytest.mark.parametrize("shape", [(16, 16), (7, 12), (28,), (3, 4, 5), (2, 2), (1,)])
@pytest.mark.parametrize("name", ["square+mirror", "dilated+mirror+square", "square+shallow"])
def test_hybrids_are_all_sequences_of_presets(name, shape):
    blend = Geometry.named(name, shape)
    sequences = itertools.product(blend.parts, repeat=blend.depth)
    found = hybrids(blend)
    assert all(each.geometry.is_tree for each in found)
    assert {patch_sets(each.geometry) for each in found} == {pooled_by(s, shape) for s in sequences}


def test_a_hybrid_knows_its_place_in_the_blend():
    blend = Geometry.named("square+mirror+random+chain", (5, 6))
    found = hybrids(blend)
    assert [patch_sets(each.geometry) for each in found[:4]] == list(map(patch_sets, blend.parts))
    for tree, regions, _, edges in found:
        assert np.array_equal(regions[tree.regions.child], blend.regions.child[edges])
        assert np.array_equal(regions[tree.regions.parent], blend.regions.parent[edges])


def test_switches_can_be_limited(monkeypatch):
    blend = Geometry.named("square+mirror", (32, 32))
    assert [len(hybrids(blend, switches)) for switches in (0, 1, 2, None)] == [2, 8, 14, 16]
    monkeypatch.setattr(module, "MAX_HYBRIDS", 10)
    with pytest.raises(ValueError, match="limit their switches"):
        hybrids(blend)


def test_a_tree_is_refused():
    with pytest.raises(ValueError, match="not a blend"):
        hybrids(Geometry.square(4))
