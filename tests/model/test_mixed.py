"""Mixed families over uneven patches, against enumeration, quadrature and finite differences."""

import copy
import math

import numpy as np
import pytest
import torch
from scipy import integrate, stats

import convac
from convac import Architecture, ConvAC, Geometry
from convac.learning.recipe import Recipe
from tests.networks import mixed_inputs, mixed_model
from tests.second_device import second_device

NAN = math.nan
GRID = torch.linspace(-15, 15, 3001, dtype=torch.float64)


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def classic(steps, rows):
    return Recipe(steps=steps, batch_size=rows, rate=1.0, schedule="constant", checks=steps)


def test_scores_are_the_coefficient_tensor_times_each_leafs_own_density():
    model, x = mixed_model(), mixed_inputs(6)
    pair, tables, single, one_hot = model.representation.families

    def gaussians(family, leaf, values):
        mean, scale = family.mean[leaf].detach(), family.log_scale[leaf].detach().exp()
        return np.nanprod(stats.norm.pdf(values[:, :, None], mean, scale), 1)

    def looked_up(table, codes):
        return np.where(codes.isnan()[:, None], 1, table.detach()[codes.nan_to_num().long()])

    features = [
        gaussians(pair, 0, x[:, [5, 0]]),
        looked_up(tables.logits[0, 0].softmax(0), x[:, 1]),
        gaussians(single, 0, x[:, [3]]),
        looked_up(torch.tensor([[1.0, 0, 1], [0, 1, 0]]), x[:, 4]),
        looked_up(tables.logits[1, 0, :2].softmax(0), x[:, 2]),
    ]
    assert not list(one_hot.parameters())
    expected = np.einsum("ijklm,bi,bj,bk,bl,bm->b", convac.coefficient_tensor(model), *features)
    for scores in model(x), model.exact(x):
        np.testing.assert_allclose(scores.detach()[:, 0], np.log(expected), atol=1e-5)
    assert (model.engine.fused_samples, model.engine.exact_samples) == (6, 0)


def test_fused_gradients_agree_with_finite_differences():
    model, x = mixed_model(), mixed_inputs(8)
    model(x).sum().backward()
    for name, parameter in model.named_parameters():
        direction = torch.randn(parameter.shape, generator=seeded())
        ends = []
        for step in 1e-5, -1e-5:
            moved = copy.deepcopy(model).double()
            moved.get_parameter(name).data.add_(direction.double(), alpha=step)
            ends.append(moved(x).sum().item())
        slope = (ends[0] - ends[1]) / 2e-5
        assert (parameter.grad * direction).sum().item() == pytest.approx(slope, abs=1e-3)


@pytest.mark.parametrize("members", [1, 2])
@pytest.mark.parametrize("real", ["gaussian", "laplace"])
def test_queries_agree_with_enumeration_and_quadrature(real, members):
    models = [mixed_model(real, seed) for seed in range(members)]
    x = torch.tensor([[NAN, NAN, 1, 0.3, NAN, -0.5]])
    cells = torch.cartesian_prod(GRID, torch.arange(4.0).double(), torch.arange(2.0).double())
    filled = x.double().repeat(len(cells), 1)
    filled[:, [0, 1, 4]] = cells
    with torch.no_grad():
        joint = torch.cat([m.exact(filled) for m in models], 1).exp().mean(1).view(-1, 4, 2)
    evidence = torch.trapezoid(joint.sum((1, 2)), GRID)
    assert convac.log_probability(models, x).item() == pytest.approx(math.log(evidence), abs=1e-4)

    density = joint.sum((1, 2)) / evidence
    chances = torch.trapezoid(joint.sum(2), GRID, dim=0) / evidence
    mean = torch.trapezoid(density * GRID, GRID)
    found = convac.posterior(models, x)
    assert found.mean[0, :4].tolist() == pytest.approx(
        [mean.item(), (chances @ torch.arange(4.0).double()).item(), 1, 0.3], abs=1e-3
    )
    variance = torch.trapezoid(density * (GRID - mean).square(), GRID)
    assert found.std[0, 0].item() == pytest.approx(math.sqrt(variance), abs=1e-3)
    assert found.probabilities[0, 1].tolist() == pytest.approx(chances.tolist(), abs=1e-4)
    assert found.probabilities[0].sum(1).tolist() == pytest.approx([0, 1, 1, 0, 1, 0], abs=1e-5)

    best = convac.most_probable(models, x)
    assert best[0].tolist() == pytest.approx(filled[joint.argmax()].tolist(), abs=0.01)

    for dtype in torch.float32, torch.float64:
        drawn = convac.sample([m.to(dtype) for m in models], x.expand(4000, 6), generator=seeded())
        cumulative = integrate.cumulative_trapezoid(density, GRID, initial=0)
        assert stats.kstest(np.interp(drawn[:, 0], GRID, cumulative), "uniform").pvalue > 1e-3
        counts = drawn[:, 1].long().bincount(minlength=4)
        assert stats.chisquare(counts, 4000 * chances / chances.sum()).pvalue > 1e-3
        assert torch.equal(drawn[:, [2, 3, 5]], x[:, [2, 3, 5]].expand(4000, 3))


