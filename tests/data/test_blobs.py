"""The blob generator against the published statistics, and its scores against plain loops."""

import numpy as np
import pytest
from scipy import ndimage

from convac import make_blobs
from convac.data import blobs as generator
from convac.data.blobs import TASKS, Blobs


@pytest.fixture(scope="module")
def blobs():
    return make_blobs(20_000)


def test_statistics_match_the_authors_generator(blobs):
    shares = [0.1, 0.4, 0.6, 0.9]
    assert blobs.images.mean() == pytest.approx(0.235, abs=0.01)
    closedness, symmetry = (np.quantile(getattr(blobs, task), shares) for task in TASKS)
    assert closedness == pytest.approx([0.734, 0.802, 0.840, 0.901], abs=0.01)
    assert symmetry == pytest.approx([0.466, 0.647, 0.741, 0.917], abs=0.01)


def test_scores_follow_their_definitions(blobs):
    def around(row, column):
        return {(row + a, column + b) for a, b in [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0)]}

    tiles = set()
    for image, closedness, symmetry in zip(*vars(blobs[:60]).values(), strict=True):
        on = set(map(tuple, np.argwhere(image).tolist()))
        grown = set().union(*(around(*pixel) for pixel in on))
        assert closedness == len(on) / sum(around(*pixel) <= grown for pixel in grown)
        quadrants = {(row // 16, column // 16) for row, column in on}
        flip = 15 if len(quadrants) == 1 else 31
        assert symmetry == sum((row, column ^ flip) in on for row, column in on) / len(on)
        tiles.add(quadrants.pop() if flip == 15 else "whole")
    assert len(tiles) == 5


def test_rotation_is_scipys():
    shapes = np.random.default_rng(0).random((3, 32, 32))
    angles = np.array([10.0, 77.0, 160.0])
    expected = [ndimage.rotate(*pair, reshape=False) for pair in zip(shapes, angles, strict=True)]
    np.testing.assert_allclose(generator._rotated(shapes, np.radians(angles)), expected, atol=1e-9)


def test_a_seed_fixes_the_images_whatever_their_count(blobs):
    assert np.array_equal(make_blobs(130).images, blobs.images[:130])
    assert not np.array_equal(make_blobs(130, seed=1).images, blobs.images[:130])


@pytest.mark.parametrize("task", TASKS)
def test_classes_are_the_top_and_bottom_two_fifths(blobs, task):
    some = blobs[:500]
    score = {
        image.tobytes(): each for image, each in zip(some.images, getattr(some, task), strict=True)
    }
    images, labels = some.task(task)
    low, high = ([score[image.tobytes()] for image in images[labels == n]] for n in (0, 1))
    ordered = sorted(score.values())
    assert (sorted(low), sorted(high)) == (ordered[:200], ordered[300:])


def test_files(blobs, tmp_path):
    blobs[:9].save(tmp_path / "blobs")
    for name, array in vars(Blobs.load(tmp_path / "blobs")).items():
        assert np.array_equal(array, getattr(blobs, name)[:9])
    np.savez(tmp_path / "other.npz", images=blobs.images[:9])
    (tmp_path / "text.npz").write_text("hello")
    for name in "other.npz", "text.npz":
        with pytest.raises(ValueError, match="images, closedness and symmetry"):
            Blobs.load(tmp_path / name)


def test_mistakes(blobs):
    with pytest.raises(ValueError, match="count must be at least 1"):
        make_blobs(0)
    with pytest.raises(ValueError, match="past the limit"):
        make_blobs(10**9)
    with pytest.raises(ValueError, match="'closedness', 'symmetry', not 'round'"):
        blobs.task("round")
