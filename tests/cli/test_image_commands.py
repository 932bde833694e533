"""fit, predict, evaluate, impute and sample, on arrays and pictures."""

import io
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from convac.data.files import arrays
from tests.cli.test_table_commands import QUICK, refused
from tests.data.test_arrays import idx
from tests.pictures import NOISE, patterned

LABELS = np.arange(40) % 2
# Class 0 is bright on the left, class 1 on the right.
BRIGHT = (np.arange(6) >= 3) == LABELS[:, None, None]
IMAGES = (200 * BRIGHT + np.random.default_rng(0).integers(0, 56, (40, 4, 6))).astype(np.uint8)


@pytest.fixture(scope="module")
def files(tmp_path_factory, run):
    folder = tmp_path_factory.mktemp("images")
    names = ("images", "labels", "model", "density", "pictures")
    files = SimpleNamespace(**{name: folder / name for name in names})
    files.images.write_bytes(idx(IMAGES))
    files.labels.write_bytes(idx(LABELS))
    for number, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        (files.pictures / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(files.pictures / str(label) / f"{number}.png")
    assert run("fit", files.images, "--labels", files.labels, "-o", files.model, *QUICK).code == 0
    assert run("fit", files.pictures, "--density", "-o", files.density, *QUICK).code == 0
    return files


def predicted(result):
    return pd.read_csv(io.StringIO(result.out))


def test_every_format_gives_the_same_predictions(run, files, tmp_path, monkeypatch):
    expected = predicted(run("predict", files.model, files.images))
    assert expected["prediction"].tolist() == LABELS.tolist()
    np.save(tmp_path / "a.npy", IMAGES.astype(float))
    np.savez(tmp_path / "a.npz", train_images=IMAGES[:3], test_images=IMAGES)
    np.savetxt(tmp_path / "a.csv", IMAGES.reshape(40, -1), "%d", ",")
    monkeypatch.setattr(arrays, "CHUNK_VALUES", 500)
    for name in ("a.npy", "a.npz", "a.csv"):
        pd.testing.assert_frame_equal(
            predicted(run("predict", files.model, tmp_path / name)), expected
        )
    by_file = predicted(run("predict", files.model, files.pictures)).set_index("file")
    order = [f"{label}/{number}.png" for number, label in enumerate(LABELS)]
    pd.testing.assert_frame_equal(by_file.loc[order].reset_index(drop=True), expected)
    np.save(tmp_path / "one.npy", IMAGES[1])
    for one in (tmp_path / "one.npy", files.pictures / "1" / "1.png"):
        assert predicted(run("predict", files.model, one))["prediction"].tolist() == [1]


@pytest.mark.parametrize("pattern", ["random", "rectangle"])
def test_evaluate(run, files, tmp_path, pattern):
    np.savez(tmp_path / "a.npz", X=IMAGES, y=LABELS[:, None])
    for data in ((files.images, "--labels", files.labels), [files.pictures], [tmp_path / "a.npz"]):
        result = run(
            "evaluate", files.model, *data, "--missing=0,25%,1", "--json", "--pattern", pattern
        )
        assert json.loads(result.out)["accuracy"] == {"0.0": 1, "0.25": 1, "1.0": 0.5}


def test_a_model_remembers_how_its_pictures_were_read(run, files, tmp_path):
    options = "--resize", "2x2", "--transparent", "white", *QUICK
    assert run("fit", files.pictures, "-o", tmp_path / "m", *options).code == 0
    (folder := tmp_path / "new").mkdir()
    Image.new("LA", (9, 9), (0, 0)).save(folder / "clear.png")
    Image.new("L", (5, 7), 255).save(folder / "white.png")
    clear, white = predicted(run("predict", tmp_path / "m", folder))["p(0)"]
    assert clear == white != 0.5


def test_wrong_inputs_are_refused(run, files, tmp_path):
    np.save(tmp_path / "scaled.npy", IMAGES / 255)
    refused(run("predict", files.model, tmp_path / "scaled.npy"), "Scale them")
    np.save(tmp_path / "turned.npy", IMAGES.swapaxes(1, 2))
    refused(run("predict", files.model, tmp_path / "turned.npy"), "(n, 4, 6)")
    np.save(tmp_path / "few.npy", LABELS[:30])
    few = "--labels", tmp_path / "few.npy"
    refused(run("evaluate", files.model, files.images, *few), "30 labels", "40 samples")
    refused(run("fit", files.images, *few, "-o", tmp_path / "m"), "30 labels", "40 samples")
    refused(run("evaluate", files.model, files.images), "--labels")
    refused(run("predict", files.images, files.model), "images")
    refused(run("fit", files.labels, "-o", tmp_path / "m"), "as labels do")
    refused(run("sample", files.model, "-n", 1), "cannot sample", "density model")
    shutil.copytree(files.pictures, tmp_path / "unpacked" / "pets")
    refused(run("fit", tmp_path / "unpacked", "-o", tmp_path / "m"), "'pets'", "folder per class")


def test_one_square_image_needs_no_batch_axis(run, tmp_path):
    np.savez(data := tmp_path / "a.npz", X=IMAGES[:, :, 1:5], y=LABELS)
    assert run("fit", data, "--target", "y", "-o", tmp_path / "m", *QUICK).code == 0
    np.save(one := tmp_path / "one.npy", IMAGES[1, :, 1:5])
    assert predicted(run("predict", tmp_path / "m", one))["prediction"].tolist() == [1]


def test_a_large_gap_is_filled_by_the_shallow_member(run, tmp_path):
    truth = patterned(20, seed=1)[0]
    np.save(data := tmp_path / "data.npy", patterned()[0])
    np.save(holed := tmp_path / "holed.npy", np.where(np.arange(6)[:, None] < 3, truth, np.nan))
    assert run("fit", data, "--density", "-o", tmp_path / "m", *QUICK).code == 0
    assert run("impute", tmp_path / "m", holed, "-o", tmp_path / "filled.npy").code == 0
    assert (np.load(tmp_path / "filled.npy") - truth)[:, :, 3:].std() < 1.5 * NOISE


def test_impute_and_sample(run, files, tmp_path):
    gaps = np.random.default_rng(0).random(IMAGES.shape) < 0.2
    np.save(tmp_path / "gaps.npy", np.where(gaps, np.nan, IMAGES))
    assert run("impute", files.density, tmp_path / "gaps.npy", "-o", tmp_path / "a.npy").code == 0
    filled = np.load(tmp_path / "a.npy")
    np.testing.assert_array_equal(filled[~gaps], IMAGES[~gaps])
    assert ((filled > 128) == BRIGHT).mean() > 0.98

    np.savez(tmp_path / "gaps.npz", images=np.where(gaps, np.nan, IMAGES), labels=LABELS)
    assert run("impute", files.density, tmp_path / "gaps.npz", "-o", tmp_path / "a.npz").code == 0
    with np.load(tmp_path / "a.npz") as archive:
        np.testing.assert_equal(dict(archive), {"images": filled, "labels": LABELS})

    holed = np.dstack([IMAGES[0], 255 * ~gaps[0]]).astype(np.uint8)
    Image.fromarray(holed).save(tmp_path / "holed.png")
    assert run("impute", files.density, tmp_path / "holed.png", "-o", tmp_path / "out").code == 0
    np.testing.assert_array_equal(Image.open(tmp_path / "out" / "holed.png"), filled[0].round())

    deep = np.where(gaps[0], 0, IMAGES[0].astype(np.uint16) * 256 + 7).astype(np.uint16)
    Image.fromarray(deep).save(tmp_path / "deep.png", transparency=0)
    arguments = "impute", files.density, tmp_path / "deep.png", "-o"
    assert run(*arguments, tmp_path / "whole.png").code == 0
    whole = np.array(Image.open(tmp_path / "whole.png"))
    np.testing.assert_array_equal(whole[~gaps[0]], deep[~gaps[0]])
    assert ((whole > 2**15) == BRIGHT[0]).all()
    refused(run(*arguments, tmp_path / "whole.jpg"), "observed pixels")

    for name in ("new.npy", "new.png"):
        assert run("sample", files.density, "-n", 9, "-o", tmp_path / name).code == 0
    new = np.load(tmp_path / "new.npy")
    assert (new.shape, new.dtype) == ((9, 4, 6), np.uint8)
    np.testing.assert_array_equal(np.array(Image.open(tmp_path / "new.png"))[-4:, -6:], new[-1])
