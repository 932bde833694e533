"""A density with latent trees: every question agrees with its scores, in files and in ONNX too."""

import dataclasses
import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import entropy

import convac
from tests.storage.exporting import as_described, with_gaps
from tests.storage.files import parts, write
from tests.storage.test_stored_shallow import DAMAGES, answers, first_becomes

NAMES = ["a", "b", "c", "d", "e", "f", "g", "mood"]
MOODS = ["calm", "cross", "glad"]
EVERY = pd.DataFrame([*itertools.product(*[(0, 1)] * 7, MOODS)], columns=NAMES)
QUICK = {"preset": "accurate", "members": 1, "steps": 160, "random_state": 0}


def survey(count, seed=0):
    """A one-hot code in a, b and c, and answers that all follow one trait."""
    random = np.random.default_rng(seed)
    trait = random.normal(size=(count, 1)) + random.normal(0, 0.7, (count, 6))
    code = np.eye(3, dtype=int)[np.digitize(trait[:, 0], [-0.5, 0.5])]
    table = pd.DataFrame(np.hstack([code, trait[:, 1:5] > 0]), columns=NAMES[:7])
    return table.assign(mood=np.take(MOODS, np.digitize(trait[:, 5], [-0.5, 0.5])))


@pytest.fixture(scope="module")
def fitted():
    """Fitted to rows with gaps. Those with d = 1 count double."""
    table = survey(1500)
    return convac.ConvACDensity(**QUICK).fit(with_gaps(table, 0.1), sample_weight=1 + table["d"])


@pytest.fixture(scope="module")
def model(fitted):
    """Two kinds of member that clearly differ, and that both matter."""
    (trees,), model = fitted.joint_.shallow.trees, convac.ConvACDensity(**QUICK)
    other = trees.of(trees.groups, trees.tree, trees.tables / 2, -trees.loadings, trees.points[:64])
    weights = torch.tensor([0.3, 0.5, 0.2], dtype=torch.float64)
    shallow = dataclasses.replace(fitted.joint_.shallow, trees=(trees, other), tree_weights=weights)
    vars(model).update(vars(fitted), joint_=dataclasses.replace(fitted.joint_, shallow=shallow))
    return model


@pytest.fixture(scope="module")
def chances(model):
    return pd.Series(np.exp(model.score_samples(EVERY)))


def agreeing(row):
    return ((row == EVERY) | row.isna()).all(axis=1)


def test_the_trees_learn_the_weighted_rows_from_their_gaps(fitted):
    (trees,) = fitted.joint_.shallow.trees
    assert trees.groups.owners.tolist() == [0, 0, 0, 1, 2, 3, 4, 5]
    every = torch.from_numpy(fitted.schema_.encode(EVERY))
    rows = survey(50_000, seed=1)
    truth = (1 + rows["d"]).groupby([rows[name] for name in NAMES]).sum()
    truth = truth.reindex(pd.MultiIndex.from_frame(EVERY), fill_value=0)
    found = trees.log_probability(every).exp().numpy()
    assert entropy(truth, found) < 0.05
    seen = with_gaps(survey(1500), 0.1)["d"].dropna()
    assert found @ EVERY["d"] == pytest.approx(np.average(seen, weights=1 + seen), abs=0.015)


def test_scores_and_events_sum_the_complete_rows(model, chances):
    rows = with_gaps(EVERY[::20], 0.4)
    assert chances.sum() == pytest.approx(1, abs=1e-5)
    expected = [chances[agreeing(row)].sum() for _, row in rows.iterrows()]
    assert np.exp(model.score_samples(rows)) == pytest.approx(expected, rel=1e-4)
    given, event = EVERY["b"] == 0, EVERY["mood"].isin(MOODS[:2]) & (EVERY["c"] == 1)
    found = model.probability({"mood": {*MOODS[:2]}, "c": 1}, given={"b": 0})
    assert found == pytest.approx(chances[given & event].sum() / chances[given].sum(), rel=1e-4)


@pytest.mark.parametrize("column", ["b", "mood"])
def test_a_column_given_the_rest(model, chances, column):
    rows = with_gaps(EVERY[::20], 0.3)
    found = np.asarray(model.distribution(rows, column))
    for own, (_, row) in zip(found, rows.assign(**{column: None}).iterrows(), strict=True):
        masses = chances[agreeing(row)].groupby(EVERY[column]).sum()
        assert sorted(own) == pytest.approx(sorted(masses / masses.sum()), abs=1e-4)


def test_samples_and_draws_follow_the_scores(model, chances):
    blank = EVERY[:1].assign(b=np.nan, c=np.nan, d=np.nan, mood=None)
    for drawn, own in [
        (model.sample(3000, random_state=0), chances),
        (model.impute(blank.loc[[0] * 3000], "sample"), chances * agreeing(blank.loc[0])),
    ]:
        counts = drawn.value_counts().reindex(pd.MultiIndex.from_frame(EVERY), fill_value=0)
        expected = 3000 * own.to_numpy() / own.sum()
        assert (np.abs(counts.to_numpy() - expected) < 4 * np.sqrt(expected) + 2).all()


