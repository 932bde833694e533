"""Picture files and folders."""

import numpy as np
import pytest
from PIL import Image

from convac.data.files.opening import ReadingOptions
from convac.data.files.pictures import Pictures

GREY = (np.arange(24).reshape(4, 6) * 11).astype(np.uint8)
COLOUR = np.dstack([GREY, 255 - GREY, GREY // 2])


def folder(root, pictures, **options):
    for name, picture in pictures.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(
            root / name
        )
    return Pictures.open(root, ReadingOptions(**options), "train")


def palette(image):
    picture = Image.fromarray(np.arange(24, dtype=np.uint8)[::-1].reshape(4, 6)).convert("P")
    picture.putpalette(image.reshape(-1, 3)[::-1].tobytes())
    return picture


def test_every_way_of_storing_a_picture_gives_the_same_values(tmp_path):
    grey = {
        mode + ".png": Image.fromarray(GREY).convert(mode) for mode in ("L", "LA", "RGB", "RGBA")
    }
    grey |= {"16.png": GREY.astype(np.uint16) * 257, "16.tif": GREY.astype(np.uint16) * 257}
    grey |= {"palette.png": palette(np.dstack([GREY] * 3)), "plain.BMP": GREY}
    grey |= {"32.tif": GREY.astype(np.int32), "16.pgm": GREY.astype(np.uint16) * 257}
    np.testing.assert_array_equal(folder(tmp_path / "grey", grey).read(), [GREY] * 10)
    colour = {"1.png": COLOUR, "2.png": palette(COLOUR), "3.png": GREY}
    colour |= {"0.png": Image.fromarray(COLOUR).convert("RGBA")}
    images = folder(tmp_path / "colour", colour).read()
    np.testing.assert_array_equal(images, [COLOUR] * 3 + [np.dstack([GREY] * 3)])
    assert images.dtype == np.uint8


def test_a_turned_photograph_is_read_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(folder(tmp_path, {}).read(), [GREY])


def test_transparent_pixels_are_missing_or_painted(tmp_path):
    picture = {"a.png": np.dstack([GREY, np.where(GREY < 50, 0, 255).astype(np.uint8)])}
    with pytest.warns(UserWarning, match="--transparent"):
        np.testing.assert_equal(
            folder(tmp_path, picture).read()[0], np.where(GREY < 50, np.nan, GREY)
        )
    painted = folder(tmp_path, picture, transparent="white").read()[0]
    np.testing.assert_equal(painted, np.where(GREY < 50, 255, GREY))


def test_classes_order_and_clutter(tmp_path):
    names = ["train/cat/2.png", "train/cat/10.png", "train/dog/old/1.png", "test/cat/1.png"]
    folder(tmp_path, dict.fromkeys(names, GREY))
    for clutter in (".DS_Store", "cat/._2.png", "notes.txt"):
        (tmp_path / "train" / clutter).write_text("x")
    (tmp_path / "train/dog/loop").symlink_to(tmp_path / "train")
    pictures = folder(tmp_path, {})
    assert pictures.names == ["cat/2.png", "cat/10.png", "dog/old/1.png"]
    assert pictures.folders == ["cat", "cat", "dog"]


def test_splits_are_told_from_classes(tmp_path):
    splits = dict.fromkeys(["train/cat/1.png", "test/cat/1.png", "extra/1.png"], GREY)
    assert folder(tmp_path / "a", splits).names == ["cat/1.png"]
    vehicles = dict.fromkeys(["car/1.png", "train/1.png"], GREY)
    assert folder(tmp_path / "b", vehicles).folders == ["car", "train"]


def test_mixed_sizes_name_the_file_and_the_remedy(tmp_path):
    with pytest.raises(ValueError, match=r"b\.png' has 6 x 4 .*a\.png' has 4 x 6\. --resize 4x6"):
        folder(tmp_path, {"a.png": GREY, "b.png": GREY.T}).read()
    assert folder(tmp_path, {}, resize=(4, 6)).read().shape == (2, 4, 6)


def test_chunks_take_the_models_channels(tmp_path):
    assert next(folder(tmp_path, {"a.png": GREY}).chunks((4, 6), 3)).shape == (1, 4, 6, 3)
    with pytest.raises(ValueError, match=r"b\.png' is in colour"):
        next(folder(tmp_path, {"b.png": COLOUR}).chunks((4, 6), 1))


def test_a_truncated_picture_is_named(tmp_path):
    pictures = folder(tmp_path, {"a.png": COLOUR})
    (tmp_path / "a.png").write_bytes((tmp_path / "a.png").read_bytes()[:60])
    with pytest.raises(ValueError, match=r"Cannot read the picture .*a\.png"):
        pictures.read()
