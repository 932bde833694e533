"""Prove that an unshared standard network reaches its min-cut.

A cut writes the matricisation as a product of two maps, from the cut's channels to the functions
of I and to those of J. The rank equals the cut exactly when both are injective. Each map is a tree
of windows, where a subtree has *inputs* (cut channels) and *outputs* (its side's features).

A subtree that stays injective with d of its own channels as further inputs can be replaced by one
output of size d; one that becomes injective with x of them as outputs, by one input of size x.
Such rounding is proved by counting if all of the window's children are already rounded. It loses
up to a half, so where the cut is tight a few windows are kept together as a *block*, and their
rounding is proved by a rank modulo a prime. The search picks the cheapest blocks that suffice.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, final

import numpy as np

from convac.theory.algebras import Array, ModularAlgebra, modular_rank
from convac.theory.cuts import Ceiling
from convac.theory.subtrees import SIDES, Subtrees

_MOST_OPTIONS = 8
_MOST_ROUNDS = 8


class Piece(NamedTuple):
    """A block of windows with generic weights; without parts, a rounded subtree."""

    outputs: int
    inputs: int
    width: int = 0
    parts: tuple["Piece", ...] = ()


class Check(NamedTuple):
    """The claim that a block rounds to a piece without parts."""

    block: Piece
    rounded: Piece

    @property
    def shape(self) -> tuple[int, int]:
        block, rounded = self
        return block.outputs * rounded.inputs, block.inputs * rounded.outputs

    @property
    def cost(self) -> int:
        rows, columns = self.shape
        return 20_000 + rows * columns * (8 + columns // 48)


class _Option(NamedTuple):
    """One way to present a subtree to its parent, and the checks that this rests on."""

    piece: Piece
    surplus: float
    """Outputs per input, counting only what the windows' widths let through."""
    cost: int = 0
    checks: frozenset[Check] = frozenset()


def is_saturated(
    subtrees: Subtrees, ceilings: list[Ceiling], budget: float, random: np.random.Generator
) -> bool:
    """Return True if the rank is proved to equal the min-cut within the budget."""
    algebra, results = ModularAlgebra(random), dict[Check, bool]()
    for _ in range(_MOST_ROUNDS):
        checks = _Search(subtrees, ceilings, results, budget).checks()
        if checks is None:
            return False
        pending = sorted(checks - results.keys())
        budget -= sum(check.cost for check in pending)
        if budget < 0:
            return False
        results |= {check: _holds(check, algebra) for check in pending}
        if all(results[check] for check in checks):
            return True
    return False


