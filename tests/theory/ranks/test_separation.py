import json
import math
from pathlib import Path

import numpy as np
import pytest

from convac import Architecture, ConvAC, Geometry, partition, separation_rank
from convac.theory.network import network_of
from convac.theory.ranks.cuts import min_cut
from convac.theory.ranks.probes import probed_rank
from convac.theory.ranks.rank import Rank
from convac.theory.ranks.saturation import is_saturated
from convac.theory.ranks.separation import upper_bound
from convac.theory.ranks.subtrees import find_subtrees
from convac.theory.snapshot import Snapshot
from convac.theory.text import readable
from tests.theory.oracle import random_case, true_rank

CASES = json.loads(Path(__file__).with_name("cases.json").read_text())


def sequence(window, features, widths, count=1024, **options):
    return Architecture(Geometry.sequence(count, window), features, widths, **options)


def exactly(subject, part, **options):
    rank = separation_rank(subject, part, **options)
    assert rank.exact, rank
    return rank.lower


@pytest.mark.parametrize("case", CASES)
def test_known_cases(case):
    options = {"growth": case["k"], "sharing": "full" if case["shared"] else "none"}
    architecture = sequence(case["window"], case["M"], case["widths"], case["N"], **options)
    rank = separation_rank(architecture, case["I"])
    assert rank.probable and rank.lower == case["rank"] <= rank.upper
    assert true_rank(architecture, case["I"]) == case["rank"]


def test_random_networks_against_brute_force():
    resolved = 0
    for seed in range(2000):
        architecture, side = random_case(seed)
        truth, rank = true_rank(architecture, side), separation_rank(architecture, side)
        quick = separation_rank(architecture, side, effort=0)
        assert quick.lower <= rank.lower <= truth <= rank.upper, (seed, architecture, side)
        assert rank.lower == truth or not rank.probable
        resolved += rank.probable
    assert resolved >= 1980


@pytest.mark.parametrize("features", ["free", "shared", "repeated"])
def test_dependent_features_and_measured_subtrees_against_brute_force(features):
    for seed in range(200):
        architecture, side = random_case(seed)
        if not architecture.is_multilinear:
            continue
        count, random = architecture.geometry.patch_count, np.random.default_rng(seed)
        dimensions = random.integers(1, architecture.features + 1, count if seed % 2 else 1)
        plan = architecture.plan.with_dimensions(np.resize(dimensions, count))
        kinds = {
            "shared_features": features == "shared",
            "repeats_features": features == "repeated",
        }
        unknown = np.full(plan.weight_count, np.nan)  # so no time goes to its own rank
        model = Snapshot(architecture, plan, unknown, gram=None, **kinds)
        truth = true_rank(architecture, side, plan.leaf_dimensions.tolist(), features)
        rank = separation_rank(model, side)
        assert rank.probable and rank.lower == truth <= rank.upper, (seed, architecture, side)

        subtrees = find_subtrees(network_of(model), partition(architecture, side))
        assert probed_rank(network_of(model), subtrees, min_cut(subtrees)[1], 1e7, random) <= truth


def test_saturation_is_claimed_only_where_the_rank_meets_the_cut():
    proved = short = 0
    for seed in range(400):
        random = np.random.default_rng(seed)
        geometry = Geometry.random(12, int(random.integers(2, 5)), seed)
        architecture = Architecture(geometry, 2, random.choice([2, 3, 3, 5, 7], geometry.depth))
        side = sorted(random.permutation(12)[: random.integers(4, 7)].tolist())
        subtrees = find_subtrees(network_of(architecture), partition(12, side))
        upper, ceilings = min_cut(subtrees)
        is_met = true_rank(architecture, side) == upper
        assert is_saturated(subtrees, ceilings, 1e7, random) == is_met, seed
        proved += is_met and not separation_rank(architecture, side, effort=0).exact
        short += not is_met
    assert proved > 20 and short > 0


@pytest.mark.parametrize(("features", "width"), [(2, 2), (2, 3), (2, 16), (3, 2), (3, 7), (4, 16)])
@pytest.mark.parametrize("sharing", ["none", "full"])
def test_closed_forms_at_1024_patches(features, width, sharing):
    def power(count):
        return features**count if sharing == "none" else math.comb(features + count - 1, count)

    def network(window, growth=0):
        return sequence(window, features, width, sharing=sharing, growth=growth)

    for count in (1, 2, 3, 512):
        assert exactly(network(1024), range(count), effort=0) == min(width, power(count))
    assert exactly(network(4), "interleaved", effort=0) == min(width, power(2)) ** 256
    assert exactly(network(2), "interleaved", effort=0) == min(width, features) ** 512
    for growth in (1, 2, 10):
        assert exactly(network(2, growth), "interleaved", effort=0) == features**512
    for window, growth in [(2, 0), (4, 0), (2, 1), (4, 1), (2, 2), (4, 2)]:
        dense = network(window, growth)
        assert exactly(dense, "left-right", effort=0) == dense.virtual_widths[-1]


