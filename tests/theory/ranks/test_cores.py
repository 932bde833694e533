"""The ranks of full cores, and of chains that share weights, against brute force."""

import math

import numpy as np
import pytest

import convac
from convac import Architecture, ConvAC, Geometry, cp_rank, separation_rank
from convac.model.conversions import to_standard, top_degree
from convac.theory.correlation.extremes import most_entangled
from convac.theory.snapshot import Snapshot
from tests.theory.core_oracle import random_case, true_rank


def test_random_networks():
    methods = set()
    for seed in range(250):
        architecture, side = random_case(seed, 2**10)
        truth, rank = true_rank(architecture, side), separation_rank(architecture, side)
        assert rank.probable and rank.lower == truth <= rank.upper, (seed, architecture, side)
        assert math.prod(rank.cut.channels) == rank.upper
        assert separation_rank(architecture, side, effort=0).lower <= truth
        methods.add((architecture.is_recurrent, rank.lower_method))
    assert methods >= {(False, "flow"), (True, "shift register"), (True, "saturation")}


@pytest.mark.parametrize("features", ["free", "shared", "repeated"])
def test_leaves_of_fewer_dimensions_than_features(features):
    for seed in range(50):
        architecture, side = random_case(seed, 2**10)
        architecture = architecture.replace(features=architecture.features + 1)
        count, least = architecture.geometry.patch_count, 1 + seed % 2
        dimensions = np.random.default_rng(seed).integers(least, architecture.features + 1, count)
        plan = architecture.plan.with_dimensions(dimensions)
        unknown = np.full(plan.weight_count, np.nan)  # so no time goes to its own rank
        model = Snapshot(
            architecture, plan, unknown, features == "shared", None, features == "repeated"
        )
        truth = true_rank(architecture, side, dimensions.tolist(), features)
        rank = separation_rank(model, side)
        assert rank.probable and rank.lower == truth <= rank.upper, (seed, architecture, side)


def test_the_min_cut_is_not_always_attained():
    chain, side = (
        Architecture(Geometry.chain(8), 3, (3, 5, 2, 5, 3, 4, 4), cores="full"),
        [2, 4, 5, 7],
    )
    rank = separation_rank(chain, side)
    assert (rank.lower, rank.upper, rank.probable) == (true_rank(chain, side), 45, True)
    assert rank.lower == 42


@pytest.mark.parametrize(
    "options", [{"cores": "full"}, {"cores": "full", "sharing": "full"}, {"sharing": "full"}]
)
def test_a_chain_over_an_image(options):
    chain = Architecture(Geometry.chain((12, 12)), 2, 6, **options)
    ranks = convac.analyze(chain, ["top-bottom", "left-right", "checkerboard"]).ranks
    assert [(rank.lower, rank.upper) for rank in ranks.values()] == [
        (rank, rank) for rank in (6, 6**23, 2**72)
    ]
    (region,) = ranks["top-bottom"].cut.regions
    assert len(chain.geometry.regions.patches(region)) in (72, 73)  # a state lies on both sides


def test_a_cut_names_the_widths_that_limit_it():
    tucker = Architecture(Geometry.binary(8), 5, (2, 3, 4), cores="full")
    cuts = [str(separation_rank(tucker, side).cut) for side in ([0], [0, 1], [0, 1, 2, 3])]
    assert cuts == ["1 of r_0", "1 of r_1", "1 of r_2"]
    assert str(separation_rank(tucker.replace(widths=9), [0]).cut) == "1 of M"


@pytest.mark.parametrize(
    ("geometry", "features", "widths", "rank"),
    [
        (Geometry.chain(2), 5, 3, 3),  # a matrix
        (Geometry.chain(3), 2, 2, 2),  # a generic 2 x 2 x 2 tensor, over the complex numbers
        (Geometry.chain(3), 3, 3, 5),  # Strassen's 3 x 3 x 3
        (Geometry.binary(4), 2, 4, 4),  # 2 x 2 x 2 x 2
    ],
)
def test_cp_ranks_enclose_the_known_generic_ones(geometry, features, widths, rank):
    found = cp_rank(Architecture(geometry, features, widths, cores="full"))
    assert (
        min(features, widths)
        <= found.lower
        <= rank
        <= found.upper
        <= features ** (geometry.patch_count - 1)
    )


@pytest.mark.parametrize(
    "architecture",
    [
        Architecture(Geometry.mirror(4), 2, 3, sharing="full", cores="full"),
        Architecture(Geometry.chain(4), 2, 3, sharing="full"),
    ],
)
def test_shared_cores_and_chains_are_blind_to_nothing(architecture):
    assert convac.analyze(architecture).invariances == []
    tensor = convac.coefficient_tensor(ConvAC(architecture, "one-hot"))
    assert not np.allclose(tensor, tensor.T)


@pytest.mark.parametrize(
    "options", [{"cores": "full"}, {"cores": "full", "sharing": "full"}, {"sharing": "full"}]
)
def test_advice_fits_its_budget_and_states_true_ranks(options):
    geometries = None if "cores" in options else "chain"
    advice = convac.advise(8, 150, [[0, 1, 2, 6]], outputs=2, geometries=geometries, **options)
    for each in advice.candidates:
        (rank,) = each.ranks.values()
        assert each.parameters <= 150 and each.architecture.cores == options.get(
            "cores", "diagonal"
        )
        assert 1 < rank.lower <= true_rank(each.architecture, [0, 1, 2, 6]) <= rank.upper


@pytest.mark.parametrize(
    "call",
    [
        convac.dense_gain,
        convac.plot.dense_gain,
        to_standard,
        top_degree,
        lambda model: most_entangled(model.architecture, [0]),
    ],
)
def test_what_concerns_diagonal_cores_refuses_full_ones(call):
    with pytest.raises(ValueError, match="diagonal cores"):
        call(ConvAC(Architecture(Geometry.binary(4), 2, 2, cores="full")))
