"""The models whose saved files every release must open, and the questions put to them.

`python -m tests.storage.released` saves them in the current format, with their answers.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import convac

FOLDER = Path(__file__).parent / "saved"
SMALL = {"steps": 40, "members": 2, "widths": 4, "random_state": 0}
FEW_COLUMNS = ["age", "test", "ward"]
"""A forest has a table for each column, so these keep its file small."""


def patients(count=120):
    """Return a table with each kind of column, and labels that the gaps in "test" give away."""
    random = np.random.RandomState(0)  # unlike a Generator's, its stream never changes
    ill = random.rand(count) < 0.5
    days = pd.to_timedelta(random.randint(60, size=count) + 90 * ill, "D")
    table = pd.DataFrame(
        {
            "age": random.randint(20, 60, count) + 20 * ill,
            "mass": random.normal(70 + 10 * ill, 5),
            "test": np.where(random.rand(count) < 0.1 + 0.8 * ill, random.rand(count), np.nan),
            "ward": np.where(random.rand(count) < 0.2 + 0.6 * ill, "east", "west"),
            "grade": pd.Categorical(random.randint(3, size=count)),
            "smokes": random.rand(count) < 0.3,
            "came": pd.Timestamp("2020-01-01") + days,
            "left": (pd.Timestamp("2020-01-20") + days).strftime("%d/%m/%Y"),
            "waited": days,
            "name": [f"patient {number}" for number in range(count)],
            "site": "north",
        }
    )
    return table, pd.Series(np.where(ill, "ill", "well"), name="state")


def pictures(count=60):
    labels = np.arange(count) % 2
    noise = np.random.RandomState(0).randint(100, size=(count, 3, 4, 2))
    return (noise.T + 120 * labels).T.astype(np.uint8), labels


def fitted():
    architecture = convac.Architecture(convac.Geometry.square((3, 4)), 3, 4, outputs=2, growth=1)
    seeded = torch.Generator().manual_seed(0)
    groups = convac.Architecture(convac.Geometry.sequence(3), 3, 4)
    table, states = patients()
    shallow = SMALL | {"shallow_members": True}
    regressor = convac.ConvACRegressor(steps=40, members=2, components=2, random_state=0)
    models = {
        "gaps-classifier": convac.ConvACClassifier(**SMALL).fit(*patients()),
        "image-classifier": convac.ConvACClassifier(shift=1, patch=2, **SMALL).fit(*pictures()),
        "table-density": convac.ConvACDensity(**SMALL).fit(patients()[0]),
        "image-density": convac.ConvACDensity(bins=6, **SMALL).fit(pictures()[0]),
        "imputer": convac.ConvACImputer(**SMALL).fit(patients()[0]),
        "module": convac.ConvAC(architecture, channels=2, generator=seeded),
        "shallow-classifier": convac.ConvACClassifier(**shallow).fit(table[FEW_COLUMNS], states),
        "shallow-density": convac.ConvACDensity(**shallow).fit(table),
        "regressor": regressor.fit(table[FEW_COLUMNS], table["mass"]),
        "covariance-module": convac.ConvAC(
            groups,
            ["covariance", "shared-covariance", "gaussian"],
            patch=[[0, 2, 4], [1, 5], [3]],
            generator=seeded,
        ),
    }
    for each in models["covariance-module"].parameters():
        each.data.normal_(0, 0.5, generator=seeded)
    return models


def answers(name, model):
    """Return a model's answers by question, each as an array of numbers."""
    table, images = patients()[0][:12], pictures()[0][:4].astype(float)
    images[:, 0, 1:] = np.nan
    if name == "module":
        return {"scores": model(images / 100).detach().numpy()}
    if name == "covariance-module":
        return {"scores": model(images.reshape(-1, 6) / 100).detach().numpy()}
    if name == "shallow-classifier":
        return {"probabilities": model.predict_proba(table[FEW_COLUMNS])}
    if name == "regressor":
        return {
            "moments": model.predict(table[FEW_COLUMNS], return_std=True),
            "quantiles": model.predict_quantiles(table[FEW_COLUMNS], [0.1, 0.9]),
        }
    if name == "image-classifier":
        return {"probabilities": model.predict_proba(images)}
    if name == "image-density":
        return {"scores": model.score_samples(images), "means": model.impute(images)}
    if name == "gaps-classifier":
        tested = table["test"].notna()
        return {
            "tested": model.predict_proba(table[tested]),
            "untested": model.predict_proba(table[~tested]),
        }
    holed = table.assign(age=np.nan, mass=np.nan, ward=None, came=pd.NaT)
    filled = model.impute(holed)
    found = {
        "means": filled[["age", "mass", "test"]],
        "medians": model.impute(holed, "median")[["age", "mass", "test"]],
        "wards": filled["ward"] == "east",
        "days": filled["came"].dt.day_of_year,
        "uncertainty": model.uncertainty(holed)[["age", "mass", "ward"]],
    }
    if name in ("table-density", "shallow-density"):
        found["scores"] = model.score_samples(table)
        found["conditional"] = model.score_samples(table, given=["ward", "mass"])
    return found


if __name__ == "__main__":
    from safetensors import safe_open

    recorded = {}
    for name, model in fitted().items():
        convac.save(model, path := FOLDER / f"{name}.model")
        with safe_open(path, "pt") as file:
            version = file.metadata()["version"]
        path.rename(FOLDER / f"{name}-{version}.model")
        found = answers(name, model).items()
        recorded[name] = {key: np.asarray(each, float).round(6).tolist() for key, each in found}
    (FOLDER / f"answers-{version}.json").write_text(json.dumps(recorded) + "\n")
