"""Recompute a verdict on each statement of the dense-connectivity paper.

One counterexample refutes a statement. One that agrees is only checked on the case shown.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from convac.aliases import Array
from convac.structure.architecture import Architecture
from convac.structure.geometry import Geometry
from convac.theory.algebras import PRIME, modular_rank
from convac.theory.dense.decomposition import dense_decomposition
from convac.theory.dense.gain import dense_gain, parameter_ratio
from convac.theory.dense.polynomial import expand
from convac.theory.dense.printed import printed_values
from convac.theory.ranks.cp import cp_rank
from convac.theory.ranks.separation import separation_rank
from convac.theory.snapshot import Snapshot
from convac.theory.tensors import coefficient_tensor, matricize, super_diagonal

Random = np.random.Generator


class Verdict(NamedTuple):
    statement: str
    agrees: bool
    evidence: str


def verdicts() -> list[Verdict]:
    """Test each statement, with windows of 2, unshared weights and patches counted from 0."""
    checks: list[Callable[[Random], Iterator[Verdict]]] = [
        _matricisation,
        _shallow,
        _hierarchical,
        _skip_window,
        _average_skips,
        _residuals,
        _lemmas,
        _cp_bounds,
        _gains,
        _parameters,
    ]
    random = np.random.default_rng(0)
    return [verdict for check in checks for verdict in check(random)]


def _matricisation(random: Random) -> Iterator[Verdict]:
    entries = list(itertools.product(range(2), repeat=4))
    printed = len({(d[0::2], d[0::2]) for d in entries})
    repaired = len({(d[0::2], d[1::2]) for d in entries})
    evidence = f"a typo: 16 entries land in {printed} cells; with d_2i in the column, in {repaired}"
    yield Verdict("Matricisation index", printed == len(entries), evidence)


def _shallow(random: Random) -> Iterator[Verdict]:
    for statement, growth in ("Equation 4", 0), ("Proposition 1", 1):
        model = _drawn(Architecture(Geometry.shallow(3), 2, 3, growth=growth), random)
        rows, output = _blocks(model)
        formula = _terms(output[0, 0, :3], *rows) + growth * super_diagonal(output[0, 0, -2:], 3)
        yield _compared(statement, formula, model, "M = 2, N = 3, Z = 3")


def _hierarchical(random: Random) -> Iterator[Verdict]:
    model = _drawn(Architecture.from_decay(2, 2), random)
    first, second, output = _blocks(model)
    phi = [[_terms(row, *first[2 * j : 2 * j + 2]) for row in second[j]] for j in range(2)]
    yield _compared("Equation 5", _terms(output[0, 0], *phi), model, "M = r = 2, L = 2")

    model = _drawn(Architecture.from_decay(2, 2, growth=1), random)
    first, second, output = _blocks(model)
    phi = [
        [_terms(w[:2], *first[2 * j : 2 * j + 2]) + super_diagonal(w[2:], 2) for w in second[j]]
        for j in range(2)
    ]
    main, skipped = _terms(output[0, 0, :2], *phi), output[0, 0, 2:]
    yield _compared("Equations 8 and 9", main + super_diagonal(skipped, 4), model, "M = r = L = 2")
    repaired = _terms(skipped, *first)
    agrees = np.allclose(dense_decomposition(model)[0], repaired)
    case = "the skip term as products of the tensors two layers down"
    verdict = _compared("Equations 8 and 9, repaired", main + repaired, model, case)
    yield verdict._replace(agrees=verdict.agrees and agrees)


def _skip_window(random: Random) -> Iterator[Verdict]:
    jump = 3
    levels = Architecture.from_decay(4, 1, skips=[(-1, jump)]).plan.levels
    window = len(levels[0].first_link.rows) // len(levels[jump].first_link.rows)
    evidence = f"w = 2, jump {jump}: a window of {2 * jump} is printed; it is w^jump = {window}"
    yield Verdict("Skip window", window == 2 * jump, evidence)


def _average_skips(random: Random) -> Iterator[Verdict]:
    plain = _drawn(Architecture.from_decay(2, 1), random)
    dense = _extended(plain, plain.architecture.replace(growth=1, skip_pool="average"), random)
    verdict = _compared("Proposition 2", expand(dense).top, plain, "the part of top degree")
    before, after = (separation_rank(each.architecture, [0, 2]).lower for each in (plain, dense))
    rise = f"; yet for M = 2, r = 1 the interleaved rank goes from {before} to {after}"
    yield verdict._replace(evidence=verdict.evidence + rise)


def _residuals(random: Random) -> Iterator[Verdict]:
    plain = _drawn(Architecture.from_decay(2, 2), random)
    pooled = plain.architecture.replace(growth=1, skip_pool="average", skip_merge="add")
    top = expand(_extended(plain, pooled, random)).top
    yield _compared("Remark 1, averaged residuals", top, plain, "the part of top degree")

    plain = _drawn(Architecture.from_decay(1, 2, block_size=2), random)
    unpooled = plain.architecture.replace(skips=[(-1, 1)], skip_merge="add")
    statement, top = "Remark 1, unpooled residuals", expand(_extended(plain, unpooled, random)).top
    verdict = _compared(statement, top, plain, "the part of top degree")
    _blocks(plain)[0][:] += np.eye(2)
    repair = "is" if np.allclose(coefficient_tensor(plain), top) else "is not"
    yield verdict._replace(evidence=f"{verdict.evidence}; it {repair} that of W + I")


def _lemmas(random: Random) -> Iterator[Verdict]:
    for factors, sharing in ("independent", "none"), ("shared", "full"):
        shallow = Architecture(Geometry.shallow(4), features=2, widths=4, sharing=sharing)
        rank = separation_rank(shallow, [0, 2])
        evidence = f"M = 2, order 4, Z = 4: the matricisation has rank {rank}"
        yield Verdict(f"Lemma 1, {factors} factors", rank.lower == 4, evidence)

    def tensor(terms: int, order: int) -> Array:
        return _terms(np.ones(terms, dtype=int), *random.integers(-99, 99, (order, terms, 3)))

    def rank_of(tensor: Array) -> int:
        return modular_rank(matricize(tensor, "interleaved") % PRIME)

    product = rank_of(np.multiply.outer(tensor(2, 2), tensor(3, 2)))
    yield Verdict("Lemma 2", product == 6, f"ranks 2 and 3 multiply to {product}")
    first, second, third = (tensor(terms, 4) for terms in (2, 3, 4))
    whole, part = rank_of(first + second + third), rank_of(first + second)
    evidence = f"M = 3, order 4: 5 + 4 terms have rank {whole}"
    yield Verdict("Lemma 3, even order", whole == 9, evidence)
    reached = _tangent_dimension(side=4, terms=7, random=random)
    evidence = f"4 x 4 x 4, Z1 + Z2 = 8: sums of 7 terms already fill {reached} of 64 dimensions"
    yield Verdict("Lemma 3, odd order", reached < 64, evidence)
    evidence = f"ranks 2, 3 and 4 add up to {whole}, and the first two to {part}"
    yield Verdict("Corollary 1", whole != 9 or part == 5, evidence)


def _tangent_dimension(side: int, terms: int, random: Random) -> int:
    """Return the rank of the Jacobian of a sum of terms of order 3, at a random point."""
    derivatives = [
        _terms(np.ones(1, dtype=int), *[[unit] if a == axis else [f] for a, f in enumerate(term)])
        for term in random.integers(0, 999, (terms, 3, side))
        for axis in range(3)
        for unit in np.eye(side, dtype=int)
    ]
    return modular_rank(np.reshape(derivatives, (len(derivatives), -1)))


def _cp_bounds(random: Random) -> Iterator[Verdict]:
    cases = ("Equation 13", 4, 2, 0), ("Equation 14", 4, 1, 1), ("Equation 15", 2, 1, 1)
    for statement, features, width, growth in cases:
        network = Architecture.from_decay(2, width, growth=growth, features=features)
        printed, rank = _printed(network, statement), cp_rank(network)
        evidence = f"M = {features}, r = {width}, L = 2: the bound is {printed}, the CP rank {rank}"
        yield Verdict(statement, rank.lower <= printed, evidence)


def _gains(random: Random) -> Iterator[Verdict]:
    cases = ("Theorem 5.1", 2, 2), ("Theorem 5.2", 3, 1), ("Theorem 5.3", 4, 1)
    for statement, features, width in cases:
        network = Architecture.from_decay(2, width, growth=1, features=features)
        printed, gain = _printed(network, statement), dense_gain(network)
        rank = separation_rank(network, gain.witness or ())
        evidence = (
            f"M = {features}, r = {width}, L = 2: gain {printed} is printed, but I = "
            f"{set(gain.witness or ())} has rank {rank}, which needs a gain of {gain.lower}"
        )
        yield Verdict(statement, gain.lower <= printed, evidence)


def _parameters(random: Random) -> Iterator[Verdict]:
    network = Architecture.from_decay(2, 1, growth=1)
    printed, count = _printed(network, "P(L, r, lambda, k)"), network.parameter_count
    evidence = f"M = 2, r = 1, L = 2: {printed} are printed, and there are {count}"
    yield Verdict("P(L, r, lambda, k)", printed == count, evidence)

    printed, ratio = _printed(network, "Proposition 3"), parameter_ratio(network, 2) or 0
    evidence = f"at least {printed} is printed, and the ratio is {ratio}"
    yield Verdict("Proposition 3", ratio >= printed, f"M = 2, r = 1, L = 2, G = 2: {evidence}")


def _printed(network: Architecture, statement: str) -> Fraction:
    """Return a statement's value at G = 2, for a network that meets its conditions."""
    said = printed_values(network, Fraction(2))[statement]
    assert said.conditions_met and said.value is not None
    return said.value


