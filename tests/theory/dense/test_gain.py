import math
from fractions import Fraction

import numpy as np
import pytest

from convac import Architecture, ConvAC, Geometry, dense_gain
from convac.theory.dense.gain import parameter_ratio
from convac.theory.dense.printed import printed_values
from tests.theory.dense.fit_oracle import is_fitted, random_tensor
from tests.theory.oracle import true_rank, true_ranks


def standard(architecture, first):
    widths = [math.ceil(Fraction(first * w, architecture.widths[0])) for w in architecture.widths]
    features = architecture.features + (architecture.skip_pool == "average")
    return Architecture(architecture.geometry, features, widths, sharing=architecture.sharing)


def least_width(architecture):
    """The least first width whose rank is as high across every partition."""
    ranks, first = true_ranks(architecture), 1
    while (true_ranks(standard(architecture, first)) < ranks).any():
        first += 1
    return first


def random_network(seed):
    rng = np.random.default_rng(seed)
    geometry = [
        Geometry.sequence(4),
        Geometry.sequence(4),
        Geometry.sequence(5),
        Geometry.sequence(6, 3),
        Geometry.shallow(4),
        Geometry.blend(Geometry.square(4), Geometry.mirror(4)),
    ][seed % 6]
    features = int(rng.integers(2, 5 if geometry.patch_count == 4 else 4))
    options = {
        "widths": rng.integers(1, 5, geometry.depth).tolist(),
        "growth": int(rng.integers(1, 4)),
        "sharing": str(rng.choice(["none", "none", "full", "window"])),
        "block_size": int(rng.choice([1, 1, 1, 2])),
    }
    if rng.random() < 0.15:
        options |= {"widths": features, "skip_merge": "add"}
    if rng.random() < 0.15 and geometry.is_tree and geometry.patch_count == 4:
        options["skip_pool"] = "average"
    return Architecture(geometry, features, **options)


@pytest.mark.parametrize("seed", range(48))
def test_bounds_contain_the_width_that_brute_force_demands(seed):
    architecture = random_network(seed)
    gain = dense_gain(architecture)
    demanded = least_width(architecture)
    assert gain.counted or gain.width_lower <= demanded
    assert demanded <= gain.strong_widths[1] <= gain.weak_widths[1] <= gain.width_upper
    if gain.witness:
        narrower = standard(architecture, gain.width_lower - 1)
        reached, allowed = gain.witness_ranks
        assert true_rank(architecture, gain.witness) >= reached > allowed
        assert allowed >= true_rank(narrower, gain.witness)


@pytest.mark.parametrize(("features", "width", "lower", "upper"), [(4, 1, 4, 5), (2, 2, 2, 2)])
def test_two_levels_with_one_skip(features, width, lower, upper):
    gain = dense_gain(Architecture.from_decay(2, width, growth=1, features=features))
    assert (gain.lower, gain.upper) == (lower, upper)
    assert gain.exact and gain.weak == gain.strong == (lower, lower)
    assert isinstance(gain.lower, Fraction)


@pytest.mark.parametrize(
    ("architecture", "width", "is_counted"),
    [
        (Architecture.from_decay(2, 1, growth=1, features=4), 4, False),
        (Architecture(Geometry.shallow(3), 3, 1, growth=1), 4, True),
        (Architecture(Geometry.sequence(4), 3, (3, 1), growth=1), 10, False),
        (Architecture(Geometry.shallow(2), 2, 5, growth=1), 2, False),
        (Architecture(Geometry.shallow(2), 2, 1, growth=1, skip_pool="average"), 3, False),
    ],
    ids=repr,
)
def test_one_value_is_the_least_width_that_a_numerical_fit_needs(architecture, width, is_counted):
    gain, target = dense_gain(architecture), random_tensor(architecture, 0)
    assert gain.exact and gain.width_lower == width and bool(gain.counted) == is_counted
    assert is_fitted(standard(architecture, width), target, 6)
    assert not is_fitted(standard(architecture, width - 1), target, 1)


def test_the_weak_gain_exceeds_the_strong_one_where_two_ranks_are_typical():
    architecture = Architecture(Geometry.shallow(3), 2, 1, growth=1)
    gain = dense_gain(architecture)
    assert (gain.strong, gain.weak, gain.exact) == ((2, 2), (3, 3), False)
    assert "strong: 2; weak: 3" in str(gain)
    # A real 2 x 2 x 2 tensor has rank 2 if its pencil has real eigenvalues, and otherwise 3.
    pencils = (random_tensor(architecture, seed).reshape(2, 2, 2) for seed in range(40))
    kinds = {np.isrealobj(np.linalg.eigvals(np.linalg.solve(*pencil))) for pencil in pencils}
    assert kinds == {True, False}


