import itertools

import numpy as np
import pytest
import torch

from convac import Architecture, ConvAC, separation_rank
from convac.theory.dense.measured import measured_rank


@pytest.mark.parametrize("skip_pool", ["product", "average"])
@pytest.mark.parametrize("part", [[0, 2], [0, 1], [3], []], ids=str)
def test_polynomial_networks_measure_their_generic_rank(skip_pool, part):
    architecture = Architecture.from_decay(2, 2, growth=1, skip_pool=skip_pool)
    measured = measured_rank(architecture, part, size=12, draws=1)
    assert measured.lower == separation_rank(architecture, part).lower
    assert not measured.is_saturated or not part


def test_max_pooled_skips_exceed_every_polynomial_network():
    architecture = Architecture.from_decay(2, 1, growth=1, skip_pool="max")
    measured = measured_rank(architecture, "interleaved", size=16)
    assert measured.lower > 3**2  # two patches to a side, each of degree at most 1 in 2 features


def test_the_grid_tensor_has_the_rank_that_the_model_shows():
    architecture = Architecture.from_decay(2, 1, growth=1, skip_pool="max")
    measured = measured_rank(architecture, [0, 1], templates=4, draws=8)
    assert measured.shape == (16, 16)

    model = ConvAC(architecture, torch.nn.Identity(), "signed", channels=2).double()
    random, ranks = np.random.default_rng(0), []
    for _ in range(8):
        model.set_weights(random.normal(size=architecture.parameter_count))
        inputs = np.array(list(itertools.product(*random.normal(size=(4, 4, 2)))))
        sign, logs = model.slog(inputs)
        ranks.append(np.linalg.matrix_rank((sign * logs.exp()).detach().reshape(16, 16), 1e-9))
    assert min(ranks) <= measured.lower and min(measured.ranks) <= max(ranks)
    assert min(ranks) > separation_rank(architecture.replace(skip_pool="product"), [0, 1]).upper


def test_refusals():
    with pytest.raises(ValueError, match="needs activation='linear'"):
        measured_rank(Architecture.from_decay(2, 1, activation="relu"), [0])
    with pytest.raises(ValueError, match="lower size or draws"):
        measured_rank(Architecture.from_decay(10, 64), [0])