def _drawn(architecture: Architecture, random: Random) -> Snapshot:
    plan = architecture.plan
    gram = functools.partial(np.tile, np.eye(plan.features), (plan.leaves, 1, 1))
    return Snapshot(architecture, plan, random.normal(size=plan.weight_count), False, gram)


def _extended(plain: Snapshot, architecture: Architecture, random: Random) -> Snapshot:
    """Give a model skips: added ones have weight 1, and concatenated ones random weights."""
    model, old = _drawn(architecture, random), iter(_blocks(plain))
    for block, matrices in zip(model.plan.blocks, _blocks(model), strict=True):
        kept = np.ones(block.shape) if block.role == "merge" else next(old)
        matrices[..., : kept.shape[-1]] = kept
    return model


def _blocks(model: Snapshot) -> list[Array]:
    return [block.of(model.weights) for block in model.plan.blocks]


def _terms(weights: Array, *factors: Array | list[Array]) -> Array:
    """Return the sum over z of weights[z] times the tensor product of each factor's entry z."""
    terms = zip(weights, *factors, strict=True)
    return np.asarray(sum(functools.reduce(np.multiply.outer, term) for term in terms))


def _compared(statement: str, formula: Array, model: Snapshot, case: str) -> Verdict:
    tensor = coefficient_tensor(model)
    gap = np.abs(formula - tensor).max() / np.abs(tensor).max()
    return Verdict(statement, bool(gap < 1e-12), f"{case}: the tensors differ by {gap:.1g}")
