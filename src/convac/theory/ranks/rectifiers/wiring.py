"""Write explicit weights for a rectifier network, in terms of its regions and their channels."""

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple, final

import numpy as np
from numpy.typing import NDArray

from convac.structure.architecture import Architecture
from convac.structure.plan import Link, Step

FLOAT32_INTEGERS = 2**24
"""Float32 holds every integer up to this one."""
_SHRINK = 2.0**-60
"""Keeps all channels below 1, where skips that are pooled by product would overflow."""


@final
class Tree:
    """One window for each region: the geometry itself, or one of the trees inside a blend.

    Args:
        architecture: The network.
        splits: For each region that is not a leaf, which of the geometry's splits to use.
    """

    def __init__(self, architecture: Architecture, splits: Mapping[int, int]) -> None:
        graph = architecture.geometry.regions
        self.architecture, self.root = architecture, len(graph) - 1
        self.level: list[int] = graph.level.tolist()
        self.splits: dict[int, int] = {}
        self.parent: dict[int, int] = {}
        self.edge: dict[int, int] = {}
        """The edge above each region but the root."""
        start, child = graph.edge_start.tolist(), graph.child.tolist()
        windows, pending = {}, [self.root]
        while pending:
            region = pending.pop()
            split = self.splits[region] = splits[region]
            windows[region] = child[start[split] : start[split + 1]]
            for edge, below in enumerate(windows[region], start[split]):
                self.parent[below], self.edge[below] = region, edge
                pending += [below] * (below in splits)
        self.windows: dict[int, list[int]] = dict(sorted(windows.items()))
        """The children of each region that is not a leaf, from the leaves up."""
        self.averages = architecture.pool == "average"
        is_one_window = len(graph.edge_start) == 2 and architecture.sharing == "window"
        self.is_shared = architecture.sharing != "none" and not is_one_window

    def width(self, region: int) -> int:
        """Return the number of channels in a region's window."""
        return self.architecture.widths[self.level[region] - 1]

    def gain(self, region: int) -> int:
        """Return the factor on a window's convolutions that makes its mean a multiple of a sum."""
        if not self.averages:
            return 1
        if not self.is_shared:
            return len(self.windows[region])
        return math.lcm(*self._sizes[self.level[region]])

    @cached_property
    def _sizes(self) -> dict[int, set[int]]:
        sizes = defaultdict(set)
        for region, window in self.windows.items():
            sizes[self.level[region]].add(len(window))
        return sizes

    @cached_property
    def precision(self) -> int:
        """The largest integer that a channel can hand up in float32.

        A mean over a window whose size is no power of two is rounded. Then there is room for every
        rounding on the way, so that a value stays within 1/2 of its integer, and a test's
        result is the same.
        """
        sizes = [size for each in self._sizes.values() for size in each]
        if not self.averages or all(size.bit_count() == 1 for size in sizes):
            return FLOAT32_INTEGERS
        roundings = sum(max(each) + 2 for each in self._sizes.values())
        return FLOAT32_INTEGERS // (4 * roundings)


class Term(NamedTuple):
    """A weight on one channel of a region; for a leaf, on the feature of one template."""

    region: int
    channel: int
    weight: int


def digit(patch: int, templates: int, weight: int = 1) -> list[Term]:
    """Return a multiple of a patch's *digit*, the number of its template."""
    return [Term(patch, each, weight * each) for each in range(1, templates)]


def times(factor: int, terms: list[Term]) -> list[Term]:
    return [term._replace(weight=factor * term.weight) for term in terms]


@final
class Wiring:
    """The weights and biases of a network that is its tree alone: no skips, blends or blocks.

    What is not set is zero. Later convolutions of a block are the identity, which a ReLU leaves as
    it is, and a merge takes the tree's split or the newest convolution.
    """

    def __init__(self, tree: Tree) -> None:
        self.tree, architecture = tree, tree.architecture
        self.plan = plan = architecture.plan
        self.weights: NDArray[np.float32] = np.zeros(plan.weight_count, np.float32)
        self.biases: NDArray[np.float32] = np.zeros(plan.bias_count, np.float32)
        multiplies = architecture.connections and architecture.skip_pool == "product"
        self._unit = _SHRINK if multiplies else 1.0
        self._rows: dict[int, tuple[Link, int]] = {}
        for level in plan.levels:
            for link in level.links:
                self._rows |= {edge: (link, row) for row, edge in enumerate(link.edges.tolist())}
                if not architecture.is_recurrent:
                    self._pass_through_block(link)
            steps = (step for link in level.links for step in link.steps)
            for addition in filter(None, [level.addition, *(step.addition for step in steps)]):
                addition.weights.block.of(self.weights)[..., 0] = 1
        self._choose_splits()

    def _pass_through_block(self, link: Link) -> None:
        for step in link.steps[1:]:
            block = step.weights.block
            channels = np.arange(block.rows)
            block.of(self.weights)[:, channels, _first_column(step, 0, 0) + channels] = 1

    def _choose_splits(self) -> None:
        first_split = self.tree.architecture.geometry.regions.split_start
        for level in self.plan.levels:
            regions = iter(level.regions.tolist())
            for splits, weights in level.blends:
                for row, region in zip(range(len(splits)), regions, strict=False):
                    if weights and region in self.tree.splits:
                        chosen = self.tree.splits[region] - first_split[region]
                        weights[0].block.of(self.weights)[row, :, chosen] = 1

    def convolve(self, region: int, channel: int, terms: list[Term], bias: int = 0) -> None:
        """Make a channel of the convolution above a region relu(sum of `terms` + `bias`).

        The terms are of that region or, with a wider kernel, of those that it covers.
        """
        tree = self.tree
        link, row = self._rows[tree.edge[region]]
        step, gain = link.first_step, tree.gain(tree.parent[region])
        block, number = step.weights.block, step.weights.index[row]
        factor = gain if tree.level[region] else gain * self._unit
        weights = block.of(self.weights)[number, channel]
        for term in terms:
            first = _first_column(step, row, self._rows[tree.edge[term.region]][1])
            weights[first + term.channel] = factor * term.weight
        self.biases[block.bias_offset + number * block.rows + channel] = gain * self._unit * bias

    def output(self, weights: Mapping[int, int], bias: int = 0) -> None:
        """Make every output a weighted sum of the root's channels, plus `bias`."""
        block = self.plan.output.block
        for channel, weight in weights.items():
            block.of(self.weights)[0, :, channel] = weight / self._unit
        self.biases[block.bias_offset :] = bias

    def clamp(self, values: Mapping[int, tuple[list[Term], int]], top: int) -> None:
        """Under max pooling, make h = top - min(top, the largest of the root's children's values).

        Each value is relu(terms + bias). A maximum commutes with a ReLU, so two channels give
        max(z) - max(relu(z - top)), which is min(top, max(z)). A last width of 1 has no room for
        the second, so there the values must not pass `top`.
        """
        shifts = [0, top][: self.tree.width(self.tree.root)]
        for child, (terms, bias) in values.items():
            for channel, shift in enumerate(shifts):
                self.convolve(child, channel, terms, bias - shift)
        self.output(dict(enumerate([-1, 1][: len(shifts)])), top)


def _first_column(step: Step, row: int, source: int) -> int:
    """Return where the matrix of one of a link's rows starts to read the channels of another."""
    if step.neighbours is None:
        return 0
    taps: list[int] = step.neighbours[row].tolist()
    return taps.index(source) * step.weights.block.columns // len(taps)
