"""Exported shallow members and Gaussians with covariance, against the estimators and SciPy."""

import dataclasses
import math

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import convac
from convac import Architecture, ConvAC, Geometry
from convac.engine.covariance import Normals
from convac.estimators.shallow.members import Shallow
from tests.networks import mixed_inputs, mixed_model
from tests.pictures import patterned
from tests.storage.exporting import as_described, with_gaps

pytestmark = pytest.mark.filterwarnings("ignore:Column .* not seen", "ignore:Not supplied")

CASES = {
    "as in training": lambda X: X,
    "gaps": lambda X: with_gaps(X, 0.4),
    "one empty row": lambda X: with_gaps(X[:1], 1),
    "no rows": lambda X: X[:0],
    "columns not supplied": lambda X: X.drop(columns=["floors", "height", "roof"]),
    "new categories": lambda X: X.assign(roof="thatch", street="new street"),
    "between the values": lambda X: X.assign(floors=1.5, windows=X["windows"] + 0.5),
    "far values": lambda X: X.assign(area=-X["area"], windows=X["windows"] ** 3),
    "very far values": lambda X: X.assign(height=1e200, windows=-1e30),
}


def test_a_classifier_blends_its_members(with_shallow, houses, export):
    model = with_shallow["classifier"]
    assert model.network_.gaps, "the gaps in 'floors' are meant to be informative"
    run, description = export(model)
    for name, case in CASES.items():
        (found,) = run(as_described(rows := case(houses[0]), description))
        np.testing.assert_allclose(found, model.predict_proba(rows), 0, 1e-5, err_msg=name)


@pytest.mark.parametrize("kind", ["classifier", "density"])
def test_models_of_pictures_answer_as_their_estimators(kind, of_pictures, export):
    model, x = of_pictures[kind], patterned(20, seed=1)[0]
    run, _ = export(model)
    ask = model.predict_proba if kind == "classifier" else model.score_samples
    for rows in x, with_gaps(x, 0.8), with_gaps(x[:1], 1):
        np.testing.assert_allclose(run(rows)[0], ask(rows), 1e-5, 1e-4)


@pytest.mark.parametrize("forests", [0, 1])
def test_a_regressor_gives_means_and_deviations(forests, with_shallow, houses, export):
    joint, model = with_shallow["regressor"].joint_, convac.ConvACRegressor()
    assert not joint.target.scale.is_linear
    shallow = dataclasses.replace(joint.shallow, forests=joint.shallow.forests[:forests])
    model.joint_ = dataclasses.replace(joint, shallow=shallow)
    run, description = export(model)
    assert list(description["outputs"]) == ["mean", "standard_deviation"]
    for name, case in CASES.items():
        found = run(as_described(rows := case(houses[0]), description))
        tolerance = 1e-4 if forests else 1e-9  # the estimator sums a forest in float32
        np.testing.assert_allclose(found, model.predict(rows, True), tolerance, err_msg=name)

    x = as_described(houses[0][:3], description)
    x[1, 0] = np.inf
    assert np.isnan(run(x)).tolist() == [[False, True, False]] * 2


@pytest.mark.parametrize("truth", [lambda x: 2 * x - 5, np.exp, lambda x: x.clip(1, 3)])
@pytest.mark.filterwarnings("ignore:Far outside", "ignore:Column .* holds")
def test_a_regressor_extrapolates_alike(truth, export):
    random = np.random.default_rng(0)
    X = random.uniform(0, 4, (300, 2))
    model = convac.ConvACRegressor(members=1, steps=10, random_state=0)
    run, _ = export(model.fit(X, truth(X[:, 0] + random.normal(0, 0.1, 300))))
    values = [-99999, -20, -3, -0.1, 2, 4.2, 9, 30, 50, np.nan]
    for rows in np.array([[a, b] for a in values for b in values]), X[:3].clip(1, 3):
        np.testing.assert_allclose(run(rows), model.predict(rows, True), 1e-4, 1e-5)


