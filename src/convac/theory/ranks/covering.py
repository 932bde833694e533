"""A tighter upper bound for dense and fully shared trees: pass `covers` up the subtrees."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from convac.structure.plan import Plan, Step
from convac.theory.network import SIDES
from convac.theory.ranks import covers
from convac.theory.ranks.covers import Covers
from convac.theory.ranks.subtrees import Subtree, Subtrees

GroupRun: TypeAlias = tuple[int, int]
"""The first and the last of some consecutive channel groups."""

_MOST_GROUPS = 4
"""A region keeps covers for every run of its groups, so the work grows as their square."""
_PRODUCT_COST = 2_000
"""Of multiplying two lists of covers, in the unit of `budgets`."""


class _Bounds(NamedTuple):
    runs: dict[GroupRun, Covers]
    channel: list[int]
    """The rank of any one channel of each group."""
    sizes: list[int]


def covering_cost(subtrees: Subtrees) -> float:
    """Estimate the work of `least_cover`; infinite for a network that it does not handle."""
    if not _is_covered(subtrees.plan):
        return math.inf
    return _PRODUCT_COST * sum(
        len(node.splits[0]) * len(subtrees.channels(node)) ** 2
        for node in subtrees.nodes
        if node.level
    )


def _is_covered(plan: Plan) -> bool:
    return all(
        not level.blends
        and not level.addition
        and len(level.pools) <= _MOST_GROUPS
        and set(level.pools) == {"product"}
        and all(not step.addition for link in level.links for step in link.steps)
        for level in plan.levels
    )


def least_cover(subtrees: Subtrees) -> int:
    """Return the upper bound."""
    found: dict[int, _Bounds] = {}
    convolved: dict[tuple[int, int], _Bounds] = {}
    spans = list(_spans(subtrees))
    for number, node in enumerate(subtrees.nodes):
        if node.level:
            for child, _ in node.splits[0]:
                if (child, node.level) not in convolved:
                    steps = subtrees.link(node, child).steps
                    convolved[child, node.level] = functools.reduce(_convolved, steps, found[child])
            window = [(c, convolved[c, node.level], count) for c, count in node.splits[0]]
            found[number] = _pooled(subtrees, node, window, spans[node.level - 1])
        else:
            shape = [node.dimension if side == node.side else 1 for side in SIDES]
            found[number] = _Bounds(
                {(0, 0): covers.of_shape(*shape)}, [1], [subtrees.plan.features]
            )
    root = found[len(found) - 1]
    return covers.rank(root.runs[0, len(root.sizes) - 1])


def _convolved(below: _Bounds, step: Step) -> _Bounds:
    """Put the convolution's channels in front of the groups that are kept."""
    width, keeps, (first, last) = step.weights.block.rows, step.keeps, (0, max(step.reads))
    runs = {(0, 0): covers.few(below.runs[first, last], width)}
    for end, newest in enumerate(keeps, 1):
        for start, oldest in enumerate(keeps[:end], 1):
            runs[start, end] = below.runs[oldest, newest]
        whole = below.runs[first, max(last, newest)]
        if keeps[:end] == tuple(range(end)) and end <= last:
            # Beside the kept groups, only what the convolution takes from the others is new.
            others = covers.few(below.runs[end, last], width)
            whole = covers.hull(whole, covers.together(runs[1, end], others))
        runs[0, end] = covers.extended(whole, runs[1, end], width)
    channel = [covers.rank(runs[0, 0]), *(below.channel[group] for group in keeps)]
    return _Bounds(runs, channel, [width, *(below.sizes[group] for group in keeps)])


def _pooled(
    subtrees: Subtrees,
    node: Subtree,
    window: list[tuple[int, _Bounds, int]],
    spans: dict[GroupRun, int],
) -> _Bounds:
    tied, sizes = subtrees.tied[node.level - 1], window[0][1].sizes
    channel = [
        math.prod(edge.channel[group] ** count for _, edge, count in window)
        for group in range(len(sizes))
    ]
    runs: dict[GroupRun, Covers] = {}
    for first, last in sorted(window[0][1].runs, key=lambda run: run[1] - run[0]):
        factors = (
            covers.power(edge.runs[first, last], count, tied and subtrees.nodes[child].alike)
            for child, edge, count in window
        )
        whole = functools.reduce(covers.product, factors)
        if first == last:
            total = spans[first, last] * channel[first]
            whole = covers.hull(whole, covers.of_shape(total, total))
        else:
            sums = (covers.together(runs[first, i], runs[i + 1, last]) for i in range(first, last))
            whole = covers.hull(whole, *sums)
            whole = covers.extended(whole, runs[first + 1, last], spans[first, first])
            whole = covers.extended(whole, runs[first, last - 1], spans[last, last])
        runs[first, last] = covers.few(whole, spans[first, last])
    return _Bounds(runs, channel, sizes)


def _spans(subtrees: Subtrees) -> Iterator[dict[GroupRun, int]]:
    """Yield for each level how many dimensions each run of its channels can span.

    Under shared matrices, a linear relation between channels holds in every region of the level,
    whatever its sides. If the children's channels are combinations of s, those of a window of w
    children are forms of degree w in s variables, which span only C(s + w - 1, w) dimensions.
    """
    spans = {(0, 0): subtrees.plan.features}
    for number, level in enumerate(subtrees.plan.levels):
        link, sizes = level.first_link, level.channels
        runs = itertools.combinations_with_replacement(range(len(sizes)), 2)
        below, spans = spans, {(first, last): sum(sizes[first : last + 1]) for first, last in runs}
        if subtrees.tied[number] and link.source == number and len(level.windows) == 1:
            # The first and the last of the children's groups that each group is made from.
            sources = [(group, group) for group in range(1 + max(below)[1])]
            for step in link.steps:
                sources = [
                    _joined([sources[g] for g in step.reads]),
                    *(sources[g] for g in step.keeps),
                ]
            window = level.windows[0].shape[1]
            for first, last in spans:
                variables = below[_joined(sources[first : last + 1])]
                spans[first, last] = min(
                    spans[first, last], math.comb(variables + window - 1, window)
                )
        yield spans


def _joined(runs: list[GroupRun]) -> GroupRun:
    return min(first for first, _ in runs), max(last for _, last in runs)
