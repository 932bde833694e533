"""Work out an architecture's plan. This is the only place that interprets its options."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from convac.structure.geometry import Geometry
from convac.structure.plan import (
    Addition,
    Blend,
    Block,
    Child,
    Cores,
    Level,
    Link,
    Plan,
    Step,
    Weights,
)
from convac.structure.regions import Indices
from convac.structure.steps import neighbours_on

Groups = list[int]
"""Channel groups, newest first, each named by the convolution that made it (-1: the features)."""


@dataclass(frozen=True, init=False, repr=False)
class Options(ABC):
    """The fields of an `Architecture`, which describes and checks them."""

    geometry: Geometry
    features: int
    widths: tuple[int, ...]
    outputs: int
    sharing: str
    growth: int
    skips: tuple[tuple[int, int], ...]
    block_size: int
    skip_pool: str
    skip_merge: str
    activation: str
    pool: str
    cores: str = "diagonal"
    kernel: int = 1

    @property
    @abstractmethod
    def connections(self) -> tuple[tuple[int, int], ...]: ...

    @cached_property
    def bonds(self) -> tuple[int, ...]:
        """With full cores, the dimension of the bond above a region, by its level."""
        return min(self.features, self.widths[0]), *self.widths[1:]

    @property
    def is_recurrent(self) -> bool:
        """Whether all levels have the same weights, as in a chain that shares them."""
        return self.sharing != "none" and not self.geometry.is_layered

    def channels(self, convolution: int) -> int:
        """Return the number of channels that a convolution makes; -1 is the features."""
        return self.features if convolution < 0 else self.widths[convolution // self.block_size]


def make_plan(architecture: Options) -> Plan:
    """Plan the levels from the leaves up, and lay their weights out in that order."""
    planner = _Planner(architecture)
    level = planner.level_of_cores if architecture.cores == "full" else planner.level
    levels = tuple(map(level, range(1, architecture.geometry.depth + 1)))
    root = np.zeros(1, dtype=np.int64)
    output = planner.allocate("output", root, architecture.outputs, sum(levels[-1].channels))
    return Plan(
        features=architecture.features,
        leaf_dimensions=np.full(architecture.geometry.patch_count, architecture.features),
        levels=levels,
        output=output,
        blocks=tuple(planner.blocks),
        activation=architecture.activation,
    )


def _by_value(values: Indices) -> Iterator[tuple[int, Indices]]:
    """Yield each distinct value, in order, with the positions that hold it."""
    order = np.argsort(values, kind="stable")
    for positions in np.split(order, np.flatnonzero(np.diff(values[order])) + 1):
        yield int(values[positions[0]]), positions


class _Planner:
    """Plans one level after another.

    Attributes:
        groups: The channel groups that each level planned so far ends with.
        row: Each region's row in its level's values.
        along_chain: The matrices that all levels of a chain share, by name.
        skips_into: For each convolution, the sources of the skips that end there.
        last_reader: For each convolution, the last one that reads its output through a skip.
    """

    def __init__(self, architecture: Options) -> None:
        self.architecture = architecture
        self.graph = architecture.geometry.regions
        self.blocks: list[Block] = []
        self.offset = self.bias_offset = 0
        self.groups: list[Groups] = [[-1]]
        self.row = np.arange(len(self.graph))
        self.recurrent = architecture.is_recurrent
        self.along_chain: dict[Hashable, Weights] = {}
        self.skips_into: dict[int, set[int]] = defaultdict(set)
        self.last_reader: dict[int, int] = defaultdict(int)
        for source, target in architecture.connections:
            self.skips_into[target].add(source)
            self.last_reader[source] = max(self.last_reader[source], target)

    def allocate(
        self,
        role: Literal["convolution", "merge", "output"],
        index: Indices,
        rows: int,
        columns: int,
    ) -> Weights:
        number, matrices = len(self.blocks), int(index.max()) + 1
        block = Block(role, number, self.offset, matrices, rows, columns, self.bias_offset)
        self.blocks.append(block)
        self.offset += block.size
        self.bias_offset += 0 if role == "merge" else matrices * rows
        return Weights(block, index)

    def convolution(self, name: Hashable, places: Indices, rows: int, columns: int) -> Weights:
        """Allocate the matrices of some edges, given the place of each in the window above it.

        A chain that shares weights has one matrix of each `name` for all its levels.
        """
        if self.architecture.sharing == "window":
            index = np.unique(places, return_inverse=True)[1]
        else:
            index = np.arange(len(places)) * (self.architecture.sharing == "none")
        if not self.recurrent:
            return self.allocate("convolution", index, rows, columns)
        if name not in self.along_chain:
            self.along_chain[name] = self.allocate("convolution", index[:1] * 0, rows, columns)
        return self.along_chain[name]._replace(index=index * 0)

    def level(self, number: int) -> Level:
        graph, architecture = self.graph, self.architecture
        first, last = graph.level_start[number : number + 2]
        split_start = graph.split_start[first : last + 1]
        edge_start = graph.edge_start[split_start[0] : split_start[-1] + 1]
        edges = np.arange(edge_start[0], edge_start[-1])

        if self.recurrent:
            links, groups = list(map(self.recurrent_link, edges[:, None])), [number - 1]
        else:
            links = []
            for source, chosen in _by_value(graph.level[graph.child[edges]]):
                link, groups = self.link(number, source, edges[chosen])
                links.append(link)
        pools = (architecture.pool, *[architecture.skip_pool] * (len(groups) - 1))
        edge_row = np.argsort(np.concatenate([link.edges for link in links]))
        windows, splits = _gather_runs(edge_start, edge_row)

        blends: tuple[Blend, ...] = ()
        regions = first + splits
        if len(splits) > last - first:
            alternatives, order = _gather_runs(split_start, np.argsort(splits))
            blends = tuple(self.blend(rows, groups) for rows in alternatives)
            regions = first + order
        self.row[regions] = np.arange(len(regions))

        index = np.arange(len(regions)) * (architecture.sharing == "none")
        addition, groups = self.addition(number * architecture.block_size, groups, index)
        self.groups.append(groups)
        channels = tuple(map(architecture.channels, groups))
        return Level(tuple(links), windows, pools, blends, addition, regions, channels)

    def link(self, number: int, source: int, edges: Indices) -> tuple[Link, Groups]:
        """Plan the block of convolutions on some edges; also return the groups that leave it."""
        architecture, groups = self.architecture, self.groups[source]
        neighbours = self.neighbours(source, edges)
        steps, taps = [], 1 if neighbours is None else neighbours.shape[1]
        end = number * architecture.block_size
        for convolution in range(end - architecture.block_size, end):
            concatenates = architecture.skip_merge == "concat"
            reads = self.arriving(convolution, groups) if concatenates else (0,)
            columns = taps * sum(architecture.channels(groups[position]) for position in reads)
            rows = architecture.channels(convolution)
            weights = self.convolution(convolution, self.graph.place[edges], rows, columns)
            keeps = self.passing(convolution, groups)
            groups = [convolution, *(groups[position] for position in keeps)]
            addition = None
            if convolution + 1 < end:
                addition, groups = self.addition(convolution + 1, groups, weights.index)
            steps.append(Step(reads, weights, keeps, addition, neighbours))
        return Link(source, self.row[self.graph.child[edges]], edges, tuple(steps)), groups

    def neighbours(self, source: int, edges: Indices) -> Indices | None:
        """Return what the kernel covers for each edge, as positions among those of its level."""
        if self.architecture.kernel == 1 or len(edges) == 1:
            return None
        positions = self.graph.child[edges] - self.graph.level_start[source]
        grid = np.argsort(positions).reshape(self.architecture.geometry.grids[source])
        return np.asarray(neighbours_on(grid, self.architecture.kernel)[positions])

    def recurrent_link(self, edge: Indices) -> Link:
        """Plan one edge of a chain that shares weights: a hidden Markov model's two matrices.

        The chain's first patch passes through both, as every earlier state does.
        """
        child, width = self.graph.child[edge], self.architecture.widths[0]
        source, columns = int(self.graph.level[child[0]]), {}
        if source == 0:
            columns["emission"] = self.architecture.features
        if source > 0 or edge[0] == 0:
            columns["transition"] = width
        matrices = (self.convolution(name, edge, width, size) for name, size in columns.items())
        steps = tuple(Step((0,), weights, (), None) for weights in matrices)
        return Link(source, self.row[child], edge, steps)

    def level_of_cores(self, number: int) -> Level:
        """Plan a level of full cores. Regions whose children are of the same levels go together."""
        graph, bonds = self.graph, self.architecture.bonds
        first, last = graph.level_start[number : number + 2]
        edge_start = graph.edge_start[graph.split_start[first] : graph.split_start[last] + 1]
        edges = np.arange(edge_start[0], edge_start[-1])
        sources = graph.level[graph.child[edges]]
        links = {
            source: self.link_to_cores(source, edges[chosen])
            for source, chosen in _by_value(sources)
        }
        by_sources = defaultdict(list)
        for at, window in enumerate(np.split(sources, edge_start[1:-1] - edge_start[0])):
            by_sources[tuple(window.tolist())].append(at)

        cores = []
        for levels, chosen in by_sources.items():
            children = tuple(
                Child(
                    list(links).index(source),
                    np.searchsorted(links[source].edges, edge_start[chosen] + place),
                    bonds[source],
                )
                for place, source in enumerate(levels)
            )
            columns, weights = math.prod(child.channels for child in children), None
            if number < graph.depth:
                name, places = tuple(map(bool, levels)), graph.place_above[first + np.array(chosen)]
                weights = self.convolution(name, places, bonds[number], columns)
            cores.append(Cores(children, weights))
        regions = first + np.concatenate(list(by_sources.values()))
        self.row[regions] = np.arange(len(regions))
        channels = (bonds[number] if number < graph.depth else columns,)
        return Level(
            tuple(links.values()), (), ("product",), (), None, regions, channels, tuple(cores)
        )

    def link_to_cores(self, source: int, edges: Indices) -> Link:
        """A core reads its children as they are, but for features that outnumber their bond."""
        features, bond = self.architecture.features, self.architecture.bonds[0]
        steps: tuple[Step, ...] = ()
        if source == 0 and bond < features:
            weights = self.convolution("leaf", self.graph.place[edges], bond, features)
            steps = (Step((0,), weights, (), None),)
        return Link(source, self.row[self.graph.child[edges]], edges, steps)

    def addition(
        self, target: int, groups: Groups, index: Indices
    ) -> tuple[Addition | None, Groups]:
        """Plan the sum that convolution `target` reads; also return the groups after it."""
        summands = self.arriving(target, groups)
        if self.architecture.skip_merge != "add" or len(summands) == 1:
            return None, groups
        channels = self.architecture.channels(groups[0])
        weights = self.allocate("merge", index, channels, len(summands))
        keeps = tuple(position for position in self.passing(target, groups) if position)
        return Addition(summands, weights, keeps), [groups[position] for position in (0, *keeps)]

    def blend(self, splits: Indices, groups: Groups) -> Blend:
        count, summands = splits.shape
        channels = map(self.architecture.channels, groups if summands > 1 else [])
        weights = (self.allocate("merge", np.arange(count), size, summands) for size in channels)
        return Blend(splits, tuple(weights))

    def arriving(self, target: int, groups: Groups) -> tuple[int, ...]:
        """The positions of the newest group and of the skips that end at convolution `target`."""
        return tuple(i for i, made in enumerate(groups) if not i or made in self.skips_into[target])

    def passing(self, convolution: int, groups: Groups) -> tuple[int, ...]:
        """The positions of the groups that a later convolution than this one reads."""
        return tuple(i for i, made in enumerate(groups) if self.last_reader[made] > convolution)


def _gather_runs(start: Indices, row: Indices) -> tuple[tuple[Indices, ...], Indices]:
    """Group runs of items by length: the items' rows as (runs, length), and the runs' new order."""
    by_length = list(_by_value(np.diff(start)))
    rows = (row[start[runs, None] - start[0] + np.arange(length)] for length, runs in by_length)
    return tuple(rows), np.concatenate([runs for _, runs in by_length])
