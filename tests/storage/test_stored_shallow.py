"""Shallow members in model files: the same answers after a copy, and refusal of what is wrong."""

import copy
import math
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone

import convac
from convac import Architecture, ConvAC, Geometry
from convac.storage.stored_module import describe_module, rebuild_module
from tests.pictures import patterned
from tests.storage.exporting import with_gaps
from tests.storage.files import parts, write

KINDS = ["classifier", "regressor", "density", "imputer"]


def answers(model, X):
    """Return what uses each part of a model, as a list of tables."""
    if isinstance(model, convac.ConvACRegressor):
        found = [np.stack(model.predict(X, True), 1), model.predict_quantiles(X, [0.1, 0.9])]
    else:
        found = [model.impute(X), model.impute(X, "sample", random_state=0)]
    if isinstance(model, convac.ConvACClassifier):
        found.append(model.predict_proba(X))
    if isinstance(model, convac.ConvACDensity):
        found += [model.score_samples(X), model.sample(3, random_state=0)]
    return [*map(pd.DataFrame, found)]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_copy_answers_the_same(kind, with_shallow, houses, tmp_path):
    model, rows = with_shallow[kind], with_gaps(houses[0][:20], 0.3)
    expected = answers(model, rows)
    convac.save(model, tmp_path / "model")
    loaded = convac.load(tmp_path / "model")
    for other in loaded, pickle.loads(pickle.dumps(model)), copy.deepcopy(model):
        for found, own in zip(answers(other, rows), expected, strict=True):
            pd.testing.assert_frame_equal(found, own, check_exact=True)
    assert clone(loaded).get_params() == model.get_params()
    assert not hasattr(clone(loaded), "joint_")


def test_the_members_of_pictures_are_stored(of_pictures, tmp_path):
    x = with_gaps(patterned(9, seed=1)[0], 0.6)
    questions = {
        "density": lambda model: [model.impute(x), model.uncertainty(x), model.sample(9)],
        "classifier": lambda model: model.predict_proba(x),
    }
    for kind, ask in questions.items():
        convac.save(model := of_pictures[kind], tmp_path / kind)
        for other in convac.load(tmp_path / kind), pickle.loads(pickle.dumps(model)):
            assert np.array_equal(ask(other), ask(model))


@pytest.mark.parametrize("family", ["covariance", "shared-covariance"])
def test_a_module_with_covariances_is_copied_but_not_inflated(family):
    model = ConvAC(
        Architecture(Geometry.sequence(40), 3), family, patch=(3,), share_representation=False
    )
    model.representation.slopes.data.normal_(generator=(seeded := torch.Generator()))
    x = torch.tensor(with_gaps(torch.randn(5, 120, generator=seeded).numpy(), 0.3))
    expected = model(x)
    for other in pickle.loads(pickle.dumps(model)), copy.deepcopy(model):
        assert torch.equal(other(x), expected)
    with pytest.raises(ValueError, match="the size of its representation"):
        rebuild_module(describe_module(model) | {"patch": [2000]}, model.state_dict(), None)


def first_becomes(value):
    def changed(tensor):
        tensor = tensor.clone()
        tensor.view(-1)[0] = value
        return tensor

    return changed


DAMAGES = {
    "shorter": lambda tensor: torch.atleast_1d(tensor)[:-1],
    "longer": lambda tensor: torch.cat([torch.atleast_1d(tensor)] * 2, -1),
    "nested": lambda tensor: tensor[None],
    "retyped": lambda tensor: tensor.to(torch.int8),
    "huge": lambda tensor: first_becomes(1e38 if tensor.is_floating_point() else 2**40)(tensor),
    "undefined": lambda tensor: first_becomes(math.nan if tensor.is_floating_point() else -1)(
        tensor
    ),
    "absent": lambda _: None,
}
HARMLESS = {("rows", "retyped"), ("rows", "absent"), ("tree_weights", "absent")}
"""The count of rows only sets how much multiple imputations vary. Without latent trees, their
weights can only be [1]."""


@pytest.mark.parametrize("kind", [*KINDS[:3], "pictures"])
def test_each_damage_to_each_shallow_tensor_is_refused(kind, with_shallow, of_pictures, tmp_path):
    convac.save(with_shallow.get(kind, of_pictures["density"]), path := tmp_path / "model")
    described, tensors = parts(path)
    own = "pictures." * (kind == "pictures")  # the weights of other members are the defaults there
    prefixes = (f"state.shallow.{own}", "state.target.", "state.blend")
    others = tuple(f"state.shallow.gaussians.{at}." for at in range(1, 8))
    names = [name for name in tensors if name.startswith(prefixes) and not name.startswith(others)]
    assert len(names) >= 13
    opened = set()
    for name in names:
        for damage, change in DAMAGES.items():
            changed = (tensors | {name: change(tensors[name])}).items()
            write(path, described, {key: each for key, each in changed if each is not None})
            try:
                convac.load(path)
                opened.add((name.rpartition(".")[2], damage))
            except ValueError as error:
                assert str(error).startswith(f"Cannot load '{path}'")
    assert opened <= HARMLESS


@pytest.mark.parametrize(
    ("kind", "name", "change", "message"),
    [
        ("density", "gaussians.0.mixture.patches.0.covariance", first_becomes(-1), "definite"),
        ("density", "gaussians.0.mixture.tables", first_becomes(-math.inf), "out of range"),
        ("density", "gaussians.0.mixture.tables", lambda each: each[:, :1], "tables cannot be"),
        ("density", "gaussians.0.view.smooth", torch.zeros_like, "each column once"),
        ("density", "gaussians.0.view.scale.knots", torch.zeros_like, "knots must rise"),
        ("density", "gaussians.0.view.scale.images", torch.neg, "images must rise"),
        ("density", "weights", lambda each: each / 2, "do not sum to 1"),
        ("classifier", "gaussians.0.mixture.owners", torch.zeros_like, "each class needs"),
        ("classifier", "forests.0.cuts", torch.neg, "cuts must rise"),
        ("classifier", "forests.0.log_weights", lambda each: each - math.inf, "out of range"),
        ("regressor", "gaussians.1.view.smooth", lambda each: each.flip(0), "the same columns"),
    ],
)
def test_a_refusal_names_the_fault(kind, name, change, message, with_shallow, tmp_path):
    convac.save(with_shallow[kind], path := tmp_path / "model")
    described, tensors = parts(path)
    name = f"state.shallow.{name}"
    write(path, described, tensors | {name: change(tensors[name]).contiguous()})
    with pytest.raises(ValueError, match=message):
        convac.load(path)


def test_a_small_file_cannot_claim_a_huge_regressor(with_shallow, tmp_path):
    convac.save(with_shallow["regressor"], path := tmp_path / "model")
    described, tensors = parts(path)
    for name, each in tensors.items():
        if name.startswith("state.shallow.gaussians.0.mixture."):
            copies = 1 if name.endswith("covariance") else 2000
            tensors[name] = each[..., :1].repeat_interleave(copies, -1)
    write(path, described, tensors)
    with pytest.raises(ValueError, match="a mixture is too large"):
        convac.load(path)


def test_a_damaged_name_fails_the_checksum(with_shallow, tmp_path):
    convac.save(with_shallow["imputer"], path := tmp_path / "model")
    path.write_bytes(path.read_bytes().replace(b"state.shallow.rows", b"state.shallow.rowr"))
    with pytest.raises(ValueError, match="checksum"):
        convac.load(path)
