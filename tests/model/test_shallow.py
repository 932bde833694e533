"""Mixtures of Gaussians and forests, and queries on one leaf, against enumeration."""

import itertools
import math

import numpy as np
import pytest
import torch

import convac
from convac import Architecture, ConvAC, Geometry
from convac.engine.covariance import Normals
from convac.model.forest import Forest, levels_in
from convac.model.gaussian_mixture import GaussianMixture
from convac.model.mixture import Mixture

NAN = math.nan


def random(*shape):
    return torch.randn(shape, dtype=torch.float64)


def random_mixture(sizes=(2, 1, 2), levels=(2, 4), owners=(0, 0, 1, 1, 1)):
    """The first patch shares its covariance."""
    owners, patches = torch.tensor(owners), []
    for size in sizes:
        roots = random(len(owners) if patches else 1, size, size)
        covariance = (roots @ roots.mT + torch.eye(size)).movedim(0, 2)
        patches.append(Normals(random(1, size, len(owners)), covariance[None]))
    tables = random(len(levels), max(levels, default=1), len(owners))
    for table, count in zip(tables, levels, strict=True):
        table[count:] = -math.inf
    weights = torch.cat([random(count).log_softmax(0) for count in owners.bincount().tolist()])
    return GaussianMixture(tuple(patches), tables.log_softmax(1), weights, owners)


@pytest.mark.parametrize(
    ("sizes", "levels", "owners"),
    [((2, 1, 2), (2, 4), (0, 0, 1, 1, 1)), ((3,), (), (0, 0)), ((1,), (3,), (0,))],
)
def test_a_mixture_is_its_module(sizes, levels, owners):
    mixture = random_mixture(sizes, levels, owners)
    x = torch.cat([random(30, sum(sizes)), *(torch.randint(n, (30, 1)) for n in levels)], 1)
    x[torch.rand(x.shape) < 0.3] = NAN
    z, codes = x.split([sum(sizes), len(levels)], 1)
    model = mixture.as_convac()
    assert model.is_density
    np.testing.assert_allclose(mixture.scores(z, codes), model(x).detach(), atol=1e-4)
    assert mixture.scores(z[:0], codes[:0]).shape == (0, max(owners) + 1)
    last = mixture.of_class(max(owners))
    means = (last.moments(z)[0] * last.log_joint(z, codes).softmax(1)[:, None]).sum(2)
    expected = convac.posterior(model, x, prior=max(owners)).mean[:, : sum(sizes)]
    np.testing.assert_allclose(means.where(z.isnan(), z), expected, atol=1e-4)


@pytest.mark.parametrize("sizes", [(4,), (2, 3), (2, 1)])
def test_a_regression_is_the_joint_and_the_moments_of_the_last_number(sizes):
    mixture, z = random_mixture(sizes, owners=[0] * 11), random(30, sum(sizes))
    z[torch.rand(z.shape) < 0.3] = z[:, -1] = NAN
    codes = torch.randint(2, (30, 2)).float()
    expected = mixture.log_joint(z, codes), *(each[:, -1] for each in mixture.moments(z))
    torch.testing.assert_close(mixture.regression(z, codes), expected)
    with torch.autograd.forward_ad.dual_level():  # where the kernel does not apply
        torch.testing.assert_close(mixture.regression(z, codes), expected)


def test_a_mixture_draws_from_the_component_asked_for():
    mixture, count = random_mixture(), 20_000
    z = torch.tensor([[0.5, NAN, NAN, NAN, -1]]).double().expand(count, -1)
    codes = torch.tensor([[1, NAN]]).expand(count, -1)
    generator = torch.Generator().manual_seed(0)
    numbers, levels = mixture.draw(z, codes, torch.full((count,), 3), generator)
    means, variances = (each[0, 1:4, 3] for each in mixture.moments(z[:1]))
    np.testing.assert_allclose(numbers[:, 1:4].mean(0), means, atol=0.06)
    np.testing.assert_allclose(numbers[:, 1:4].var(0), variances, rtol=0.04)
    shares = levels[:, 1].long().bincount() / count
    np.testing.assert_allclose(shares, mixture.tables[1, :, 3].exp(), atol=0.012)
    assert (numbers[:, 0] == 0.5).all() and (levels[:, 0] == 1).all()


