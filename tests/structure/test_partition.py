import numpy as np
import pytest
from PIL import Image

from convac import Architecture, Geometry, partition
from convac.structure.partition import NAMES, labelled_partitions

MASK = np.array([[1, 0, 0], [0, 1, 1]], dtype=bool)


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("interleaved", "1010 1010 1010 1010"),
        ("checkerboard", "1010 0101 1010 0101"),
        ("left-right", "1100 1100 1100 1100"),
        ("top-bottom", "1111 1111 0000 0000"),
        ("centre", "0000 0110 0110 0000"),
        ("stripes", "1111 0000 1111 0000"),
    ],
)
def test_names(name, rows):
    expected = [[digit == "1" for digit in row] for row in rows.split()]
    assert partition((4, 4), name).tolist() == expected


@pytest.mark.parametrize("shape", [1, 7, (1, 1), (3, 2), (7, 5), (2, 3, 4)])
@pytest.mark.parametrize("name", NAMES)
def test_every_name_fits_every_shape(name, shape):
    mask = partition(shape, name)
    assert mask.dtype == bool and mask.shape == Geometry.square(shape).shape


def test_random_is_half_and_seeded():
    first, again, other = (partition(64, "random", seed) for seed in (1, 1, 2))
    assert first.sum() == 32 and (first == again).all() and (first != other).any()


@pytest.mark.parametrize(
    "part",
    [
        [0, 4, 5],
        {5, 0, 4},
        iter((4, 5, 0)),
        np.array([0, 4, 5], dtype=np.uint8),
        MASK,
        MASK.ravel().tolist(),
        MASK * 255,
        MASK.astype(float),
        np.kron(MASK, np.ones((3, 3))),
        Image.fromarray(MASK),
    ],
)
def test_forms_agree(part):
    assert (partition(Architecture(Geometry.square((2, 3))), part) == MASK).all()


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "I;16"])
def test_picture_files(tmp_path, mode):
    Image.fromarray(MASK).resize((6, 4), Image.NEAREST).convert(mode).save(tmp_path / "part.png")
    assert (partition((2, 3), str(tmp_path / "part.png")) == MASK).all()


def test_black_drawn_on_a_transparent_ground():
    pixels = np.zeros((2, 3, 4), dtype=np.uint8)
    pixels[~MASK, 3] = 255
    assert (partition((2, 3), Image.fromarray(pixels)) == MASK).all()


def test_an_empty_side():
    assert not partition(4, []).any()


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ([0, 6], "patch 6 is out of range"),
        ([-1], "patch -1 is out of range"),
        ([2, 3, 2], "patch 2 is repeated"),
        ([1, 0, 0, 0, 1, 1], "give booleans"),
        (MASK.T, r"mask has shape \(3, 2\)"),
        ([True, False], r"mask has shape \(2,\)"),
        ([0.5], "integer patch numbers"),
        (3, "integer patch numbers"),
        (None, "integer patch numbers"),
        ([[0, 1], [2]], "integer patch numbers"),
        ("diagonal", "the names are"),
        (np.arange(6).reshape(2, 3), "6 shades"),
        (np.zeros((3, 3)), r"picture has shape \(3, 3\)"),
        (np.eye(4, 6), "patch 0 is part black and part white"),
    ],
)
def test_mistakes(part, message):
    with pytest.raises(ValueError, match=message):
        partition((2, 3), part)


@pytest.mark.parametrize(
    "one", [[0, 4, 5], {0, 4, 5}, np.array([0, 4, 5]), MASK, MASK.tolist(), [*MASK.ravel()]]
)
def test_one_partition_is_told_from_several(one):
    (alone,) = labelled_partitions((2, 3), one).values()
    assert alone.tolist() == MASK.tolist()
    first, second = labelled_partitions((2, 3), [one, one]).values()
    assert first.tolist() == second.tolist() == MASK.tolist()


def test_several_partitions_as_a_stack_a_set_or_rows_of_numbers():
    for several in np.stack([MASK, ~MASK]), {"centre", "random"}, [[0, 1, 2], [3, 4, 5]]:
        assert len(labelled_partitions((2, 3), several)) == 2


def test_an_endless_range_is_refused():
    with pytest.raises(ValueError, match="patch 6 is out of range"):
        partition((2, 3), range(10**15))