@pytest.mark.parametrize("sharing", ["none", "full"])
def test_averaged_skips_are_matched_with_the_constant_as_a_feature(sharing):
    architecture = Architecture.from_decay(2, 1, growth=1, skip_pool="average", sharing=sharing)
    gain = dense_gain(architecture)
    assert gain.exact and gain.width_lower == gain.width_upper == 4 and "the constant" in str(gain)
    assert least_width(architecture) == 3  # no partition shows it
    target = random_tensor(architecture, 0)
    assert is_fitted(standard(architecture, 4), target, 6)
    assert not is_fitted(standard(architecture, 3), target, 1)
    assert "product skips" in gain.printed["Theorem 5.1"].unmet


def test_an_average_costs_a_channel_for_each_child():
    gain = dense_gain(Architecture(Geometry.sequence(64), 2, 4, growth=1, skip_pool="average"))
    assert gain.exact and gain.width_lower == 4 + 2 * 4 + 1


@pytest.mark.parametrize("growth", [0, 1, 2])
def test_real_size(growth):
    gain = dense_gain(Architecture.from_decay(10, 64, growth=growth))
    assert gain.exact and gain.lower == 1 + growth
    assert (gain.parameter_ratio is None) == (growth == 0)


def test_a_model_gains_only_from_independent_features():
    architecture = Architecture.from_decay(2, 1, growth=1, features=4)
    assert dense_gain(ConvAC(architecture, "categorical", levels=2)).lower == 2


def test_an_architectures_gain_is_not_given_as_a_models():
    architecture = Architecture.from_decay(2, 2, growth=1)
    for show in str, repr:
        assert "model's own may need less" in show(dense_gain(ConvAC(architecture, "one-hot")))
        assert "model" not in show(dense_gain(architecture))


def test_parameter_ratio_counts_real_weights():
    architecture = Architecture.from_decay(3, 4, 0.5, 2, features=3, outputs=5)
    plain = 8 * 3 * 4 + 4 * 4 * 2 + 2 * 2 * 1 + 1 * 5
    wide = 8 * 3 * 6 + 4 * 6 * 3 + 2 * 3 * 2 + 2 * 5
    added = 4 * 2 * 3 + 2 * 1 * (4 + 3) + 5 * (2 + 4)
    assert parameter_ratio(architecture, Fraction(3, 2)) == Fraction(wide - plain, added)


def test_printed_values_name_their_unmet_conditions():
    printed = printed_values(Architecture.from_decay(3, 4, 2, 2), Fraction(2))
    assert printed["Equation 13"].value == 4**4 * 8**2 * 16
    assert printed["Theorem 5.1"].unmet == ("r <= M", "lambda <= 1")
    assert "k = 1" in printed["Theorem 5.2"].unmet
    uneven = Architecture(Geometry.square((8, 8)), widths=(1, 2, 3), growth=1)
    assert all(said.value is None for said in dense_gain(uneven).printed.values())


def test_a_printed_value_is_never_the_answer():
    gain = dense_gain(Architecture.from_decay(2, 1, growth=1, features=4))
    answer, printed = str(gain).split("As printed in the paper")
    assert "weak and strong: 4\n" in answer and "Theorem" not in answer
    assert "Theorem 5.3: strong gain 2 (conditions met)" in printed


def test_decays_that_give_integer_widths():
    assert Architecture.from_decay(3, 9, 1 / 3).widths == (9, 3, 1)
    assert Architecture.from_decay(3, 4, Fraction(3, 2)).widths == (4, 6, 9)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Architecture.from_decay(3, 6, 0.5), "gives 1.5 channels at level 2"),
        (lambda: Architecture.from_decay(3, 1.5), "width must be an integer"),
        (lambda: Architecture.from_decay(3, 4, math.nan), "decay must be a positive number"),
        (lambda: Architecture.from_decay(2, 4, 1, 1, skip_merge="add"), "cannot be added"),
        (lambda: dense_gain(Architecture.from_decay(2, 1, 1, 1, skip_pool="max")), "skip_pool"),
        (
            lambda: dense_gain(
                Architecture(Geometry.sequence(5), growth=1, skip_pool="average", sharing="full")
            ),
            "one size of window",
        ),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()