def test_perturbed_parameters_scatter_as_estimates_from_so_many_rows_do():
    mixture, rows = random_mixture((2,), (3,), (0,)), 400
    generator = torch.Generator().manual_seed(0)
    draws = [mixture.perturbed(rows, generator) for _ in range(800)]
    matrix, chances = mixture.patches[0].covariance[0, ..., 0], mixture.tables.exp().flatten()
    variances = matrix.diagonal()
    for found, expected in (
        ([each.patches[0].mean for each in draws], variances),
        ([each.patches[0].covariance for each in draws], matrix**2 + variances.outer(variances)),
        ([each.tables.exp() for each in draws], chances * (1 - chances)),
    ):
        np.testing.assert_allclose(
            torch.stack(found).var(0).flatten() * rows, expected.flatten(), rtol=0.2
        )


def test_a_forest_is_enumeration_over_the_levels_of_the_gaps():
    trees, boxes, cuts = 2, 4, torch.tensor([[0.0, 1], [-1, 5], [2, 3]]).double()
    tables = torch.randn(3, 3, trees, boxes).softmax(1)
    weights, outputs = torch.randn(trees, boxes).softmax(1), torch.rand(trees, boxes, 2)
    padded = torch.nn.functional.pad(tables.log().flatten(2), (0, 0, 0, 1))
    forest = Forest(cuts, padded, weights.log(), outputs)
    values = torch.tensor([[0, -2, 9], [NAN, 5, 2.5], [-1, NAN, NAN], [NAN] * 3]).double()
    levels = [[1, 0, 2], [3, 2, 1], [0, 3, 3], [3, 3, 3]]
    assert levels_in(cuts, values).tolist() == levels
    for row, found in zip(levels, forest(values), strict=True):
        completions = itertools.product(*(range(3) if each == 3 else [each] for each in row))
        mass = weights * sum(tables[range(3), each].prod(0) for each in completions)
        expected = (mass[..., None] * outputs).sum(1) / mass.sum(1, keepdim=True)
        np.testing.assert_allclose(found, expected, atol=1e-6)
    torch.testing.assert_close(
        forest(many := values.repeat(9000, 1)), forest(values).repeat(9000, 1, 1)
    )
    torch.testing.assert_close(forest.select(slice(1, 2))(many), forest(many)[:, 1:])
    assert forest(values[:0]).shape == (0, trees, 2)


@pytest.fixture
def ensemble():
    architecture = Architecture(Geometry.sequence(3), 3, 3, 2)
    return [ConvAC(architecture, "categorical", levels=[2, 3, 2]) for _ in range(2)]


def test_leaving_one_out_is_the_posterior_with_that_value_hidden(ensemble):
    x = torch.tensor([[0, 2, 1], [1, NAN, 0], [NAN, NAN, NAN]])
    chances, rest = Mixture(ensemble, [1, 3]).leave_one_out(x[..., None])
    for leaf in range(3):
        hidden = x.index_fill(1, torch.tensor(leaf), NAN)
        expected = convac.posterior(ensemble, hidden, prior=[1, 3]).probabilities[:, leaf]
        np.testing.assert_allclose(chances[:, leaf, 0], expected, atol=1e-5)
        expected = convac.log_probability(ensemble, hidden, prior=[1, 3])
        np.testing.assert_allclose(rest[:, leaf], expected, atol=1e-5)


def test_leaving_one_out_survives_features_of_zero():
    model = ConvAC(Architecture(Geometry.sequence(2), 3, 3), "one-hot")
    table = convac.coefficient_tensor(model)
    chances = Mixture(model).leave_one_out(torch.tensor([[[2.0], [0.0]]]))[0][0, :, 0]
    expected = [table[:, 0] / table[:, 0].sum(), table[2] / table[2].sum()]
    np.testing.assert_allclose(chances, expected, atol=1e-5)


def test_an_expected_product_is_a_sum_over_all_rows(ensemble):
    rows = torch.cartesian_prod(*map(torch.arange, (2, 3, 2)))
    weights = torch.tensor([[1, 0, 9], [0.5, 2, 0], [1, 1, 9]]).double()
    expected = convac.log_probability(ensemble, rows).exp() @ weights[range(3), rows].prod(1)
    assert math.exp(Mixture(ensemble).log_expectation(weights)) == pytest.approx(
        expected.item(), 1e-5
    )
    assert Mixture(ensemble).log_expectation(0 * weights) == -math.inf
