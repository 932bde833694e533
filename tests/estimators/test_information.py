"""Mutual information, against enumeration and closed forms; and how often its error covers them."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
import torch

import convac
from convac import Architecture, ConvAC, Geometry, mutual_information, region_mutual_information
from convac.estimators import information
from convac.estimators.sources import source_of
from tests.networks import mixed_model, random_architecture, random_full_architecture


def sharp(architecture, seed=0, spread=2.0, levels=2, **options):
    """Return a density over categories whose values depend strongly on each other."""
    generator = torch.Generator().manual_seed(seed)
    model = ConvAC(architecture, "categorical", levels=levels, **options)
    for parameter in model.parameters():
        parameter.data.normal_(0, spread, generator=generator)
    for block in model.plan.blocks[:-1]:  # rows that differ, and an output that uses them all
        block.of(model.weight.data).add_(2 * spread * torch.eye(block.rows, block.columns))
    model.plan.output.block.of(model.weight.data).div_(spread)
    return model


def by_definition(p, rows, side):
    """Sum p log(p / (p_I p_J)) over all rows."""
    frame = pd.DataFrame(rows).assign(p=p / p.sum())
    if side.all() or not side.any():
        return 0.0
    first, second = (
        frame.groupby(list(np.flatnonzero(own))).p.transform("sum") for own in (side, ~side)
    )
    return float((frame.p * np.log(frame.p / first / second)).sum())


def enumerated(models, prior=None):
    """Return the mutual information of binary networks, as a function of side I's values."""
    models = models if isinstance(models, list) else [models]
    rows = np.array(list(itertools.product((0, 1), repeat=math.prod(models[0].patches.shape))))
    p = sum(model.exact(rows).detach().exp().numpy() for model in models)
    p = p.sum(1) if prior is None else p @ prior
    return lambda inside: by_definition(p, rows, np.isin(np.arange(rows.shape[1]), inside))


def random_density(seed):
    rng = np.random.default_rng(seed)
    if seed % 4 == 3:
        return sharp(random_full_architecture(rng, 3), seed)
    return sharp(random_architecture(rng, 3, 4), seed)


def copies(count, chance=0.5):
    """Return a chain of bits that are all the same, whose weights hold zeros."""
    model = ConvAC(Architecture(Geometry.chain(count), 2, 2), "one-hot")
    model.set_weights(np.r_[np.tile([1, 0, 0, 1], 2 * count - 2), 1 - chance, chance])
    return model


@pytest.mark.parametrize("seed", range(20))
def test_random_networks_agree_with_enumeration(seed):
    model, rng = random_density(seed), np.random.default_rng(seed)
    prior, geometry = rng.random(model.architecture.outputs), model.architecture.geometry
    truth, side = enumerated(model, prior), np.flatnonzero(rng.random(geometry.patch_count) < 0.5)
    exact = mutual_information(model, side, prior=prior)
    assert (exact.value, exact.error) == (pytest.approx(truth(side), abs=1e-6), 0)
    found = mutual_information(model, side, prior=prior, samples=2000)
    assert abs(found.value - truth(side)) <= 4 * found.error < 0.1

    truths = [truth(geometry.regions.patches(each)) for each in range(len(geometry.regions))]
    exact = region_mutual_information(model, prior=prior)
    assert exact.value == pytest.approx(truths, abs=1e-6)
    assert not exact.error.any()
    found = region_mutual_information(model, prior=prior, samples=2000)
    assert (abs(found.value - truths) <= 4 * found.error).all()


LARGE = {
    "skips": lambda: sharp(Architecture(Geometry.square((8, 8)), 3, 3, 2, growth=3), spread=8),
    "added": lambda: sharp(Architecture(Geometry.sequence(64), 3, 3, growth=1, skip_merge="add")),
    "one wide window": lambda: sharp(Architecture(Geometry.shallow(600), 4, 4), spread=8),
    "cores": lambda: sharp(Architecture(Geometry.binary((4, 8)), 3, 3, cores="full"), spread=8),
    "zeros": lambda: copies(40),
    "mixed leaves": mixed_model,
    "one tree twice": lambda: [
        sharp(Architecture(Geometry.square((4, 4)), 3, width), width, patch=2) for width in (2, 5)
    ],
}


