"""A command on a small file does without the libraries that are slow to import."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import convac
from convac.engine import postponing
from tests.storage import released

SCRIPT = """
import contextlib, sys
from convac.cli.app import main
data, *models = sys.argv[1:]
for at, model in enumerate(models):
    sys.argv = ["convac", "predict", model, data, "-o", f"{data}.{at}.csv"]
    with contextlib.suppress(SystemExit):
        main()
print(*{"sklearn", "scipy", "numba", "matplotlib", "rich", "torch._dynamo"} & set(sys.modules))
"""


def test_predict_needs_few_libraries_and_answers_as_python_does(tmp_path):
    table, data = released.patients()[0][released.FEW_COLUMNS][:40], tmp_path / "rows.csv"
    table.to_csv(data, index=False)
    paths = [released.FOLDER / f"{name}-2.model" for name in ("shallow-classifier", "regressor")]
    command = [sys.executable, "-c", SCRIPT, data, *paths]
    assert subprocess.run(command, capture_output=True, check=True).stdout.split() == []
    classes, numbers = (pd.read_csv(f"{data}.{at}.csv") for at in range(2))
    classifier, regressor = map(convac.load, paths)
    assert classes.iloc[:, 1:].to_numpy() == pytest.approx(
        classifier.predict_proba(table), abs=1e-5
    )
    assert numbers["prediction"].to_numpy() == pytest.approx(regressor.predict(table), rel=1e-6)


def test_the_kernels_take_over_once_the_work_adds_up():
    model = convac.ConvAC(convac.Architecture(convac.Geometry.square(4), 4, 4))
    x = np.zeros((2, 4), np.float32)
    postponing.postpone_kernels()
    try:
        first = model(x).detach()
        assert (model.engine.exact_samples, model.engine.fused_samples) == (2, 0)
        postponing.do_without_kernels(lambda: 0.499)
        assert model(x).detach().numpy() == pytest.approx(first.numpy(), abs=1e-4)
        assert (model.engine.exact_samples, model.engine.fused_samples) == (2, 2)
    finally:
        postponing.postpone_kernels(False)