def test_an_ensemble_may_group_its_values_in_different_ways():
    plain = ConvAC(Architecture(Geometry.sequence(3), 2, 2), generator=seeded())
    grouped = ConvAC(Architecture(Geometry.sequence(2), 3, 2), patch=[[2, 0], [1]])
    x = torch.tensor([[NAN, 0.5, -1.0]])
    weights = torch.cat([plain(x), grouped(x)], 1).softmax(1).detach()
    means = torch.cat([convac.posterior(each, x).mean for each in (plain, grouped)])
    assert torch.allclose(convac.posterior([plain, grouped], x).mean, weights @ means, atol=1e-5)
    with pytest.raises(ValueError, match="same inputs, levels and outputs"):
        convac.posterior([mixed_model(), ConvAC(Architecture(Geometry.sequence(6)))], x)


def test_the_search_fills_every_gap_with_a_value_of_its_kind():
    model, x = mixed_model(), mixed_inputs(40, missing=0.6)
    searched, best = (convac.most_probable(model, x, exact_up_to=most) for most in (1, 1024))
    assert torch.equal(searched[~x.isnan()], x[~x.isnan()])
    assert searched.isfinite().all()
    gap = convac.log_probability(model, best) - convac.log_probability(model, searched)
    assert (gap < 1e-3).float().mean() > 0.85


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("name", ["gaussian", "categorical"])
def test_groups_that_form_a_grid_learn_what_the_plain_model_does(name, shared):
    options = {"share_representation": shared, "levels": 3 if name == "categorical" else None}
    architecture, order = Architecture(Geometry.sequence(3), 3, 3), [4, 1, 0, 5, 3, 2]
    plain = ConvAC(architecture, name, patch=2, generator=seeded(), **options)
    groups = np.reshape(order, (3, 2))
    grouped = ConvAC(architecture, name, patch=groups, generator=seeded(), **options)
    listed = ConvAC(architecture, [name] * 3, patch=2, generator=seeded(), **options)
    x = convac.sample(plain, 64, generator=seeded())
    x[torch.rand(x.shape, generator=seeded(1)) < 0.2] = NAN
    blur = torch.rand(3 - 2 * shared, 3, 3, generator=seeded()) if options["levels"] else None
    scores = []
    for model, inputs in (plain, x), (grouped, x[:, np.argsort(order)]), (listed, x):
        convac.train_em(model, inputs, recipe=classic(3, 64), blur=blur)
        scores.append(model(inputs))
        np.testing.assert_allclose(model.snapshot().gram(), plain.snapshot().gram(), rtol=1e-3)
        assert model.snapshot().shared_features == shared
    assert all(torch.allclose(each, scores[0], atol=1e-3) for each in scores)


def test_em_never_lowers_the_likelihood_and_stays_fused():
    model, x = mixed_model(seed=1), convac.sample(mixed_model(), 128, generator=seeded())
    x[torch.rand(x.shape, generator=seeded(1)) < 0.2] = NAN
    start = -model(x).mean().item()
    losses = convac.train_em(model, x, recipe=classic(12, 128), pseudocount=1e-6).loss
    assert losses[0] == pytest.approx(start, abs=1e-4)
    assert (np.diff(losses) < 1e-5).all()
    assert losses[-1] < losses[0] - 0.5
    assert model.engine.exact_samples == 0
    assert model([[NAN] * 6]).item() == pytest.approx(0, abs=1e-5)


