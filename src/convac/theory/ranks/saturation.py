"""Prove that a standard network reaches its min-cut.

A cut writes the matricisation as a product of two maps, from the cut's channels to the functions
of I and to those of J. The rank equals the cut exactly when both are injective. Each map is a tree
of windows, where a subtree has *inputs* (cut channels) and *outputs* (its side's features).

A subtree that stays injective with d of its own channels as further inputs can be *rounded* to an
output leg of size d; one that becomes injective with x of them as outputs, to an input leg of size
x. Counting proves this for a window whose children are all rounded. But rounding loses up to a
half, so where the cut is tight a few windows stay together as a block, and a rank modulo a prime
proves their rounding. The search only proposes: it picks the cheapest blocks that should suffice.

Sharing by window leaves each window's own matrices free, so counting holds there too. Blocks do
not: they span windows whose weights are tied.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple, final

import numpy as np

from convac.theory.network import SIDES
from convac.theory.ranks.blocks import SLACK, WindowBlock, is_injective, least_cost
from convac.theory.ranks.cuts import Ceiling
from convac.theory.ranks.subtrees import Subtrees

_MOST_OPTIONS = 24
"""Of a subtree's replacements, with blocks and without: the cheapest half, and the dearest."""
_MOST_ROUNDS = 16
"""After a check fails, the search plans again without it. This bounds how often."""
_MOST_DEPTH = 12
"""The most levels of windows that stay together as one block."""
_CHEAP = 200
"""After one check fails, those with at most this many columns still run: they may inform."""
_SEARCH_COST = 4_000
"""Of planning for one subtree, in the unit of `budgets`."""


class _Option(NamedTuple):
    """What some children of a window can be replaced by, and the checks that this rests on."""

    outputs: tuple[int, ...] = ()
    inputs: tuple[int, ...] = ()
    blocks: tuple[WindowBlock, ...] = ()
    supply: float = 1
    """The product of outputs per input, over the children that have more outputs."""
    demand: float = 1
    """The product of inputs per output, over the others."""
    columns: int = 1
    cost: float = 0
    checks: frozenset[WindowBlock] = frozenset()

    def beside(self, other: "_Option") -> "_Option":
        return _Option(
            self.outputs + other.outputs,
            self.inputs + other.inputs,
            self.blocks + other.blocks,
            self.supply * other.supply,
            self.demand * other.demand,
            self.columns * other.columns,
            self.cost + other.cost,
            self.checks | other.checks,
        )

    @property
    def effort(self) -> float:
        """The cost so far, and the least that its blocks will add."""
        return self.cost + (least_cost(min(self.columns, 2**40)) if self.blocks else 0)


def _legs(
    output: int, source: int, cost: float = 0, checks: frozenset[WindowBlock] = frozenset()
) -> _Option:
    outputs, inputs = (output,) * (output > 1), (source,) * (source > 1)
    return _Option(outputs, inputs, (), output, source, source, cost, checks)


def is_saturated_by_counting(subtrees: Subtrees, ceilings: list[Ceiling], budget: float) -> bool:
    """Return True if rounding every window alone proves that the rank equals the min-cut."""
    is_affordable = _SEARCH_COST * len(ceilings) < budget
    return is_affordable and _Search(subtrees, ceilings, None, budget).checks() is not None


def is_saturated(
    subtrees: Subtrees, ceilings: list[Ceiling], budget: float, random: np.random.Generator
) -> bool:
    """Return True if the rank is proved to equal the min-cut within the budget."""
    results: dict[WindowBlock, bool] = {}
    for _ in range(_MOST_ROUNDS):
        budget -= _SEARCH_COST * len(ceilings)
        checks = _Search(subtrees, ceilings, results, budget).checks() if budget > 0 else None
        if checks is None:
            return False
        pending = sorted(checks - results.keys(), key=lambda block: (block.columns, block))
        if sum(block.cost for block in pending) > budget:
            return False
        holds = True
        for block in pending:
            if holds or block.columns <= _CHEAP:
                budget -= block.cost
                results[block] = is_injective(block, random)
                holds &= results[block]
        if holds:
            return True
    return False


