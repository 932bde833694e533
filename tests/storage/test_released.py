"""Files saved by a release open in every later one, and give the answers that they gave."""

import json

import numpy as np
import pytest

import convac
from tests.storage.released import FOLDER, answers

RECORDED = [
    pytest.param(name, path.stem.removeprefix("answers"), expected, id=f"{name}-{path.stem}")
    for path in sorted(FOLDER.glob("answers-*.json"))
    for name, expected in json.loads(path.read_text()).items()
]


@pytest.mark.parametrize(("name", "version", "expected"), RECORDED)
def test_a_released_file_gives_its_answers_also_when_saved_again(name, version, expected, tmp_path):
    model = convac.load(FOLDER / f"{name}{version}.model")
    convac.save(model, tmp_path / "again")
    for each in model, convac.load(tmp_path / "again"):
        for question, found in answers(name, each).items():
            np.testing.assert_allclose(found, expected[question], atol=1e-4, err_msg=question)
