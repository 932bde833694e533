"""Upper bounds, by counting the functions of one side that the output can be written in.

They hold for all weights and all features, so sharing can only lower the rank.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from convac.theory.ranks.overlaps.circuit import Circuit, Gate, Sides


class _Spans(NamedTuple):
    rank: int
    """Bounds the rank of each of a gate's channels."""
    spaces: tuple[int, ...]
    """Bound the dimension that the columns of all its channels span, and the rows."""


def span_bound(circuit: Circuit, sides: Sides) -> int:
    """Add the ranks at sums and multiply them at products, up to the size of each gate's matrix."""
    spans: list[_Spans] = []
    for gate in circuit.gates:
        channels = 1 if gate is circuit.gates[-1] else gate.channels
        counts = sides.counts(gate.patches)
        if sides.is_mixed(gate.patches):
            rank, spaces = _spans(gate, circuit, spans, sides)
        else:
            rank, spaces = 1, counts
        rank = min(rank, *spaces, *counts)
        most = (min(*pair, channels * rank) for pair in zip(spaces, counts, strict=True))
        spans.append(_Spans(rank, tuple(most)))
    return spans[-1].rank


def _spans(gate: Gate, circuit: Circuit, spans: list[_Spans], sides: Sides) -> _Spans:
    """Bound a gate that depends on both sides, from its inputs.

    The columns of a product lie in the span of the products of its factors' columns, and those of a
    sum in the sum of its terms' spans. A convolution adds up all the channels of each input.
    """
    if gate.kind == "product":
        ranks, spaces = zip(*(spans[each] for each in gate.inputs), strict=True)
        return _Spans(math.prod(ranks), tuple(map(math.prod, zip(*spaces, strict=True))))
    # All the summands of one side add up to one term, whose other factor is the constant.
    rank, totals, lone = 0, [0, 0], set()
    for each in gate.inputs:
        below, (own, spaces) = circuit.gates[each], spans[each]
        if sides.is_mixed(below.patches):
            rank += min(own * below.channels, *spaces) if gate.kind == "convolution" else own
            totals = [total + space for total, space in zip(totals, spaces, strict=True)]
        else:
            side = int(bool(below.patches & sides.patches[1]))
            totals[side] += spaces[side]
            lone.add(side)
    return _Spans(rank + len(lone), (totals[0] + (1 in lone), totals[1] + (0 in lone)))


def monomial_bound(circuit: Circuit, sides: Sides) -> int:
    """Count the monomials in the one-sided channels that mixed gates read.

    A gate is *mixed* if it depends on both sides. All that the mixed gates know of I comes through
    such channels, so the output is a polynomial in them whose coefficients depend on J alone. Each
    monomial is one separable term, and likewise with the sides exchanged.
    """
    mixed = {at: gate for at, gate in enumerate(circuit.gates) if sides.is_mixed(gate.patches)}
    read = {each for gate in mixed.values() for each in gate.inputs} - mixed.keys()
    return min(
        count
        for patches in sides.patches
        for count in _monomials(
            circuit, sides, mixed, [at for at in read if circuit.gates[at].patches & patches]
        )
    )


def _monomials(
    circuit: Circuit, sides: Sides, mixed: dict[int, Gate], variables: list[int]
) -> Iterator[int]:
    """Yield counts of the monomials in some gates' channels.

    In n variables of one layer, there are C(n + d, d) of degree at most d. The early layers have
    high degrees but few patches, so each count takes one more of them as an arbitrary function of
    its patches, whose templates are counted instead.
    """
    by_layer = defaultdict(list)
    for at in variables:
        by_layer[circuit.gates[at].layer].append(at)
    layers = [by_layer[layer] for layer in sorted(by_layer)]
    degrees = [_degree(mixed, layer) for layer in layers]
    for replaced in range(len(layers) + 1):
        known = circuit.patches_of(at for layer in layers[:replaced] for at in layer)
        count = sides.templates(known)
        for layer, degree in zip(layers[replaced:], degrees[replaced:], strict=True):
            gates = (circuit.gates[at] for at in layer)
            unknown = sum(gate.channels for gate in gates if gate.patches & ~known)
            count *= math.comb(unknown + degree, degree)
        yield count


def _degree(mixed: dict[int, Gate], variables: list[int]) -> int:
    """Return the output's degree in the channels of some gates."""
    degrees = dict.fromkeys(variables, 1)
    for number, gate in mixed.items():
        below = [degrees.get(each, 0) for each in gate.inputs]
        degrees[number] = degree = sum(below) if gate.kind == "product" else max(below)
    return degree
