"""Work out an architecture's plan. This is the only place that interprets its options."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from convac.structure.geometry import Geometry
from convac.structure.plan import Addition, Blend, Block, Level, Link, Plan, Step, Weights
from convac.structure.regions import Indices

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

    @property
    @abstractmethod
    def connections(self) -> tuple[tuple[int, int], ...]: ...

    def channels(self, convolution: int) -> int:
        """Return the number of channels that a convolution makes; -1 is the features."""
        return self.features if convolution < 0 else self.widths[convolution // self.block_size]


def make_plan(architecture: Options) -> Plan:
    planner = _Planner(architecture)
    levels = tuple(planner.level(number) for number in range(1, architecture.geometry.depth + 1))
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
    def __init__(self, architecture: Options) -> None:
        self.architecture = architecture
        self.graph = architecture.geometry.regions
        self.blocks: list[Block] = []
        self.offset = self.bias_offset = 0
        self.groups: list[Groups] = [[-1]]
        self.row = np.arange(len(self.graph))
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

    def level(self, number: int) -> Level:
        graph, architecture = self.graph, self.architecture
        first, last = graph.level_start[number : number + 2]
        split_start = graph.split_start[first : last + 1]
        edge_start = graph.edge_start[split_start[0] : split_start[-1] + 1]
        edges = np.arange(edge_start[0], edge_start[-1])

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
        if architecture.sharing == "window":
            index = np.unique(self.graph.place[edges], return_inverse=True)[1]
        else:
            index = np.arange(len(edges)) * (architecture.sharing == "none")
        steps = []
        end = number * architecture.block_size
        for convolution in range(end - architecture.block_size, end):
            concatenates = architecture.skip_merge == "concat"
            reads = self.arriving(convolution, groups) if concatenates else (0,)
            columns = sum(architecture.channels(groups[position]) for position in reads)
            rows = architecture.channels(convolution)
            weights = self.allocate("convolution", index, rows, columns)
            keeps = self.passing(convolution, groups)
            groups = [convolution, *(groups[position] for position in keeps)]
            addition = None
            if convolution + 1 < end:
                addition, groups = self.addition(convolution + 1, groups, index)
            steps.append(Step(reads, weights, keeps, addition))
        return Link(source, self.row[self.graph.child[edges]], edges, tuple(steps)), groups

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