def test_fills_weigh_the_members_and_completions_take_the_likelier(model):
    rows, joint, deep = with_gaps(EVERY[::9], 0.5), model.joint_, convac.ConvACDensity()
    x, gaps = torch.from_numpy(model.schema_.encode(rows)), np.array(rows["mood"].isna())
    tables = [each.conditionals(x, False)[0] for each in joint.shallow.trees]
    mean = 0.3 * convac.posterior(joint.models, x)[2] + 0.5 * tables[0] + 0.2 * tables[1]
    wrong = model.uncertainty(rows)["mood"][gaps].to_numpy()
    assert wrong == pytest.approx(1 - mean[gaps, 7].amax(1).numpy(), abs=1e-4)

    deep.joint_ = dataclasses.replace(joint, shallow=type(joint.shallow)())
    both, alone = (
        model.score_samples(each.impute(rows, "most-probable")) for each in (model, deep)
    )
    assert (both > alone - 1e-4).all() and (both > alone + 0.01).any()


def test_mutual_information(model, chances):
    left, right = (chances.groupby([EVERY[n] for n in own]).sum() for own in (NAMES[:2], NAMES[2:]))
    found = convac.mutual_information(model, ["a", "b"], samples=2000)
    assert (
        abs(found.value - entropy(left) - entropy(right) + entropy(chances))
        < 4 * found.error + 1e-4
    )


def test_a_file_and_an_export_answer_the_same(model, export, tmp_path):
    rows = pd.concat([EVERY[::15], with_gaps(EVERY[::15], 0.4)]).sort_index()
    convac.save(model, tmp_path / "model")
    loaded = convac.load(tmp_path / "model")
    for found, own in zip(answers(loaded, rows), answers(model, rows), strict=True):
        pd.testing.assert_frame_equal(found, own, check_exact=True)
    run, description = export(model)
    for own in rows, EVERY[:3], with_gaps(EVERY[:1], 1), rows[:0]:
        (found,) = run(as_described(own, description))
        np.testing.assert_allclose(found, model.score_samples(own), 0, 1e-4)


def test_damaged_trees_are_refused(fitted, tmp_path):
    convac.save(fitted, path := tmp_path / "model")
    described, tensors = parts(path)
    names = [name for name in tensors if name.startswith("state.shallow.tree")]
    cases = [*itertools.product(names, map(DAMAGES.get, ["shorter", "huge", "undefined"]))]
    cases += [("state.shallow.tree_weights", DAMAGES["absent"])]
    cases += [("state.shallow.trees.0.tree.parents", first_becomes(0))]  # a cycle
    cases += [("state.shallow.trees.0.groups.owners", lambda owners: owners.flip(0))]
    assert len(names) == 11
    for name, change in cases:
        changed = (tensors | {name: change(tensors[name])}).items()
        write(path, described, {key: each for key, each in changed if each is not None})
        with pytest.raises(ValueError, match="Cannot load"):
            convac.load(path)


def test_trees_stand_beside_gaussians_whatever_the_default_type():
    table = survey(1000)
    table = table.assign(**{f"not {name}": 1 - table[name] for name in "defg"})
    table["age"] = table["d"] * 3 + np.arange(1000) % 9
    torch.set_default_dtype(torch.float64)
    try:
        model = convac.ConvACDensity(**QUICK | {"steps": 30}).fit(table)
        every = table[:1].loc[[0] * 12].assign(age=range(12))
        whole = np.exp(model.score_samples(table[:1].assign(age=np.nan)))
        assert model.joint_.shallow.trees and model.joint_.shallow.gaussians
        assert np.exp(model.score_samples(every)).sum() == pytest.approx(whole[0], rel=0.05)
        assert model.impute(with_gaps(table[:20], 0.3), "sample").notna().all(axis=None)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    ("shape", "levels", "options", "is_tried"),
    [
        ((2000, 125), 2, {}, True),
        ((2000, 40), 2, {}, False),
        ((2000, 40), 2, {"preset": "accurate"}, True),
        ((900, 40), 2, {"preset": "accurate"}, False),
        ((2000, 40), 9, {"preset": "accurate"}, False),
        ((2000, 125), 2, {"preset": "quick"}, False),
        ((2000, 125), 2, {"shallow_members": False}, False),
    ],
)
def test_which_tables_try_trees(shape, levels, options, is_tried):
    x, model = (
        np.random.default_rng(0).integers(levels, size=shape),
        convac.ConvACDensity(**options),
    )
    task = model._task(x, np.zeros(len(x)), np.ones(len(x)), 1)
    (settings,) = model._candidates(task, model._given_settings())
    assert (settings.tree_steps > 0) == settings.has_pilot == is_tried


@pytest.mark.parametrize(("weight", "members"), [(0.01, 1), (0.2, 4), (1.0, 8)])
def test_the_networks_get_the_work_that_their_pilot_earns(weight, members, monkeypatch):
    (usual,) = convac.ConvACDensity(preset="accurate")._candidates(
        convac.ConvACDensity()._task(table := survey(1000), np.zeros(1000), np.ones(1000), 1), {}
    )
    brief = dataclasses.replace(usual, steps=3, tree_steps=5)
    monkeypatch.setattr("convac.estimators.density.for_density", lambda *_: [brief])
    weights = np.array([weight, 1 - weight])
    monkeypatch.setattr("convac.estimators.shallow.latent_trees.mixing_weights", lambda *_: weights)
    model = convac.ConvACDensity(random_state=0).fit(table)
    assert len(model.models_) == members
    assert model.joint_.shallow.tree_weights.tolist() == pytest.approx(weights[weights > 0])
