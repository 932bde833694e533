"""Write explicit weights for a rectifier network, in terms of its regions and their channels."""

from collections.abc import Mapping
from typing import NamedTuple, final

import numpy as np
from numpy.typing import NDArray

from convac.structure.plan import Link, Step
from convac.theory.ranks.rectifiers.trees import WindowTree

_SHRINK = 2.0**-60
"""Keeps all channels below 1, where skips that are pooled by product would overflow."""


class Term(NamedTuple):
    """A weight on one channel of a region; for a leaf, on the feature of one template."""

    region: int
    channel: int
    weight: int


def digit(patch: int, templates: int, weight: int = 1) -> list[Term]:
    """Return a multiple of a patch's *digit*, the number of its template."""
    return [Term(patch, each, weight * each) for each in range(1, templates)]


def times(factor: int, terms: list[Term]) -> list[Term]:
    """Scale some terms."""
    return [term._replace(weight=factor * term.weight) for term in terms]


@final
class Wiring:
    """The weights and biases of a network that is its tree alone: no skips, blends or blocks.

    Callers think in integers and in sums: the factors that undo a mean are added here.
    What is not set is zero. Later convolutions of a block are the identity, which a ReLU leaves as
    it is, and a merge takes the tree's split or the newest convolution.
    """

    def __init__(self, tree: WindowTree) -> None:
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
