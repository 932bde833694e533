import copy
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import convac
from convac import Architecture, ConvAC, ConvACClassifier, Geometry
from tests.networks import random_inputs, random_model
from tests.storage.files import parts, write

TABLE = pd.DataFrame(
    {
        "size": [1.5, None, 2.5, None] * 10,
        "colour": ["red", "blue", "red", "red"] * 10,
        "day": pd.to_datetime(["2024-01-01", "2024-06-01"] * 20),
    }
)
IMAGES = np.random.default_rng(0).integers(0, 256, (40, 3, 4), dtype=np.uint8)
LABELS = pd.Series(["=a", "b"] * 20, name="kind")


def classifier_of(X):
    options = {"steps": 3, "members": 2, "widths": 3, "class_weight": {"=a": 2, "b": 1}}
    return ConvACClassifier("learned", random_state=0, **options).fit(X, LABELS)


@pytest.fixture(scope="module")
def classifier():
    return classifier_of(TABLE)


@pytest.fixture
def path(classifier, tmp_path):
    convac.save(classifier, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("seed", range(20))
def test_any_module_comes_back_the_same(seed, tmp_path):
    rng = np.random.default_rng(seed)
    model = random_model(rng).to(torch.float64 if seed % 4 == 0 else torch.float32)
    x = random_inputs(rng, model, 3)
    convac.save(model, tmp_path / "model")
    state = torch.get_rng_state()
    own = (
        copy.deepcopy(model.representation.module)
        if model.representation_name == "custom"
        else None
    )
    loaded = convac.load(tmp_path / "model", own)
    assert torch.equal(torch.get_rng_state(), state)
    assert loaded.architecture == model.architecture
    assert torch.equal(loaded(x), model(x))


def test_a_representation_of_ones_own_is_passed_to_load(tmp_path):
    model, x = ConvAC(Architecture(Geometry.sequence(3)), nn.Linear(1, 2)), torch.rand(2, 3)
    convac.save(model, tmp_path / "model")
    with pytest.raises(ValueError, match="representation="):
        convac.load(tmp_path / "model")
    assert torch.equal(convac.load(tmp_path / "model", nn.Linear(1, 2))(x), model(x))


def test_weights_of_zero_are_kept(tmp_path):
    model = ConvAC(Architecture(Geometry.sequence(2), widths=2), "one-hot")
    model.set_weights([1, 0, 0, 1] * 2 + [1, 1])
    convac.save(model, tmp_path / "model")
    assert torch.equal(convac.load(tmp_path / "model").weights(), model.weights())


def test_a_classifier_predicts_alike_in_a_new_process(classifier, path):
    TABLE.to_pickle(path.with_name("table"))
    script = (
        "import convac, pandas; model = convac.load('model.safetensors');"
        "print(model.predict_proba(pandas.read_pickle('table')).tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=path.parent)
    assert json.loads(printed) == classifier.predict_proba(TABLE).tolist()


def test_everything_fitted_comes_back(classifier, path):
    loaded = convac.load(path)
    assert vars(loaded).keys() == vars(classifier).keys()
    for name in ("schema_", "history_", "source_", "class_weight"):
        assert getattr(loaded, name) == getattr(classifier, name)
    assert loaded.predict(TABLE).tolist() == classifier.predict(TABLE).tolist()


@pytest.mark.parametrize(("name", "X"), [("table", TABLE), ("images", IMAGES)])
def test_files_of_the_first_format_still_open(name, X):
    loaded = convac.load(Path(__file__).parent / "saved" / f"{name}-1.model")
    assert loaded.predict_proba(X[:2]) == pytest.approx(
        np.array(loaded.source_["expected"]), abs=1e-5
    )


def test_truncated_and_damaged_files_are_refused(path):
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    for length in (0, 7, 100, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="truncated"):
            convac.load(path)
    for at in rng.integers(len(whole), size=150):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(ValueError, match=r"model\.safetensors"):
            convac.load(path)


def test_foreign_and_newer_files_are_refused(path):
    write(path, *parts(path), version="3")
    with pytest.raises(ValueError, match="upgrade convac"):
        convac.load(path)
    save_file({"weight": torch.ones(2)}, path)
    with pytest.raises(ValueError, match="not a convac model"):
        convac.load(path)
    torch.save({"weight": torch.ones(2)}, path)
    with pytest.raises(ValueError, match="not a convac model"):
        convac.load(path)
    with pytest.raises(FileNotFoundError):
        convac.load(path.with_name("absent"))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_undefined_weights_are_neither_saved_nor_loaded(classifier, path, value):
    broken, before = copy.deepcopy(classifier), path.read_bytes()
    broken.model_.weight.data.fill_(value)
    with pytest.raises(ValueError, match="weight holds"):
        convac.save(broken, path)
    assert path.read_bytes() == before
    described, tensors = parts(path)
    tensors["models.0.weight"].fill_(value)
    write(path, described, tensors)
    with pytest.raises(ValueError, match="weight holds"):
        convac.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d["models"][0]["architecture"].update(widths=30_000), "weights, but it holds"),
        (lambda d: d["models"][0].update(levels=10**6, patch=[20]), "past the limit"),
        (lambda d: d["schema"]["leaves"].pop(), "inconsistent"),
        (lambda d: d["state"]["classes"].pop(), "do not fit"),
        (lambda d: d.update(kind="load"), "'load'"),
    ],
)
def test_oversized_and_inconsistent_files_are_refused(path, change, message):
    described, tensors = parts(path)
    change(described)
    write(path, described, tensors)
    with pytest.raises(ValueError, match=message):
        convac.load(path)


def test_only_fitted_models_are_saved(tmp_path):
    with pytest.raises(ValueError, match="not fitted"):
        convac.save(ConvACClassifier(), tmp_path / "model")
    with pytest.raises(TypeError, match="takes a ConvAC"):
        convac.save("model", ConvACClassifier())


def places(node):
    for key in node if isinstance(node, dict) else range(min(len(node), 3)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("X", [TABLE, IMAGES], ids=["table", "images"])
def test_a_fuzzed_description_is_refused_or_gives_probabilities(X, tmp_path):
    convac.save(classifier_of(X), path := tmp_path / "model")
    described, tensors = parts(path)
    rng, refused = np.random.default_rng(0), 0
    junk = [None, True, -1, 0, 2, 10**30, 0.5, float("nan"), "", "x", [], [[]], {}, [-1, 10**9]]
    for node, key in list(places(described)):
        original = node[key]
        for choice in rng.choice(len(junk), 2):
            node[key] = junk[choice]
            write(path, described, tensors)
            try:
                probabilities = convac.load(path).predict_proba(X[:4])
            except ValueError:
                refused += 1
            else:
                assert probabilities.sum(1) == pytest.approx(np.ones(4)), (key, node[key])
        node[key] = original
    assert refused > 80


def test_a_tensor_whose_type_was_edited_is_refused(tmp_path):
    path = tmp_path / "model"
    convac.save(convac.ConvAC(convac.Architecture(convac.Geometry.square(4))), path)
    path.write_bytes(path.read_bytes().replace(b"F32", b"I32", 1))
    with pytest.raises(ValueError, match="int32"):
        convac.load(path)