@pytest.mark.parametrize("name", LARGE)
def test_two_passes_give_what_each_regions_marginals_do(name):
    source = source_of(LARGE[name](), None)
    regions, rows = source.geometry.regions, source.draw(16, torch.Generator().manual_seed(0))
    some = np.unique(np.linspace(0, len(regions) - 2, 12).astype(int))
    sides = [np.isin(np.arange(regions.leaves), regions.patches(each)) for each in some]
    expected = information._by_marginals(source, sides)(rows)
    for found, truth in zip(information._by_regions(source)(rows), expected, strict=True):
        # Below that, a swapped pair counts as impossible.
        torch.testing.assert_close(
            found[some].clamp(min=-15), truth.clamp(min=-15), atol=2e-3, rtol=0
        )


def test_a_tree_is_not_scored_once_for_each_region():
    model = LARGE["skips"]()
    region_mutual_information(model, samples=200)
    assert model.engine.fused_samples + model.engine.exact_samples <= 400


def test_two_errors_cover_the_truth_95_times_in_100():
    model = sharp(Architecture(Geometry.sequence(8), 4, 4), spread=4)
    truth = enumerated(model)([0, 2, 4, 6])
    runs = [mutual_information(model, "interleaved", samples=4000, seed=s) for s in range(150)]
    z = np.array([(run.value - truth) / run.error for run in runs])
    assert abs(z.mean()) < 0.25
    assert 0.8 < z.std() < 1.15
    assert 0.91 <= (abs(z) < 2).mean() < 1


def test_the_error_allows_for_an_event_too_rare_to_be_drawn():
    rare = 1 / 400
    truth = -rare * math.log(rare) - (1 - rare) * math.log1p(-rare)
    runs = [mutual_information(copies(2, rare), [0], samples=400, seed=s) for s in range(40)]
    assert min(run.value for run in runs) < truth / 5  # it was missed
    assert np.mean([abs(run.value - truth) < 2 * run.error for run in runs]) >= 0.9


def test_weak_and_complete_dependence_are_both_estimated_closely():
    weak = sharp(Architecture(Geometry.sequence(8), 4, 4), spread=0.5)
    truth = enumerated(weak)([0, 2, 4, 6])
    assert truth < 0.01  # the plain mean of 4,000 samples has an error of over a fifth
    assert mutual_information(weak, "interleaved", samples=4000).value == pytest.approx(truth, 0.1)
    assert mutual_information(copies(40), "random", samples=200).value == pytest.approx(
        math.log(2), 1e-5
    )


def test_an_ensemble_of_different_trees_and_patches_of_several_values():
    trees = Geometry.sequence(4), Geometry.from_tree([[0, 2], [1, 3]])
    models = [sharp(Architecture(tree, 3, 3), at, patch=2) for at, tree in enumerate(trees)]
    truth, regions = enumerated(models), trees[0].regions
    values = [truth(np.r_[2 * (own := regions.patches(each)), 2 * own + 1]) for each in range(7)]
    assert region_mutual_information(models).value == pytest.approx(values, abs=1e-6)
    found = region_mutual_information(models, samples=4000)
    assert (abs(found.value - values) <= 4 * found.error).all()


def test_real_values_agree_with_quadrature():
    torch.manual_seed(0)
    model = ConvAC(Architecture(Geometry.sequence(2), 3, 3))
    model.set_weights(np.r_[np.tile(np.eye(3).ravel(), 2) + 0.05, 1, 2, 3])
    model.representation.mean.data.normal_(0, 2)
    grid = np.array(list(itertools.product(np.linspace(-12, 12, 121), repeat=2)))
    p = model.exact(grid)[:, 0].detach().exp().numpy()
    truth, found = by_definition(p, grid, np.array([True, False])), mutual_information(model, [0])
    assert abs(found.value - truth) < 4 * found.error < truth / 5


