"""The one definition of the network: run a plan, level by level, over any algebra."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Protocol, TypeVar, runtime_checkable

from convac.structure.plan import Addition, Cores, Level, Link, Plan, Weights
from convac.structure.regions import Indices

Value = TypeVar("Value")


class BlockAlgebra(Protocol[Value]):
    """The part of an `Algebra` that acts on each row alone."""

    def convolve(self, groups: Sequence[Value], weights: Weights) -> Value:
        """Multiply each row's concatenated groups by its matrix, and apply any activation."""

    def merge(self, summands: Sequence[Value], weights: Weights) -> Value:
        """Add the summands channel by channel, each weighted by a column of the row's matrix."""


class Algebra(BlockAlgebra[Value], Protocol[Value]):
    """A number system. A `Value` holds one channel group of several regions, a row for each."""

    def take(self, value: Value, selections: Sequence[Indices]) -> list[Value]:
        """Return the rows of each selection."""

    def join(self, values: Sequence[Value]) -> Value:
        """Put the rows of several values one after another."""

    def pool(self, value: Value, windows: Indices, kind: str) -> Value:
        """Pool the rows of each of the (windows, size), channel by channel."""

    def kronecker(self, factors: Sequence[Value]) -> Value:
        """Multiply, row by row, each channel of each factor by all of the others'.

        The last factor's channel varies fastest. Only networks with full cores ask for this.
        """


@runtime_checkable
class Unfolding(Protocol[Value]):
    """What an `Algebra` also needs for kernels wider than 1."""

    def unfold(self, groups: Sequence[Value], neighbours: Indices) -> Value:
        """Concatenate, tap by tap, all groups of the rows in (rows, taps). `EMPTY` gives zeros.

        Only a convolution reads the result.
        """


def walk(plan: Plan, algebra: Algebra[Value], leaves: Value) -> Value:
    """Return the network's outputs, as one row, from its features, a row per patch."""
    for groups in walk_levels(plan, algebra, leaves):
        root = groups
    return algebra.convolve(root, plan.output)


def walk_levels(plan: Plan, algebra: Algebra[Value], leaves: Value) -> Iterator[list[Value]]:
    """Yield the channel groups of levels 1 to L, with rows in the order of `Level.regions`.

    The walk goes on from the list that it yields, so a caller may replace the groups in it.
    """
    readers: dict[int, dict[tuple[int, int], Indices]] = defaultdict(dict)
    for number, level in enumerate(plan.levels):
        for position, link in enumerate(level.links):
            readers[link.source][number, position] = link.rows

    # A level's rows go to all their readers at once, which keeps deep chains linear in time.
    waiting: dict[tuple[int, int], Sequence[Value]] = {}
    groups = [leaves]
    for number, level in enumerate(plan.levels):
        taken = [algebra.take(group, list(readers[number].values())) for group in groups]
        waiting.update(zip(readers[number], zip(*taken, strict=True), strict=True))
        edges = [
            run_block(algebra, link, waiting.pop((number, position)))
            for position, link in enumerate(level.links)
        ]
        if level.cores:
            groups = [algebra.join([_contract(algebra, cores, edges) for cores in level.cores])]
        else:
            joined = [algebra.join(parts) for parts in zip(*edges, strict=True)]
            groups = _blend(algebra, level, _pool(algebra, level, joined))
            groups = add_skips(algebra, level.addition, groups)
        yield groups


def run_block(algebra: BlockAlgebra[Value], link: Link, groups: Sequence[Value]) -> Sequence[Value]:
    """Return the groups that leave a link's convolutions, from those that enter them."""
    for step in link.steps:
        read = [groups[position] for position in step.reads]
        if step.neighbours is not None:
            if not isinstance(algebra, Unfolding):
                raise ValueError("this needs a decomposable network, with kernel=1")
            read = [algebra.unfold(read, step.neighbours)]
        convolved = algebra.convolve(read, step.weights)
        groups = [convolved, *(groups[position] for position in step.keeps)]
        groups = add_skips(algebra, step.addition, groups)
    return groups


def _contract(algebra: Algebra[Value], cores: Cores, edges: Sequence[Sequence[Value]]) -> Value:
    factors = [algebra.take(edges[link][0], [rows])[0] for link, rows, _ in cores.children]
    product = algebra.kronecker(factors) if len(factors) > 1 else factors[0]
    return algebra.convolve([product], cores.weights) if cores.weights else product


def _pool(algebra: Algebra[Value], level: Level, groups: list[Value]) -> list[Value]:
    return [
        algebra.join([algebra.pool(group, windows, kind) for windows in level.windows])
        for group, kind in zip(groups, level.pools, strict=True)
    ]


def _blend(algebra: Algebra[Value], level: Level, groups: list[Value]) -> list[Value]:
    def blended(position: int) -> Iterator[Value]:
        for splits, weights in level.blends:
            summands = algebra.take(groups[position], list(splits.T))
            yield algebra.merge(summands, weights[position]) if weights else summands[0]

    if not level.blends:
        return groups
    return [algebra.join(list(blended(position))) for position in range(len(groups))]


def add_skips(
    algebra: BlockAlgebra[Value], addition: Addition | None, groups: list[Value]
) -> list[Value]:
    """Return the groups after an addition, if there is one."""
    if addition is None:
        return groups
    total = algebra.merge([groups[position] for position in addition.groups], addition.weights)
    return [total, *(groups[position] for position in addition.keeps)]