@final
class _Search:
    """Plans checks, trusting that those not yet run will pass. Without `results`, plans none."""

    def __init__(
        self,
        subtrees: Subtrees,
        ceilings: list[Ceiling],
        results: dict[WindowBlock, bool] | None,
        budget: float,
    ) -> None:
        self.subtrees, self.ceilings = subtrees, ceilings
        self.results, self.budget, self.counts_only = results or {}, budget, results is None
        self.options: dict[tuple[int, int], list[_Option]] = {}

    def checks(self) -> set[WindowBlock] | None:
        """Return the checks of the cheapest proof, or None if there is none."""
        root = len(self.ceilings) - 1, self.ceilings[-1].side
        checks: set[WindowBlock] = set()
        for number, side in self.reached(root):
            is_cut = self.ceilings[number].is_cut[side]
            self.options[number, side] = self.present(number, side, is_cut)
            # One side's map ends at the root, and the other side's at each cut.
            ends = [self.options[root]] if (number, side) == root else []
            ends += [self.present(number, 1 - side, is_cut)] if is_cut else []
            for options in ends:
                proofs = [each for each in options if not each.blocks and not each.inputs]
                if not proofs:
                    return None
                checks |= min(proofs, key=lambda each: each.cost).checks
        return checks

    def reached(self, root: tuple[int, int]) -> list[tuple[int, int]]:
        """List the pairs of a subtree and the side that its parent is on, children first."""
        reached = {root}
        for number in reversed(range(len(self.ceilings))):
            for side in (side for side in SIDES if (number, side) in reached):
                is_cut = self.ceilings[number].is_cut[side]
                for child, _ in self.subtrees.nodes[number].edges:
                    reached.add((child, self.ceilings[child].side if is_cut else side))
        return sorted(reached)

    def present(self, number: int, side: int, is_cut: bool) -> list[_Option]:
        """List the useful replacements for a subtree within one side's map."""
        node = self.subtrees.nodes[number]
        if not node.level:
            if node.side != side:
                return [_legs(1, node.dimension)]
            return [_legs(1 if is_cut else node.dimension, 1)]
        (width,) = self.subtrees.channels(node)
        windows = [_legs(1, width if is_cut else 1)]
        for child, count in node.splits[0]:
            if not is_cut or self.ceilings[child].side == side:
                options = self.options[child, side]
                # So many copies of a plain output already tell all channels apart.
                is_output = len(options) == 1 and options[0].columns == 1 and not options[0].blocks
                for _ in range(min(count, width.bit_length()) if is_output else count):
                    windows = self.best((w.beside(o) for w in windows for o in options), width)
        return self.best((each for window in windows for each in self.close(window, width)), width)

    def best(self, options: Iterable[_Option], width: int) -> list[_Option]:
        """Keep the options that fit the width and budget, unless a cheaper one is as good."""
        fronts: tuple[list[_Option], list[_Option]] = [], []
        fitting = (each for each in options if each.demand <= width * SLACK)
        for option in sorted(fitting, key=lambda each: (each.effort, each.demand, -each.supply)):
            front, supply = fronts[bool(option.blocks)], min(option.supply, width) / SLACK
            if option.effort <= self.budget and not any(
                kept.demand <= option.demand * SLACK and kept.supply >= supply for kept in front
            ):
                front.append(option)
        half = _MOST_OPTIONS // 2
        return [option for front in fronts for option in front[:half] + front[half:][-half:]]

    def close(self, window: _Option, width: int) -> Iterator[_Option]:
        """Yield the replacements for a window with these children."""
        whole = WindowBlock.of(width, window.outputs, window.inputs, window.blocks)
        supply, demand = math.prod(whole.outputs), math.prod(whole.inputs)
        loses_nothing = not whole.blocks and (supply % demand == 0 or demand % supply == 0)
        if loses_nothing or self.counts_only:
            yield from self.counted(whole, window)
            return
        forms, pending = {whole}, [(whole, window)]
        while pending:
            block, basis = pending.pop()
            yield from (self.checked if block.blocks else self.counted)(block, basis)
            surplus = block.surplus
            shares = max(surplus, 1), max(1 / surplus, 1)
            if block.depth < _MOST_DEPTH:
                yield _Option((), (), (block,), *shares, block.columns, basis.cost, basis.checks)
            for smaller, check in block.simplifications():
                is_refuted = check is not None and not self.results.get(check, True)
                if smaller.surplus and smaller not in forms and not is_refuted:
                    forms.add(smaller)
                    pending.append((smaller, self.subject_to(check, basis) if check else basis))

    def counted(self, block: WindowBlock, basis: _Option) -> Iterator[_Option]:
        """Round a window of plain legs: give each channel its own inputs and outputs."""
        supply, demand = math.prod(block.outputs), math.prod(block.inputs)
        yield _legs(max(1, supply // demand), -(-demand // supply), basis.cost, basis.checks)
        if min(supply, demand) > 1 and supply * demand <= block.width and not self.counts_only:
            yield _legs(supply, demand, basis.cost, basis.checks)

    def checked(self, block: WindowBlock, basis: _Option) -> Iterator[_Option]:
        """Round a block, subject to a check."""
        offer, need = math.floor(block.surplus * SLACK), math.ceil(1 / block.surplus / SLACK)
        offers = {(max(size, 1), 1) for size in (offer, offer - 1, 1) if offer}
        for output, source in offers | {(1, need), (1, need + 1)}:
            legs = (*block.outputs, source), (*block.inputs, output)
            check = WindowBlock.of(block.width, *legs, block.blocks)
            if self.results.get(check, True):
                yield self.subject_to(check, _legs(output, source, basis.cost, basis.checks))

    def subject_to(self, check: WindowBlock, option: _Option) -> _Option:
        is_paid = check in self.results or check in option.checks
        cost = option.cost + (0 if is_paid else check.cost)
        return option._replace(cost=cost, checks=option.checks | {check})
