import dataclasses
import itertools

import numpy as np
import pytest
from scipy.optimize import least_squares

from convac import Architecture, ConvAC, Geometry, coefficient_tensor, cp_rank
from convac.theory.network import network_of
from convac.theory.ranks.dimension import family_dimension
from tests.theory.dense.fit_oracle import dimension, is_fitted, random_tensor
from tests.theory.oracle import random_case, true_rank, true_ranks


@pytest.mark.parametrize("seed", range(24))
def test_no_matricisation_exceeds_the_upper_bound(seed):
    architecture = random_case(seed, entries=2**8)[0].replace(skip_pool="product")
    count = architecture.geometry.patch_count
    sides = (
        s for size in range(1, count // 2 + 1) for s in itertools.combinations(range(count), size)
    )
    highest = max(true_rank(architecture, list(side)) for side in sides)
    rank = cp_rank(architecture)
    assert max(highest, rank.lower) <= rank.upper
    assert rank.lower <= highest or rank.lower_method in ("dimension count", "Jacobian")


def small_tree(seed):
    """A tree whose tensor has at most 81 entries."""
    random = np.random.default_rng([81, seed])
    shapes = [(3, 2), (3, 3), (3, 4), (4, 2), (4, 3), (4, 3), (5, 2), (6, 2)]
    patches, features = shapes[seed % 8]
    geometry = Geometry.sequence(patches, int(random.choice([2, 2, 2, 3, patches])))
    widths = random.integers(1, 7, geometry.depth).tolist()
    sharing = str(random.choice(["none", "none", "full", "window"]))
    return Architecture(geometry, features, widths, sharing=sharing, growth=int(random.integers(3)))


def confirmed(architecture):
    """Whether oracles confirm the family's dimension, the lower bound and the upper bound."""
    rank, network = cp_rank(architecture), network_of(architecture)
    patches, features = architecture.geometry.patch_count, architecture.features

    def shallow(terms):
        return Architecture(Geometry.shallow(patches), features, terms)

    return (
        family_dimension(network, 1e9, np.random.default_rng(0)) == dimension(architecture),
        rank.lower <= true_ranks(architecture).max()
        or dimension(shallow(rank.lower - 1)) < dimension(architecture, any_basis=True),
        rank.upper >= features ** (patches - 1)
        or is_fitted(shallow(rank.upper), random_tensor(architecture, 0), 20),
    )


@pytest.mark.parametrize("seed", range(8))
def test_both_bounds_against_oracles(seed):
    assert all(confirmed(small_tree(seed)))


def residual(tensor, terms, seed):
    """The relative error of the best fit found with so many terms."""

    def error(flat):
        factors = flat.reshape(tensor.ndim, terms, -1)
        operands = [x for axis, f in enumerate(factors) for x in (f, [tensor.ndim, axis])]
        return (np.einsum(*operands, range(tensor.ndim)) - tensor / np.linalg.norm(tensor)).ravel()

    start = np.random.default_rng(seed).normal(0, 0.5, tensor.ndim * terms * len(tensor))
    return np.linalg.norm(least_squares(error, start, max_nfev=100).fun)


@pytest.mark.parametrize(
    ("architecture", "expected"),
    [
        (Architecture.from_decay(2, 2, features=3), 4),
        (Architecture(Geometry.shallow(3), features=3, widths=4), 4),
        (Architecture(Geometry.shallow(3), features=3, widths=1, growth=1), 4),
        (Architecture(Geometry.shallow(3), features=3, widths=9), 5),
        (Architecture(Geometry.sequence(3), features=3, widths=9), 5),
    ],
    ids=repr,
)
def test_exact_ranks_are_those_of_a_numerical_fit(architecture, expected):
    rank = cp_rank(architecture)
    assert (rank.lower, rank.upper) == (expected, expected)
    model = ConvAC(architecture, weights="signed").double()
    model.set_weights(np.random.default_rng(0).normal(size=architecture.parameter_count))
    tensor = coefficient_tensor(model)
    assert any(residual(tensor, expected, seed) < 1e-6 for seed in range(6))
    assert residual(tensor, expected - 1, 0) > 1e-4


def test_both_typical_ranks_of_2_x_2_x_2():
    rank = cp_rank(Architecture(Geometry.shallow(3), features=2, widths=4))
    assert (rank.lower, rank.upper, rank.upper_method) == (2, 3, "maximal rank")


@pytest.mark.parametrize("seed", range(12))
def test_a_familys_dimension_is_the_rank_of_finite_differences(seed):
    architecture = random_case(seed, entries=2**6)[0].replace(skip_pool="product")
    model = ConvAC(architecture, "one-hot", "signed").double()
    random = np.random.default_rng(seed)
    weights = random.choice([-1, 1], model.plan.weight_count) * random.uniform(
        0.5, 1.5, model.plan.weight_count
    )

    def at(point):
        return coefficient_tensor(dataclasses.replace(model.snapshot(), weights=point)).ravel()

    steps = 1e-5 * random.normal(size=(66, len(weights)))
    jacobian = np.array([at(weights + step) - at(weights - step) for step in steps])
    found = family_dimension(network_of(architecture), 1e9, random)
    assert found == np.linalg.matrix_rank(jacobian, rtol=1e-7)


def test_real_size():
    rank = cp_rank(Architecture.from_decay(10, 3, features=4))
    assert rank.exact and rank.lower == 3**512


def test_a_network_that_is_no_tensor_is_refused():
    with pytest.raises(ValueError, match="skip_pool='average'"):
        cp_rank(Architecture.from_decay(2, 1, growth=1, skip_pool="average"))
