import json

import numpy as np
import pytest

from convac import Architecture, ConvAC, Geometry, analyze, coefficient_tensor, cp_rank
from convac import separation_rank as rank_of
from convac.report.on_structure import capacity
from convac.theory.tensors import matricize
from tests.theory.oracle import random_case


def constant_model():
    model = ConvAC(Architecture(Geometry.square((4, 4))), "one-hot", "signed")
    model.set_weights(np.ones(model.architecture.parameter_count))
    return model


def test_an_architectures_rank_is_not_given_as_the_models():
    model = constant_model()
    rank = rank_of(model, "checkerboard")
    assert (rank.lower, rank.upper, rank.own) == (256, 256, 1)
    assert str(rank) == "256 for almost all weights; the model's own give at least 1"
    assert "almost all weights" in repr(rank) and "almost all weights" in str(cp_rank(model))
    assert "may give less" in str(rank_of(model, "checkerboard", effort=0))
    assert str(rank_of(model.architecture, "checkerboard")) == "256"

    found = analyze(model, "checkerboard")
    assert "at least 1 " in str(found) and "to match what almost all weights give" in str(found)
    assert json.loads(json.dumps(found.to_dict()))["ranks"]["checkerboard"]["own"] == 1
    section = capacity(model, "checkerboard", 0)
    assert [row[-1] for row in section.table] == ["With its own weights", "at least 1"]


@pytest.mark.parametrize("seed", range(24))
def test_own_rank_is_that_of_the_models_tensor(seed):
    architecture, side = random_case(seed, 2**7)
    model = ConvAC(architecture.replace(skip_pool="product"), "one-hot", "signed").double()
    values = [0, 1, 1, -1, 0.5, 2]  # so few that ranks fall, and floats are exact
    model.set_weights(np.random.default_rng(seed).choice(values, model.plan.weight_count))
    truth = np.linalg.matrix_rank(matricize(coefficient_tensor(model), side))
    assert rank_of(model, side).own == truth


def test_a_partition_may_be_an_iterator():
    model = ConvAC(Architecture(Geometry.sequence(4)), "one-hot")
    assert rank_of(model, iter([0, 2])).own == rank_of(model, [0, 2]).own == 4


def test_dependent_features_get_a_bound_from_the_purity():
    architecture = Architecture(Geometry.sequence(8), features=4, widths=4)
    model = ConvAC(architecture, "categorical", "signed", levels=2)
    assert 1 <= rank_of(model, "interleaved").own <= 16
    model.set_weights(np.ones(architecture.parameter_count))
    assert rank_of(model, "interleaved").own == 1