def test_the_seed_alone_decides_and_any_mode_of_torch_will_do():
    model, state = LARGE["added"](), torch.get_rng_state()
    first = region_mutual_information(model, samples=101)
    with torch.inference_mode():
        assert (region_mutual_information(model, samples=101).value == first.value).all()
    assert (region_mutual_information(model, samples=101, seed=1).value != first.value).any()
    assert torch.equal(state, torch.get_rng_state())


def test_a_tables_density_finds_the_information_of_correlated_normals():
    a, noise, free = np.random.default_rng(0).normal(size=(3, 2000))
    X = pd.DataFrame({"z": a, "same": 1, "free": free, "b": 0.9 * a + math.sqrt(0.19) * noise})
    density = convac.ConvACDensity(steps=30, members=2, random_state=0).fit(X)
    assert density.joint_.shallow.weights[1:].any()
    found = mutual_information(density, ["Z", "same"], samples=4000)
    assert found.value == pytest.approx(-math.log(0.19) / 2, abs=0.06)
    assert mutual_information(density, "free", samples=4000).value < 0.01
    assert mutual_information(density, "same").value == 0
    leaf = density.schema_.needed.index("z")
    assert mutual_information(density, [leaf], samples=4000) == found
    assert region_mutual_information(density, samples=4000).value[leaf] == pytest.approx(
        found.value
    )
    with pytest.raises(ValueError, match="'y' is not a column"):
        mutual_information(density, ["z", "y"])
    with pytest.raises(ValueError, match="prior="):
        mutual_information(density, "z", prior=1)


def test_deep_and_gaussian_members_are_mixed_as_score_samples_mixes_them():
    rng = np.random.default_rng(0)
    a = rng.random(600)
    X = pd.DataFrame({"a": a, "b": (3 * a) % 1 + rng.normal(0, 0.1, 600)})
    density = convac.ConvACDensity(steps=30, members=1, random_state=0).fit(X)
    density.joint_.shallow.weights.fill_(1 / len(density.joint_.shallow.weights))
    grid = np.array(list(itertools.product(np.linspace(-0.5, 1.5, 250), repeat=2)))
    p = np.exp(density.score_samples(pd.DataFrame(grid, columns=["a", "b"])))
    found = mutual_information(density, "a", samples=8000)
    assert abs(found.value - by_definition(p, grid, np.array([True, False]))) < 4 * found.error


def test_a_classifiers_density_weighs_its_classes_and_leaves_out_its_padding():
    rng = np.random.default_rng(0)
    y = rng.random(200) < 0.2
    X = rng.normal(size=(200, 3, 4)) + 20 * y[:, None, None]
    classifier = convac.ConvACClassifier("square", patch=2, steps=5, members=1, random_state=0)
    classifier.fit(X, y)
    drawn = convac.sample(
        classifier.model_, 4000, prior=[1 - y.mean(), y.mean()], generator=torch.manual_seed(0)
    )
    drawn[:, 3] = torch.nan
    top = torch.arange(4)[:, None] < 2
    whole, first, second = (
        convac.log_probability(classifier.model_, each, prior=[1 - y.mean(), y.mean()])
        for each in (drawn, drawn.where(top, torch.nan), drawn.where(~top, torch.nan))
    )
    plain, found = whole - first - second, mutual_information(classifier, "top-bottom")
    assert abs(found.value - plain.mean()) < 4 * plain.std() / math.sqrt(4000)
    assert source_of(classifier, None).draw(2, torch.Generator()).isnan().sum() == 8


SQUARE = Architecture(Geometry.square((2, 2)))
BLEND = Architecture(Geometry.named("square+mirror", (32, 32)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mutual_information(ConvAC(SQUARE, weights="signed"), [0]), "not a probability"),
        (lambda: mutual_information(SQUARE, [0]), "expected a ConvAC"),
        (lambda: mutual_information(convac.ConvACDensity(), [0]), "not fitted"),
        (lambda: mutual_information(ConvAC(SQUARE), [4]), "out of range"),
        (lambda: mutual_information(ConvAC(SQUARE), [0], samples=3), "at least 100"),
        (lambda: region_mutual_information(ConvAC(BLEND)), "one by one"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