@pytest.mark.parametrize("shallow", [False, True])
def test_a_density_gives_its_log_likelihood(shallow, with_shallow, houses, export):
    joint, model = with_shallow["density"].joint_, convac.ConvACDensity()
    assert joint.shallow.weights[0] < 0.5, "the Gaussians are meant to matter"
    model.joint_ = joint if shallow else dataclasses.replace(joint, shallow=Shallow())
    run, description = export(model)
    for name, case in CASES.items():
        (found,) = run(as_described(rows := case(houses[0]), description))
        np.testing.assert_allclose(found, model.score_samples(rows), 0, 1e-4, err_msg=name)


def test_a_rare_category_has_a_code_and_an_unseen_one_is_not_known(with_shallow, export):
    given = export(with_shallow["classifier"])[1]["input"]
    columns = pd.DataFrame(given["columns"]).set_index("name")
    assert columns.at["street", "other"] == len(columns.at["street", "categories"]) < 26
    assert columns.at["roof", "other"] == given["not_known"] == 1e308


def one_patch(size, count, ridge):
    """Return a mixture of `count` Gaussians of a rank of half their size, plus a ridge."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(count, size, size // 2)) / math.sqrt(size)
    means, covariances = rng.normal(size=(count, size)), factors @ factors.mT + ridge * np.eye(size)
    architecture = Architecture(Geometry.shallow((1,)), count, count)
    model = ConvAC(architecture, "covariance", patch=(size,)).double()
    model.set_weights(torch.cat([torch.eye(count).flatten(), torch.ones(count) / count]))
    model.representation.set(
        Normals(torch.tensor(means.T[None]), torch.tensor(covariances.transpose(1, 2, 0)[None]))
    )
    x = np.stack([rng.multivariate_normal(means[0], covariances[0]) for _ in range(5)])
    hidden = rng.random(x.shape) < np.array([0, 0.05, 0.3, 0.9, 1])[:, None]
    return model, np.where(hidden, np.nan, x), means, covariances


@pytest.mark.parametrize(("size", "count", "ridge"), [(12, 3, 1e-8), (160, 64, 1e-2)])
def test_gaps_in_a_patch_are_integrated_out(size, count, ridge, export, tmp_path):
    model, x, means, covariances = one_patch(size, count, ridge)
    expected = [
        logsumexp(
            [
                multivariate_normal.logpdf(row[seen], mean[seen], covariance[np.ix_(seen, seen)])
                for mean, covariance in zip(means, covariances, strict=True)
            ],
            b=1 / count,
        )
        for row, seen in zip(x[:-1], ~np.isnan(x[:-1]), strict=True)
    ]
    np.testing.assert_allclose(export(model)[0](x)[0][:, 0], [*expected, 0], rtol=0, atol=1e-5)
    assert (tmp_path / "model.onnx").stat().st_size < 0.55 * covariances.nbytes + 20_000


@pytest.mark.parametrize("family", ["covariance", "shared-covariance"])
@pytest.mark.parametrize("layout", ["mixed", "shared by leaves", "own"])
def test_a_module_with_covariances(family, layout, export, tmp_path):
    if layout == "mixed":
        model, x = mixed_model(family), mixed_inputs(16)
    else:
        architecture, seeded = Architecture(Geometry.square((2, 2)), 3, 4, 2), torch.Generator()
        model = ConvAC(architecture, family, patch=(2, 2), share_representation=layout != "own")
        for each in model.parameters():
            each.data.normal_(0, 0.6, generator=seeded)
        x = torch.tensor(with_gaps(torch.randn(16, 4, 4, generator=seeded).numpy(), 0.3)).float()
    run, _ = export(model)
    for rows in x, x[:1], x[:0]:
        np.testing.assert_allclose(run(rows)[0], model.exact(rows).detach(), rtol=0, atol=1e-5)
    convac.save(model, tmp_path / "model")
    assert torch.equal(convac.load(tmp_path / "model")(x), model(x))


def test_a_singular_covariance_is_refused(tmp_path):
    model = one_patch(4, 2, 1.0)[0]
    model.representation.log_scale.data[0, 1] = -1000
    with pytest.raises(ValueError, match="singular"):
        convac.export_onnx(model, tmp_path / "model.onnx")
