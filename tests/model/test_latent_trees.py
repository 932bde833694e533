"""Mixtures of latent trees against a table of all rows, which is built from their definition."""

import itertools
import math

import numpy as np
import pytest
import torch

from convac.learning.latent_trees import Decoder
from convac.learning.tree_structure import WeightedRows, exclusive_groups
from convac.model.column_groups import ColumnGroups
from convac.model.latent_trees import LatentTrees, NodeTree

LEVELS, OWNERS = [2, 3, 2, 2, 2, 2, 2], [1, 0, 1, 2, 3, 1, 2]
NODE_LEVELS, USUAL, PARENTS = [3, 4, 3, 2], [1, 0, 2, 0], [1, 4, 1, 0]
EVERY = torch.tensor([*itertools.product(*map(range, LEVELS))]).float()


def joint_by_definition(strays, tables, loadings, points):
    """Return (rows of EVERY, components) probabilities, each column of sum 1."""
    logs = []
    for row in EVERY.long().tolist():
        nodes, chance = [0] * 5, 1.0
        for column, (level, owner) in enumerate(zip(row, OWNERS, strict=True)):
            if nodes[owner]:
                chance *= strays[column] if level else 1 - strays[column]
            elif level:
                nodes[owner] = level + OWNERS[:column].count(owner)
        total, entry, loading = math.log(chance) + 0 * points[:, 0], 0, 0
        for level, size, usual, parent in zip(nodes, NODE_LEVELS, USUAL, PARENTS, strict=False):
            total = total + tables[entry + nodes[parent] * size + level]
            if level != usual:
                total = total + points @ loadings[loading + level - (level > usual)]
            entry, loading = entry + [*NODE_LEVELS, 1][parent] * size, loading + size - 1
        logs.append(total)
    return torch.stack(logs).softmax(0)


@pytest.fixture(scope="module")
def case():
    """A model, the probability of each row, and rows with gaps: none, some and all."""
    seeded = torch.Generator().manual_seed(0)
    strays = 0.01 + 0.3 * torch.rand(7, generator=seeded).double()
    groups = ColumnGroups(torch.tensor(LEVELS), torch.tensor(OWNERS), strays)
    tree = NodeTree(*map(torch.tensor, (NODE_LEVELS, USUAL, PARENTS)))
    parts = [torch.randn(size, generator=seeded) for size in [(34,), (8, 3), (300, 3)]]
    truth = joint_by_definition(strays.tolist(), *(each.double() for each in parts)).mean(1)
    x = EVERY[torch.randint(len(EVERY), (60,), generator=seeded)]
    x[torch.rand(x.shape, generator=seeded) < torch.linspace(-0.2, 1.1, 60)[:, None]] = math.nan
    return LatentTrees.of(groups, tree, *parts), truth, x


def agreeing(row):
    return ((row == EVERY) | row.isnan()).all(1)


def test_probabilities_with_and_without_gaps(case):
    model, truth, x = case
    torch.testing.assert_close(model.log_probability(EVERY), truth.log())
    expected = torch.stack([truth[agreeing(row)].sum() for row in x])
    torch.testing.assert_close(model.log_probability(x), expected.log())
    assert model.groups.codes(EVERY).equal(model.groups.evidence(EVERY).codes)
    with pytest.raises(ValueError, match="out of range"):
        model.log_probability(EVERY + 1)


@pytest.mark.parametrize("of_present", [False, True])
def test_each_cell_given_the_rest_of_its_row(case, of_present):
    model, truth, x = case
    chances, rest = model.conditionals(x, of_present)
    for row, column in (x.isnan() | of_present).nonzero().tolist():
        own = agreeing(x[row].index_fill(0, torch.tensor(column), math.nan))
        masses = EVERY[own, column].long().bincount(truth[own], 3)
        assert np.allclose(chances[row, column], masses / masses.sum(), rtol=1e-9)
        assert float(rest[row, column]) == pytest.approx(math.log(masses.sum()), abs=1e-9)