@final
class _Search:
    """Plans the checks, trusting that those not yet run will pass."""

    def __init__(
        self, subtrees: Subtrees, ceilings: list[Ceiling], results: dict[Check, bool], budget: float
    ) -> None:
        self.subtrees, self.ceilings = subtrees, ceilings
        self.results, self.budget = results, budget
        self.options: dict[tuple[int, int], list[_Option]] = {}

    def checks(self) -> set[Check] | None:
        """Return the checks of the cheapest proof, or None if there is none."""
        root = len(self.ceilings) - 1, self.ceilings[-1].side
        wanted, tops = {root}, [root]
        for number in reversed(range(len(self.ceilings))):
            for side in [side for side in SIDES if (number, side) in wanted]:
                if self.ceilings[number].is_cut[side]:
                    # The other side's map ends here.
                    tops.append((number, -1 - (1 - side)))
            sides = [s for s in SIDES if (number, s) in wanted]
            for side in sides:
                if self.subtrees.nodes[number].level:
                    for child, _ in self.subtrees.nodes[number].splits[0]:
                        is_cut = self.ceilings[number].is_cut[side]
                        wanted.add((child, self.ceilings[child].side if is_cut else side))
        for number, side in sorted(wanted):
            self.options[number, side] = self.present(
                number, side, self.ceilings[number].is_cut[side]
            )

        checks: set[Check] = set()
        for number, side in tops:
            options = (
                self.options[number, side] if side >= 0 else self.present(number, -1 - side, True)
            )
            proofs = [each for each in options if not each.piece.parts and each.piece.inputs == 1]
            if not proofs:
                return None
            checks |= min(proofs, key=lambda each: each.cost).checks
        return checks

    def present(self, number: int, side: int, is_cut: bool) -> list[_Option]:
        """List the useful options for a subtree within one side's map."""
        node = self.subtrees.nodes[number]
        if not node.level:
            if node.side == side and is_cut:
                return [_rounded(1, 1)]
            return [
                _rounded(node.dimension, 1) if node.side == side else _rounded(1, node.dimension)
            ]
        (width,) = self.subtrees.channels(node)
        members = [[_rounded(1, width)]] if is_cut else []
        for child, count in node.splits[0]:
            if not is_cut or self.ceilings[child].side == side:
                members += [self.options[child, side]] * count
        options = [
            option
            for window in self.windows(members, width)
            for option in self.close(window, width)
        ]
        rounded = _best([each for each in options if not each.piece.parts])
        blocks = [each for each in options if each.piece.parts]
        return rounded + _best(blocks)

    def windows(self, members: list[list[_Option]], width: int) -> list["_Window"]:
        """Choose an option for each child, in all ways that are worth their cost."""
        windows = [_Window()]
        for options in members:
            grown = (window.joined(option, width) for window in windows for option in options)
            windows = [
                w for w in grown if w.demand <= width * (1 + 1e-9) and w.effort <= self.budget
            ]
            if len(windows) > 4 * _MOST_OPTIONS:
                plain = [w for w in windows if w.is_plain]
                windows = _front(plain, width) + _front(
                    [w for w in windows if not w.is_plain], width
                )
        return windows

    def close(self, window: "_Window", width: int) -> Iterator[_Option]:
        """Yield a window rounded, and, if that loses something, kept as a block."""
        surplus = min(window.supply, width) / window.demand
        block = window.block(width)
        offer, need = math.floor(surplus + 1e-9), math.ceil(1 / surplus - 1e-9)
        if window.is_plain:
            supply, demand = min(block.outputs, width), block.inputs
            piece = (
                Piece(supply // demand, 1) if supply >= demand else Piece(1, -(-demand // supply))
            )
            yield _Option(piece, piece.outputs / piece.inputs, window.cost, window.checks)
        else:
            steps = {offer, offer - 1, 1} - {0, -1} if offer else set()
            pieces = [Piece(size, 1) for size in steps] + [
                Piece(1, max(need, 2)),
                Piece(1, need + 1),
            ]
            for piece in pieces:
                check = Check(block, piece)
                known = self.results.get(check)
                cost = window.cost + (0 if known else check.cost)
                if known is not False and cost <= self.budget:
                    yield _Option(
                        piece, piece.outputs / piece.inputs, cost, window.checks | {check}
                    )
        if surplus > (offer or 1 / need) * (1 + 1e-9) or not window.is_plain:
            yield _Option(block, surplus, window.cost, window.checks)


class _Window(NamedTuple):
    """A choice of options for some of a window's children."""

    parts: tuple[Piece, ...] = ()
    supply: float = 1
    demand: float = 1
    outputs: int = 1
    inputs: int = 1
    cost: int = 0
    checks: frozenset[Check] = frozenset()
    is_plain: bool = True

    def joined(self, option: _Option, width: int) -> "_Window":
        piece = option.piece
        if not piece.parts:
            piece = Piece(min(piece.outputs, width), piece.inputs)
        is_idle = piece == Piece(1, 1) or (
            not piece.parts and piece.inputs == 1 and _plain_outputs(self.parts) >= width
        )
        if is_idle:
            return self._replace(cost=self.cost + option.cost, checks=self.checks | option.checks)
        return _Window(
            (*self.parts, piece),
            self.supply * max(option.surplus, 1),
            self.demand / min(option.surplus, 1),
            self.outputs * piece.outputs,
            self.inputs * piece.inputs,
            self.cost + option.cost,
            self.checks | option.checks,
            self.is_plain and not piece.parts,
        )

    @property
    def effort(self) -> int:
        return self.cost + (0 if self.is_plain else self.inputs**2 * (8 + self.inputs // 48))

    def block(self, width: int) -> Piece:
        return Piece(self.outputs, self.inputs, width, tuple(sorted(self.parts)))


def _plain_outputs(parts: tuple[Piece, ...]) -> int:
    return math.prod(part.outputs for part in parts if not part.parts)


def _rounded(outputs: int, inputs: int) -> _Option:
    return _Option(Piece(outputs, inputs), outputs / inputs)


def _front(windows: list[_Window], width: int) -> list[_Window]:
    kept: list[_Window] = []
    for window in sorted(windows, key=lambda w: (w.effort, w.demand, -w.supply)):
        if not any(
            k.demand <= window.demand and k.supply >= min(width, window.supply) for k in kept
        ):
            kept.append(window)
    return kept


def _best(options: list[_Option]) -> list[_Option]:
    def effort(option: _Option) -> int:
        inputs = option.piece.inputs if option.piece.parts else 0
        return option.cost + inputs**2 * (8 + inputs // 48)

    kept: list[_Option] = []
    for option in sorted(options, key=lambda each: (effort(each), -each.surplus)):
        if not kept or option.surplus > kept[-1].surplus * (1 + 1e-9):
            kept.append(option)
    return kept if len(kept) <= _MOST_OPTIONS else kept[:2] + kept[2 - _MOST_OPTIONS :]


def _holds(check: Check, algebra: ModularAlgebra) -> bool:
    block, rounded = check
    rows, columns = check.shape
    if rows < columns:
        return False
    whole = Piece(
        rows, columns, block.width, (*block.parts, Piece(rounded.inputs, rounded.outputs))
    )
    matrix = _value(whole, 1, columns + 8, algebra)[0]
    return modular_rank(matrix) == columns


def _value(piece: Piece, count: int, most: int, algebra: ModularAlgebra) -> Array:
    """Return `count` generic combinations of a piece's channels, as (count, outputs, inputs)."""
    if not piece.parts:
        return algebra.draw(count, piece.outputs, piece.inputs)
    value = np.ones((piece.width, 1, 1), dtype=np.int64)
    for part in piece.parts:
        factor = _value(part, piece.width, most, algebra)
        value = algebra.reduce(value[:, :, None, :, None] * factor[:, None, :, None, :])
        value = value.reshape(piece.width, value.shape[1] * value.shape[2], -1)
    return algebra.apply(algebra.draw(count, piece.width), value)