def test_entanglement_and_rank_agree_with_the_tabulated_function():
    options = {"patch": [[3, 0], [1], [2]], "levels": [2, None, 2], "generator": seeded()}
    names = ["categorical", "gaussian", "one-hot"]
    model = ConvAC(Architecture(Geometry.shallow(3), 4, 6), names, **options).double()
    bits = torch.arange(2.0).double()
    with torch.no_grad():
        values = model(torch.cartesian_prod(bits, GRID, bits, bits)).exp().view(2, -1, 2, 2)
    for leaf, axes, rank in (0, (0, 3), 4), (1, (1,), 4), (2, (2,), 2):
        matrix = values.movedim(axes, tuple(range(len(axes)))).flatten(len(axes)).flatten(0, -2)
        spectrum = torch.linalg.svdvals(matrix).square()
        found = convac.entanglement(model, [leaf])
        assert found.renyi2 == pytest.approx(-math.log((spectrum / spectrum.sum()).square().sum()))
        assert (spectrum > 1e-20 * spectrum[0]).sum() == rank
        assert convac.separation_rank(model, [leaf]).lower == rank


def test_a_far_outlier_gives_the_posterior_that_float64_does():
    model, x = mixed_model(), [[1e4, NAN, NAN, NAN, 0, 0]]
    found = convac.posterior(model, x).mean
    assert torch.allclose(found, convac.posterior(model.double(), x).mean, atol=1e-4)


def test_it_compiles_as_one_graph():
    model, x = copy.deepcopy(mixed_model()), mixed_inputs(4)  # a copy has cached nothing yet
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    assert torch.allclose(compiled(x), model(x))


def test_another_device_gives_the_same_answers():
    here, x = mixed_model(), mixed_inputs(8).numpy()
    with second_device() as device:
        there = copy.deepcopy(here).to(device)
        for model in here, there:
            convac.train_em(model, x, recipe=classic(1, 8), blur=torch.eye(4).expand(5, 4, 4))
        for query in convac.log_probability, convac.most_probable:
            torch.testing.assert_close(query(there, x).cpu(), query(here, x), rtol=0, atol=1e-3)
        for pair in zip(convac.posterior(there, x), convac.posterior(here, x), strict=True):
            torch.testing.assert_close(pair[0].cpu(), pair[1], rtol=0, atol=1e-3)
        assert convac.sample(there, 3).isfinite().all()
        np.testing.assert_allclose(there.snapshot().gram(), here.snapshot().gram(), rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"representation": ["gaussian"]}, "one name, or 2, not 1"),
        ({"representation": ["gaussian", "normal"]}, "must be one of"),
        ({"representation": ["gaussian", "radial"]}, "only densities.*Radial"),
        ({"representation": torch.nn.Identity()}, "only densities.*Custom"),
        ({"representation": ["gaussian", "categorical"]}, "needs levels="),
        ({"representation": "categorical", "patch": [[0], [1]], "levels": [2, None]}, "needs lev"),
        ({"representation": ["gaussian", "categorical"], "levels": 2}, "levels= needs"),
        ({"patch": [[0, 1, 2]]}, "2 lists of positions"),
        ({"patch": [[0, 1], 2]}, "2 lists of positions"),
        ({"channels": 2}, "channels=1"),
        ({"patch": [[0, 1], [1]]}, "each position from 0 to 2 once"),
        ({"patch": [[0, 1], []]}, "groups of 1 to"),
        ({"patch": [[0, 1.5], [2]]}, "a position in patch"),
    ],
)
def test_mistaken_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        ConvAC(Architecture(Geometry.sequence(2)), **{"patch": [[0, 2], [1]]} | options)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([0, 0, 2, 0, 0, 0], "position 2 holds 2.*use 0 to 1"),
        ([0, 0, 0, 0, 0, math.inf], "position 5 holds inf: use NaN"),
        ([0] * 5, r"shape \(batch, 6\)"),
    ],
)
def test_mistaken_inputs_are_named(x, message):
    for call in ConvAC.forward, convac.posterior, convac.train_em:
        with pytest.raises(ValueError, match=message):
            call(mixed_model(), [x])
