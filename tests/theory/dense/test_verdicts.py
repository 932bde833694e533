"""Each statement of the dense-connectivity paper, with its counterexample by brute force."""

import functools
from fractions import Fraction

import numpy as np
import pytest

from convac import Architecture, ConvAC, Geometry, coefficient_tensor, cp_rank
from convac.theory.dense.decomposition import dense_decomposition
from convac.theory.dense.printed import printed_values
from convac.theory.dense.verdicts import verdicts
from tests.theory.oracle import true_rank

EXPECTED = {
    "Matricisation index": (False, "land in 4 cells; with d_2i in the column, in 16"),
    "Equation 4": (True, ""),
    "Proposition 1": (True, ""),
    "Equation 5": (True, ""),
    "Equations 8 and 9": (False, ""),
    "Equations 8 and 9, repaired": (True, ""),
    "Skip window": (False, "6 is printed; it is w^jump = 8"),
    "Proposition 2": (True, "from 1 to 9"),
    "Remark 1, averaged residuals": (True, ""),
    "Remark 1, unpooled residuals": (False, "it is that of W + I"),
    "Lemma 1, independent factors": (True, "rank 4"),
    "Lemma 1, shared factors": (False, "rank 3"),
    "Lemma 2": (True, "multiply to 6"),
    "Lemma 3, even order": (True, "rank 9"),
    "Lemma 3, odd order": (False, "64 of 64"),
    "Corollary 1": (True, "add up to 9, and the first two to 5"),
    "Equation 13": (True, "the bound is 8, the CP rank 4"),
    "Equation 14": (True, "the bound is 32, the CP rank 16 to 17"),
    "Equation 15": (False, "the bound is 2, the CP rank 4"),
    "Theorem 5.1": (False, "gain 1 is printed, but I = {0, 1} has rank 4"),
    "Theorem 5.2": (False, "gain 2 is printed, but I = {0, 2} has rank 9"),
    "Theorem 5.3": (False, "gain 2 is printed, but I = {0, 2} has rank 16"),
    "P(L, r, lambda, k)": (False, "17 are printed, and there are 16"),
    "Proposition 3": (False, "at least 17/3 is printed, and the ratio is 3"),
}


@functools.cache
def found():
    return {verdict.statement: verdict for verdict in verdicts()}


@pytest.mark.parametrize("statement", EXPECTED)
def test_verdict(statement):
    agrees, evidence = EXPECTED[statement]
    assert found()[statement].agrees == agrees
    assert evidence in found()[statement].evidence


def pairs(width, features, **options):
    return Architecture.from_decay(2, width, features=features, **options)


@pytest.mark.parametrize(
    ("features", "width", "side", "rank", "needed"),
    [(2, 2, [0, 1], 4, 4), (3, 1, [0, 2], 9, 3), (4, 1, [0, 2], 16, 4)],
    ids=["5.1", "5.2", "5.3"],
)
def test_the_theorems_counterexamples(features, width, side, rank, needed):
    assert true_rank(pairs(width, features, growth=1), side) == rank
    assert true_rank(pairs(needed - 1, features), side) < rank
    assert true_rank(pairs(needed, features), side) == rank


def test_the_ranks_behind_the_other_verdicts():
    assert true_rank(pairs(1, 2), [0, 2]) == 1
    assert true_rank(pairs(1, 2, growth=1, skip_pool="average"), [0, 2]) == 9
    assert true_rank(Architecture(Geometry.shallow(4), 2, 4, sharing="full"), [0, 2]) == 3
    assert true_rank(pairs(2, 4), [0, 2]) == 4
    assert true_rank(pairs(1, 2, growth=1), [0, 2]) == 4
    assert ConvAC(pairs(1, 2, growth=1)).weight.numel() == 16


@pytest.mark.parametrize("seed", range(10))
def test_equations_13_and_14_are_upper_bounds(seed):
    rng = np.random.default_rng(seed)
    network = Architecture(Geometry.sequence(8), 4, rng.integers(1, 5, 3).tolist())
    for statement, growth in ("Equation 13", 0), ("Equation 14", 1):
        each = network.replace(growth=growth)
        assert cp_rank(each).upper <= printed_values(each, Fraction(1))[statement].value


@pytest.mark.parametrize(("width", "decay", "growth"), [(1, 1, 1), (4, Fraction(1, 2), 2)])
def test_proposition_3_holds_for_widths_that_continue_below_the_input(width, decay, growth):
    def count(first, growth):
        r = {level: first * Fraction(decay) ** level for level in range(-growth, 3)}
        read = {level: sum(r[level - 1 - back] for back in range(growth + 1)) for level in (1, 2)}
        return 2 * 4 * r[0] + sum((4 >> level) * r[level] * read[level] for level in read) + r[2]

    ratio = (count(2 * width, 0) - count(width, 0)) / (count(width, growth) - count(width, 0))
    network = Architecture.from_decay(2, width, decay, growth)
    assert ratio >= printed_values(network, Fraction(2))["Proposition 3"].value


@pytest.mark.parametrize(("skip_merge", "rank"), [("concat", 2), ("add", 4)])
def test_the_terms_of_a_decomposition(skip_merge, rank):
    model = ConvAC(pairs(2, 2, growth=2, outputs=2, skip_merge=skip_merge), weights="signed")
    model.set_weights(np.random.default_rng(0).normal(size=model.plan.weight_count))
    terms = dense_decomposition(model, output=1)
    assert list(terms) == [1, 0, -1]
    np.testing.assert_allclose(sum(terms.values()), coefficient_tensor(model, 1), atol=1e-12)
    assert np.argwhere(terms[-1]).tolist() == [[0] * 4, [1] * 4]
    assert np.linalg.matrix_rank(terms[0].transpose(0, 2, 1, 3).reshape(4, 4)) == rank
