import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest

import convac


@pytest.fixture
def export(tmp_path):
    """`export(model)` gives a function from inputs to outputs, and the description."""

    def exported(model):
        path = tmp_path / "model.onnx"
        description = convac.export_onnx(model, path)
        onnx.checker.check_model(path, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        assert json.loads(session.get_modelmeta().custom_metadata_map["convac"]) == description
        given = description["input"]

        def run(x):
            x = np.asarray(x, given["type"]).reshape(-1, *given["shape"][1:])
            return session.run(list(description["outputs"]), {given["name"]: x})

        return run, description

    return exported


@pytest.fixture(scope="package")
def houses():
    """A table of related columns, one skewed and one with rare categories; and a target."""
    rng = np.random.default_rng(0)
    size, street = rng.normal(size=300), np.minimum(rng.integers(40, size=300), 25)
    X = pd.DataFrame(
        {
            "area": np.exp(4 + size + 0.2 * rng.normal(size=300)),
            "height": 8 + size + 0.2 * rng.normal(size=300),
            "windows": (40 + 9 * size + 2 * rng.normal(size=300)).round(),
            "floors": np.where(rng.random(300) < 0.8 * (size < 0), np.nan, 1 + (size > 0.7)),
            "built": pd.Timestamp("1990-01-01")
            + pd.to_timedelta(rng.integers(9000, size=300), "D"),
            "roof": np.where(size + rng.normal(size=300) > 0, "slate", "tile"),
            "street": [f"street {each}" for each in street],
        }
    )
    return X, np.exp(size + (street == 25) + 0.1 * rng.normal(size=300))


@pytest.fixture(scope="package")
def with_shallow(houses):
    """A fitted estimator of each kind, with shallow members."""
    X, y = houses
    options = {"steps": 10, "members": 2, "random_state": 0}
    labels = np.array(["cheap", "fair", "dear"])[np.digitize(y, [0.8, 2.5])]
    fitted = {
        "classifier": convac.ConvACClassifier(**options).fit(X, labels),
        "regressor": convac.ConvACRegressor(components=3, **options).fit(X, y),
        "density": convac.ConvACDensity(**options).fit(X),
        "imputer": convac.ConvACImputer(**options).fit(X),
    }
    assert all(each.joint_.shallow.gaussians for each in fitted.values())
    assert all(fitted[kind].joint_.shallow.forests for kind in ("classifier", "regressor"))
    return fitted
