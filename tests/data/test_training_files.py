"""Labels and samples from the files that `fit` is given."""

import logging

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from convac.data.files.labels import UNKNOWN, UNLABELLED, class_numbers
from convac.data.files.opening import ReadingOptions
from convac.data.files.training_files import Roles, read_training
from convac.data.masking import mask


def read(path, text=None, **selection):
    if text is not None:
        path.write_text(text)
    return read_training(path, Roles(**selection), ReadingOptions())


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        (["1", "2.0", "-1"], [1, 2, -1]),
        (["01", "02", "10"], ["01", "02", "10"]),
        (["Oak", "OAK.", "Oak"], ["Oak"] * 3),
        (["a", "A", "None"], ["a", "A", "None"]),
        (["n"] * 10 + ["N"], ["n"] * 11),
        (["0.5", "1.50"], ["0.5", "1.50"]),
    ],
)
def test_labels_as_typed(tmp_path, typed, expected):
    text = "x,y\n" + "".join(f"{n},{label}\n" for n, label in enumerate(typed))
    assert read(tmp_path / "a.csv", text, target="last").y.tolist() == expected


def test_rows_without_a_label_are_counted(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    samples = read(tmp_path / "a.csv", "x,y\n1,a\n2,\n3,?\n4,b\n", target="Y")
    assert (samples.X["x"].tolist(), samples.y.tolist()) == ([1, 4], ["a", "b"])
    assert "without a label, left out: 2 of 4" in caplog.text


@pytest.mark.parametrize("header", [True, False])
def test_a_written_index_is_left_out(tmp_path, header):
    pd.DataFrame({"x": np.arange(30) * 2, "y": 1}).to_csv(path := tmp_path / "a.csv", header=header)
    assert read(path, target="last").X.to_numpy().T.tolist() == [list(range(0, 60, 2))]


def test_one_hot_labels(tmp_path):
    assert read(tmp_path / "a.csv", "5 0 1\n6 1 0\n7 0 0\n", target="2-3").y.tolist() == [1, 0]
    named = read(tmp_path / "a.csv", "x,fir,oak\n5,False,True\n6,True,False\n", target="2-3")
    assert named.y.tolist() == ["oak", "fir"]
    with pytest.raises(ValueError, match="one label a row"):
        read(tmp_path / "a.csv", "5 1 1\n6 1 0\n", target="2-3")


def test_npz_labels(tmp_path):
    scores = np.linspace(0, 1, 30)
    np.savez(
        path := tmp_path / "a.npz", images=np.ones((30, 2, 2)), score=scores, high=scores > 0.5
    )
    assert read(path).y is None
    assert read(path, target="high").y.tolist() == (scores > 0.5).tolist()
    with pytest.raises(ValueError, match="measurements or IDs, not classes"):
        read(path, target="score")
    with pytest.raises(ValueError, match="'score', 'high'"):
        read(path, labels=path)


def test_a_table_labels_pictures_by_name(tmp_path):
    (folder := tmp_path / "pictures").mkdir()
    for number in (1, 2, 10):
        Image.new("L", (2, 2), number).save(folder / f"p{number}.png")
    (labels := tmp_path / "labels.csv").write_text("kind,file\nten,p10.png\none,p1.png\n")
    with pytest.raises(ValueError, match="no folder per class"):
        read(folder, target="kind")
    samples = read(folder, labels=labels)
    assert (samples.X[:, 0, 0].tolist(), samples.y.tolist()) == ([1, 10], ["one", "ten"])
    labels.write_text("ten,p10\none,p1\n")
    assert read(folder, labels=labels).y.tolist() == ["one", "ten"]


@pytest.mark.parametrize(
    ("arrays", "count"),
    [
        ({"X": 6, "y": 6, "X_test": 2, "y_test": 2}, 6),
        ({"X": 6, "y": 6, "test_index": 2}, 6),
        ({"trainX": 5, "trainY": 5, "testX": 2, "testY": 2}, 5),
        ({"Xtrain": 5, "ytrain": 5, "Xtest": 2, "ytest": 2}, 5),
    ],
)
def test_training_never_takes_the_test_arrays(tmp_path, arrays, count):
    np.savez(path := tmp_path / "a.npz", **{name: np.eye(n) for name, n in arrays.items()})
    samples = read(path, target="y")
    assert len(samples.X) == len(samples.y) == count


def test_naming_a_column_settles_the_header(tmp_path):
    samples = read(tmp_path / "a.csv", "colour,fruit\nred,apple\ngreen,pear\n", target="fruit")
    assert samples.y.tolist() == ["apple", "pear"]


def test_labels_follow_their_ids_and_are_not_among_the_samples(tmp_path):
    (labels := tmp_path / "labels.csv").write_text("ID,kind\n3,c\n1,a\n2,b\n")
    path = tmp_path / "a.csv"
    samples = read(path, "id,x\n1,10\n2,20\n4,40\n3,30\n", labels=labels)
    assert (samples.X["x"].tolist(), samples.y.tolist()) == ([10, 20, 30], ["a", "b", "c"])
    with pytest.raises(ValueError, match="other values in 'id'"):
        read(path, "id,x\n7,10\n8,20\n9,30\n", labels=labels)
    for source in (labels, path):
        samples = read(path, "id,x,kind\n1,10,a\n2,20,b\n3,30,c\n", labels=source, target="kind")
        assert (list(samples.X), samples.y.tolist()) == (["id", "x"], ["a", "b", "c"])
    pd.DataFrame({"kind": list("cab")}, index=[2, 0, 1]).to_csv(labels)
    assert read(path, ",x\n0,10\n1,20\n2,30\n", labels=labels).y.tolist() == list("cab")


def test_rows_can_spell_images(tmp_path):
    samples = read(tmp_path / "a.csv", "y,a,b,c,d\nx,1,2,3,4\n", target="y", shape=(2, 2))
    assert samples.X.tolist() == [[[1, 2], [3, 4]]]


def test_labels_match_classes_exactly_first():
    labels = np.array(["a", "A", "OAK.", "1.0", None, "yew", "a."], dtype=object)
    found = class_numbers(labels, ["A", "a", "oak", 1])
    assert found.tolist() == [1, 0, 2, 3, UNLABELLED, UNKNOWN, UNKNOWN]


@pytest.mark.parametrize("share", [0.1, 0.5, 0.95])
@pytest.mark.parametrize("pattern", ["random", "rectangle"])
def test_mask_hides_its_share_of_whole_pixels(pattern, share):
    images = np.ones((200, 28, 20, 3), np.uint8)
    hidden = np.isnan(mask(images, share, np.random.default_rng(0), pattern))
    assert hidden.mean() == pytest.approx(share, abs=0.01)
    assert (hidden.all(axis=3) == hidden.any(axis=3)).all()
    box = hidden.any(axis=1, keepdims=True) & hidden.any(axis=2, keepdims=True)
    assert (box == hidden).all() == (pattern == "rectangle")


def test_rectangles_need_images():
    with pytest.raises(ValueError, match="only in images"):
        mask(pd.DataFrame({"a": [1]}), 0.5, np.random.default_rng(0), "rectangle")
