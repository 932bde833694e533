"""A network written out gate by gate, with the patches that each gate depends on."""

import functools
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias, final

import numpy as np

from convac.aliases import Mask
from convac.structure.plan import Block, Plan, Weights
from convac.structure.regions import Indices
from convac.structure.walk import walk
from convac.theory.algebras import ListOfRows

PatchSet: TypeAlias = int
"""A set of patches: bit p is patch p."""
_Row: TypeAlias = tuple[int, ...]
"""The gates whose channels a row concatenates. `~gate` stands for as many zeros."""
_MOST_PATCHES, _MOST_TAPS = 2**14, 2**21
"""Each gate lists its patches and its inputs. Past these, no circuit is written out."""


class Gate(NamedTuple):
    """One channel group of one region. The first gates are the patches, in order."""

    kind: Literal["patch", "convolution", "merge", "product", "average"]
    """A maximum is recorded as an average, which reads the same patches."""
    channels: int
    patches: PatchSet
    inputs: tuple[int, ...] = ()
    matrix: tuple[Block, int] | None = None
    columns: tuple[int, ...] = ()
    """Where the matrix's columns start for each input."""
    layer: int = -1
    """The number of the last convolution before it, or in it."""


@final
class Circuit(ListOfRows[_Row]):
    """Records the walk of a plan. Inputs come before their gates, and the output is last."""

    def __init__(self, plan: Plan) -> None:
        self.gates = [Gate("patch", plan.features, 1 << patch) for patch in range(plan.leaves)]
        self.layers: list[list[int]] = []
        """The gates of each convolution, then of the output layer."""
        leaves: list[_Row] = [(patch,) for patch in range(plan.leaves)]
        walk(plan, self, leaves)

    def convolve(self, groups: Sequence[list[_Row]], weights: Weights) -> list[_Row]:
        block, made = weights.block, []
        self.layers.append([])
        for number, *rows in zip(weights.index.tolist(), *groups, strict=True):
            inputs, columns, start = [], [], 0
            for gate in itertools.chain(*rows):
                if gate >= 0:
                    inputs.append(gate)
                    columns.append(start)
                start += self.gates[max(gate, ~gate)].channels
            made.append(
                self._add(
                    Gate("convolution", block.rows, 0, (*inputs,), (block, number), (*columns,))
                )
            )
        self.layers[-1] += [gate for (gate,) in made]
        return made

    def merge(self, summands: Sequence[list[_Row]], weights: Weights) -> list[_Row]:
        block = weights.block
        return [
            self._add(Gate("merge", block.rows, 0, sum(rows, ()), (block, number)))
            for number, *rows in zip(weights.index.tolist(), *summands, strict=True)
        ]

    def combine(self, rows: Iterable[_Row], kind: str) -> _Row:
        inputs = tuple(gate for (gate,) in rows)
        channels = self.gates[inputs[0]].channels
        return self._add(Gate("product" if kind == "product" else "average", channels, 0, inputs))

    def unfold(self, groups: Sequence[list[_Row]], neighbours: Indices) -> list[_Row]:
        gates = np.hstack([np.array(group) for group in groups])
        padded = np.vstack([gates, ~gates[:1]])  # EMPTY counts from the end
        return list(map(tuple, padded[neighbours].reshape(len(neighbours), -1).tolist()))

    def kronecker(self, factors: Sequence[list[_Row]]) -> list[_Row]:
        raise AssertionError("full cores have no kernel")

    def _add(self, gate: Gate) -> _Row:
        patches = self.patches_of(gate.inputs)
        self.gates.append(gate._replace(patches=patches, layer=len(self.layers) - 1))
        return (len(self.gates) - 1,)

    def patches_of(self, gates: Iterable[int]) -> PatchSet:
        """Return the patches that some gates depend on."""
        return functools.reduce(operator.or_, (self.gates[gate].patches for gate in gates), 0)

    def below(self, outputs: Iterable[int]) -> list[int]:
        """Return some gates and all that they are computed from, in order."""
        found = set(newest := set(outputs))
        while newest := {each for gate in newest for each in self.gates[gate].inputs} - found:
            found |= newest
        return sorted(found)


def circuit_of(plan: Plan) -> Circuit | None:
    """Write out a plan, unless it is too large."""
    taps = sum(len(s.reads) * s.neighbours.size for s in plan.steps if s.neighbours is not None)
    return Circuit(plan) if plan.leaves <= _MOST_PATCHES and taps <= _MOST_TAPS else None


@final
class Sides:
    """The patches of I and of J, and how many templates each has."""

    def __init__(self, mask: Mask, dimensions: Indices) -> None:
        self.dimensions: list[int] = dimensions.tolist()
        in_i, varies = mask.ravel(), dimensions > 1
        self.patches = _as_set(in_i & varies), _as_set(~in_i & varies)
        self._by_dimension = {each: _as_set(dimensions == each) for each in {*self.dimensions}}

    @property
    def full_rank(self) -> int:
        """The rank of an unrestricted function: the templates of the smaller side."""
        return min(map(self.templates, self.patches))

    def templates(self, patches: PatchSet) -> int:
        """Count the ways to give each of some patches a template."""
        count = 1
        for dimension, those in self._by_dimension.items():
            count *= dimension ** (patches & those).bit_count()
        return count

    def counts(self, patches: PatchSet) -> tuple[int, int]:
        """Return the rows and the columns of a function of some patches."""
        return self.templates(patches & self.patches[0]), self.templates(patches & self.patches[1])

    def is_mixed(self, patches: PatchSet) -> bool:
        """Whether some patches lie on both sides."""
        return bool(patches & self.patches[0] and patches & self.patches[1])


def members(patches: PatchSet) -> Iterator[int]:
    """Yield the patches of a set.

    >>> list(members(0b1010))
    [1, 3]
    """
    while patches:
        lowest = patches & -patches
        yield lowest.bit_length() - 1
        patches ^= lowest


def _as_set(chosen: Mask) -> PatchSet:
    return int.from_bytes(np.packbits(chosen, bitorder="little").tobytes(), "little")