def test_expected_products_of_weights(case):
    model, truth, _ = case
    weights = torch.rand(7, 3, generator=torch.Generator().manual_seed(1)).double()
    weights[0, 0] = weights[1, 2] = 0
    expected = truth @ weights[torch.arange(7), EVERY.long()].prod(1)
    assert model.log_expectation(weights) == pytest.approx(math.log(expected), abs=1e-9)
    weights[5] = 0
    assert model.log_expectation(weights) == -math.inf


@pytest.mark.parametrize("given", [{}, {2: 1, 1: 2, 3: 0}])
def test_draws_follow_the_conditional(case, given):
    model, truth, _ = case
    row = torch.tensor([given.get(column, math.nan) for column in range(7)])
    drawn = model.completed(row.repeat(1500, 1), torch.Generator().manual_seed(0), copies=4)
    counts = np.bincount(np.ravel_multi_index(drawn.long().T.numpy(), LEVELS), None, len(EVERY))
    own = agreeing(row).numpy()
    expected = 6000 * (truth[own] / truth[own].sum()).numpy()
    assert not counts[~own].any()
    assert (np.abs(counts[own] - expected) < 4 * np.sqrt(expected) + 2).all()


def test_training_follows_the_gradient_of_the_exact_likelihood(case):
    model, _, _ = case
    rows = WeightedRows(EVERY[::5], torch.ones(len(EVERY[::5])))
    decoder = Decoder(model.groups, rows, 0)
    decoder.tree, decoder.loadings.data = model.tree, model.loadings.clone()
    decoder.couplings.data, decoder._points = model.tables.clone(), lambda _: points
    points, codes = model.points[:20].clone().requires_grad_(), model.groups.codes(rows.x)
    tables, leaves = decoder._tables(), [decoder.couplings, decoder.loadings, points]
    found = decoder(model.tree.marks(codes)).sum() + tables[model.tree.entries_of(codes)].sum()
    parts = decoder._tables(), decoder.loadings, points
    exact = joint_by_definition(model.groups.strays.tolist(), *parts)[::5].mean(1).log().sum()
    for own, true in zip(
        *(torch.autograd.grad(each, leaves) for each in (found, exact)), strict=True
    ):
        torch.testing.assert_close(own, true, atol=1e-3, rtol=1e-3)


def test_one_hot_codes_are_grouped_despite_gaps_and_a_stray():
    random = np.random.default_rng(0)
    first, second = (np.eye(size)[random.integers(size, size=3000)] for size in (4, 3))
    x = np.hstack([first, second, random.random((3000, 2)) < 0.3, random.random((3000, 2)) < 0.01])
    x[random.random(x.shape) < 0.2] = np.nan
    x[::2, 7] = x[1::2, 8] = np.nan  # these two are never seen together
    x[0, :2] = 1
    rows = WeightedRows(torch.tensor(x).float(), torch.ones(3000))
    groups = exclusive_groups(torch.full((11,), 2), rows)
    assert groups.owners.tolist() == [0, 0, 0, 0, 1, 1, 1, 2, 3, 4, 5]
    assert groups.strays[1] == pytest.approx(1 / ((x[:, 0] == 1) & (x[:, 1] >= 0)).sum(), rel=0.2)


def test_edges_join_what_the_latent_leaves_and_nothing_else():
    random = np.random.default_rng(0)
    x = random.random((3000, 8)) < 0.4
    x[:, 5] = x[:, 2] ^ (random.random(3000) < 0.1)
    x[:, 0] = x[:, 5] ^ (random.random(3000) < 0.1)
    rows = WeightedRows(torch.tensor(x).float(), torch.ones(3000))
    decoder = Decoder(exclusive_groups(torch.full((8,), 2), rows), rows, 0)
    decoder.connect(rows)
    edges = enumerate(decoder.tree.parents.tolist())
    assert {frozenset(edge) for edge in edges if edge[1] < 8} == {*map(frozenset, [(2, 5), (0, 5)])}