def test_geometry_decides_which_partitions_are_favoured():
    square, mirror = (Architecture(Geometry.named(n, (32, 32))) for n in ("square", "mirror"))
    assert exactly(square, "left-right") == 16
    assert exactly(mirror, "left-right") == 2**512
    blend = Architecture(Geometry.named("square+mirror", (32, 32)))
    assert exactly(blend, "left-right") == exactly(blend, "checkerboard") == 2**512


def test_refinements_close_gaps_at_full_size():
    standard = sequence(2, 2, 13)
    assert not separation_rank(standard, "random", effort=0).exact
    assert separation_rank(standard, "random").lower_method == "saturation"
    dense = sequence(2, 3, 3, growth=1)
    quick, rank = (separation_rank(dense, "random", effort=effort) for effort in (0, 1))
    assert quick.lower < rank.lower <= rank.upper <= quick.upper == upper_bound(dense, "random")


def test_a_rank_below_its_cut_is_only_probable():
    rank = separation_rank(sequence(4, 2, (3, 2), 16), [8, 9, 10, 12, 13, 14])
    assert (rank.lower, rank.upper, rank.exact, rank.probable) == (7, 8, False, True)
    assert 1 - 1e-6 <= rank.probability < 1 and "almost surely" in repr(rank)


def test_a_grid_that_is_too_small_claims_nothing():
    rank = separation_rank(sequence(2, 2, 4, growth=1), "random")
    assert not rank.probable and rank.probability is None


def test_the_cut_multiplies_to_the_bound_and_separates_the_sides():
    for seed in range(20):
        geometry = Geometry.random(60, 2 + seed % 3, seed)
        mask, rank = (
            partition(60, "random"),
            separation_rank(Architecture(geometry, 3, 5), "random"),
        )
        assert math.prod(rank.cut.channels) == rank.upper
        reaches = [{bool(side)} for side in mask]
        for region in range(60, len(geometry.regions)):
            children = {c for c, _ in geometry.regions.splits(region)[0]} - set(rank.cut.regions)
            reaches.append(set().union(*(reaches[child] for child in children)))
            assert len(reaches[-1]) < 2 or region in rank.cut.regions


def test_a_model_counts_only_independent_features():
    architecture = Architecture(Geometry.sequence(8), features=4, widths=8)
    assert exactly(ConvAC(architecture), "interleaved") == 4**4
    assert exactly(ConvAC(architecture, "categorical", levels=2), "interleaved") == 2**4


def test_repeated_one_hot_features_add_nothing_to_a_skip():
    architecture = Architecture(Geometry.shallow(8), features=4, widths=1, growth=1)
    assert exactly(ConvAC(architecture, "categorical", levels=2), "left-right") == 5
    rank = separation_rank(ConvAC(architecture, "one-hot", levels=2), "left-right")
    assert rank.probable and rank.lower == 3


def test_shared_weights_are_symmetric_only_over_shared_features():
    architecture = Architecture(Geometry.shallow(4), features=4, widths=8, sharing="full")
    for shared, expected in [(True, 3), (False, 4)]:
        model = ConvAC(architecture, "categorical", levels=2, share_representation=shared)
        assert exactly(model, [0, 1]) == expected


def test_averaged_skips_of_one_hot_features_are_not_overcounted():
    architecture = Architecture(Geometry.shallow(2), 2, 4, growth=1, skip_pool="average")
    assert exactly(architecture, [0]) == 3  # the constant is a third function
    assert separation_rank(ConvAC(architecture, "one-hot"), [0]).lower == 2


def test_a_deep_chain_and_a_wide_window():
    assert exactly(Architecture(Geometry.chain(3000), 2, 5), "left-right") == 5
    assert separation_rank(Architecture(Geometry.chain(1500), 2, 5), "random").lower > 2**200
    assert exactly(Architecture(Geometry.shallow(50_000), 2, 2**20), "random") == 2**20


@pytest.mark.parametrize("part", [[], range(16)])
def test_an_empty_side_has_rank_one(part):
    assert exactly(sequence(2, 2, 4, 16, growth=1, skip_pool="average"), part) == 1


@pytest.mark.parametrize(
    "options",
    [
        {"pool": "max"},
        {"pool": "average", "growth": 1},
        {"activation": "relu"},
        {"growth": 1, "skip_pool": "max"},
    ],
)
def test_networks_outside_the_theory_are_refused(options):
    with pytest.raises(ValueError, match="needs linear activation and product pooling"):
        separation_rank(sequence(2, 2, 4, 16, **options), "random")


@pytest.mark.parametrize("effort", [-1, math.nan, math.inf])
def test_bad_effort(effort):
    with pytest.raises(ValueError, match="effort must lie"):
        separation_rank(sequence(2, 2, 4, 16), "random", effort=effort)


def test_huge_ranks_print_and_serialise():
    rank = separation_rank(sequence(2, 2, 2, 2**16), "interleaved")
    assert rank.lower == 2**32768 and repr(rank) == "Rank(1.42e9864, exact)"
    digits = json.loads(json.dumps(rank.to_dict()))["lower"]
    assert len(digits) == 9865 and int(digits[-18:]) == rank.lower % 10**18
    assert readable(10**40 - 1) == "1.00e40"
    assert str(Rank(2**100, 2**100 + 1, "", "")) == "1.27e30 to 1.27e30"
