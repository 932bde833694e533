"""Cut the graph into segments that fit in a core's cache, in waves of independent ones.

A segment runs over all tiles before the next one starts, so its weights are read from memory
once. Only the values that cross from one segment to another are stored.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import chain

from convac.engine.cpu import records as r
from convac.engine.cpu.graph import POOLING, Node

Segment = list[Node]
_FOLLOW_READERS = (r.LEAF, r.CONVOLVE, r.RECTIFY)
_BLOCKS = 16
"""In two dimensions, that leaves four blocks to a wave that do not touch."""


def cut_into_waves(
    nodes: list[Node], size: Callable[[Node], int], budget: int
) -> list[list[Segment]]:
    """Return the segments, wave by wave. A wave reads only what earlier waves made."""
    layers: dict[int, list[Node]] = defaultdict(list)
    for node, height in _heights(nodes).items():
        layers[height].append(node)

    wave_of: dict[Node, int] = {}
    wave, pieces = 0, _Pieces(size)
    for _, layer in sorted(layers.items()):
        started = bool(pieces.parent)
        if pieces.add(layer) > budget and started:
            wave, pieces = wave + 1, _Pieces(size)
            pieces.add(layer)
        wave_of.update(dict.fromkeys(layer, wave))

    members: list[list[Node]] = [[] for _ in range(wave + 1)]
    for node in nodes:
        members[wave_of[node]].append(node)
    return [_connected(each, size) for each in members]


def cut_overlaps(
    nodes: list[Node], size: Callable[[Node], int], descends: bool
) -> list[list[Segment]]:
    """Return the waves of a network with wide kernels, whose windows share their inputs.

    A layer that shares its weights is one segment, and any other is cut into blocks of nearby
    windows. For a pass that `descends`, blocks that add to one input's gradient go to different
    waves.
    """
    depths: dict[Node, int] = {}
    layers: dict[int, list[Node]] = defaultdict(list)
    for node in nodes:
        below = max([depths[operand] for operand in node.operands], default=0)
        depths[node] = below + (node.kind == r.UNFOLD)
        layers[depths[node]].append(node)
    waves = []
    for _, layer in sorted(layers.items()):
        windows = _connected(layer, size)
        matrices = [node.matrix for node in layer if node.matrix is not None]
        run = -(-len(windows) // (_BLOCKS if len(set(matrices)) == len(matrices) > 0 else 1))
        segments = [[*chain(*windows[at : at + run])] for at in range(0, len(windows), run)]
        waves += _apart(segments) if descends else [segments]
    return waves


def _apart(segments: list[Segment]) -> list[list[Segment]]:
    """Put each segment in the first wave in which nothing else reads its inputs."""
    waves: dict[int, list[Segment]] = defaultdict(list)
    read_in: dict[Node, set[int]] = defaultdict(set)
    for segment in segments:
        inputs = [read_in[operand] for node in segment for operand in node.operands]
        taken = set[int]().union(*inputs)
        wave = min(set(range(len(taken) + 1)) - taken)
        waves[wave].append(segment)
        for each in inputs:
            each.add(wave)
    return list(waves.values())


def _heights(nodes: list[Node]) -> dict[Node, int]:
    """Count the poolings up to each node; what feeds a pooling belongs with it.

    But a core stays with its Kronecker product, which is too large to store.
    """
    heights: dict[Node, int] = {}
    for node in nodes:
        below = max([heights[operand] for operand in node.operands], default=0)
        heights[node] = below + (node.kind in POOLING)
    for node in reversed(nodes):
        is_core = node.kind == r.CONVOLVE and node.operands[0].kind == r.KRONECKER
        if (node.kind in _FOLLOW_READERS and not is_core) or not heights[node]:
            heights[node] = min(heights[reader] for reader in node.readers)
    return heights


def _connected(nodes: list[Node], size: Callable[[Node], int]) -> list[Segment]:
    pieces = _Pieces(size)
    pieces.add(nodes)
    segments: dict[Node, Segment] = defaultdict(list)
    for node in nodes:
        segments[pieces.find(node)].append(node)
    return list(segments.values())


class _Pieces:
    """The connected pieces of a growing set of nodes, by union-find."""

    def __init__(self, size: Callable[[Node], int]) -> None:
        self.size_of = size
        self.parent: dict[Node, Node] = {}
        self.size: dict[Node, int] = {}

    def find(self, node: Node) -> Node:
        while (parent := self.parent[node]) is not node:
            self.parent[node] = self.parent[parent]
            node = parent
        return node

    def add(self, nodes: Iterable[Node]) -> int:
        """Add nodes, operands first, and return the size of the largest piece that they join."""
        largest = 0
        for node in nodes:
            self.parent[node], total = node, self.size_of(node)
            for operand in node.operands:
                if operand in self.parent and (root := self.find(operand)) is not node:
                    self.parent[root] = node
                    total += self.size.pop(root)
            self.size[node] = total
            largest = max(largest, total)
        return largest
