"""The blob benchmark of Cohen and Shashua: one task that is local, and one that is not.

Closedness asks whether a blob has few small holes, which neighbouring pixels tell. Symmetry asks
whether it matches its left-right flip, which pixels on opposite sides tell.
"""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, final

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from convac.aliases import Floats, Mask
from convac.data.atomic import StrPath, replacing
from convac.structure.checks import integer, one_of

SIDE = 32
TASKS = ("closedness", "symmetry")
MAX_BLOBS = 10**7
_HALF = SIDE // 2
_CLASS_SHARE = 0.4
"""Of the images, in each class. The fifth between them is left out, as in the paper."""
_BATCH = 100
"""The images that are drawn together. Another number would give other images for a seed."""


@final
@dataclass(frozen=True, eq=False)
class Blobs:
    """Binary images, (n, 32, 32), and two scores from 0 to 1 for each. Slices are `Blobs` too."""

    images: NDArray[np.uint8]
    closedness: Floats
    """The blob's area over that of its morphological closing."""
    symmetry: Floats
    """The share of the blob that overlaps its left-right flip within its tile."""

    def task(self, name: str) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """Return the images with the lowest 40% of a score, as class 0, and the highest, as 1."""
        one_of("task", name, TASKS)
        order = np.argsort(getattr(self, name), kind="stable")
        size = int(_CLASS_SHARE * len(self))
        labels = np.full(len(self), -1)
        labels[order[:size]], labels[order[len(self) - size :]] = 0, 1
        return self.images[labels >= 0], labels[labels >= 0]

    def save(self, path: StrPath) -> None:
        """Write an NPZ file with the arrays `images`, `closedness` and `symmetry`."""
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.savez_compressed(file, **vars(self))

    @classmethod
    def load(cls, path: StrPath) -> "Blobs":
        """Read what `save` wrote."""
        try:
            with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
                return cls(arrays["images"], *(arrays[name] for name in TASKS))
        except (zipfile.BadZipFile, KeyError):
            raise ValueError(
                f"'{path}' is not an NPZ file with the arrays images, closedness and symmetry"
            ) from None

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Blobs":
        return Blobs(self.images[rows], self.closedness[rows], self.symmetry[rows])

    def __repr__(self) -> str:
        return f"Blobs({len(self):,} images)"


def make_blobs(count: int = 30_000, seed: int = 0) -> Blobs:
    """Draw the 32 x 32 black and white images of the pooling experiment.

    Each shows a wavy ellipse with holes; half fill the image, and half one quadrant. The result's
    `task("closedness")` or `task("symmetry")` gives images and their labels. A larger `count` with
    the same seed starts with the same images.

    >>> images, labels = make_blobs(100).task("symmetry")
    >>> images.shape, int(labels.sum())
    ((80, 32, 32), 40)
    """
    count = integer("count", count, most=MAX_BLOBS)
    random = np.random.default_rng(integer("seed", seed, least=0))
    shrink = ndimage.zoom(np.eye(SIDE), (0.5, 1))  # resampling one axis is a linear map
    batches = [_batch(random, shrink) for _ in range(0, count, _BATCH)]
    return Blobs(*map(np.concatenate, zip(*batches, strict=True)))[:count]


def _batch(random: np.random.Generator, shrink: Floats) -> tuple[NDArray[np.uint8], Floats, Floats]:
    shapes = _rotated(_wavy_ellipses(random), random.uniform(0, np.pi, _BATCH))
    is_small = random.random(_BATCH) < 0.5
    large = _with_holes(shapes[~is_small], random)
    small = _with_holes(shrink @ shapes[is_small] @ shrink.T, random)

    images = np.zeros((_BATCH, SIDE, SIDE), np.uint8)
    images[~is_small] = large
    rows, columns = random.integers(2, size=(2, len(small)))
    images.reshape(_BATCH, 2, _HALF, 2, _HALF)[is_small, rows, :, columns] = small
    symmetry = np.empty(_BATCH)
    symmetry[~is_small], symmetry[is_small] = _symmetry(large), _symmetry(small)
    return images, _closedness(images > 0), symmetry


def _wavy_ellipses(random: np.random.Generator) -> Floats:
    """Return centred ellipses, each column rolled by a sine of its number."""
    shape = _BATCH, 1, 1
    half_height = np.floor(2 ** random.uniform(3.5, 5, shape) / 2)
    amplitude = random.uniform(0, 4, shape)
    frequency = random.uniform(0, 6 * np.pi / SIDE, shape)
    rows, columns = np.ogrid[:SIDE, :SIDE]
    rolled = (rows - np.trunc(amplitude * np.sin(frequency * columns))) % SIDE
    centre = (SIDE - 1) / 2
    radii: Floats = ((rolled - centre) / half_height) ** 2 + ((columns - centre) / _HALF) ** 2
    return (radii <= 1).astype(np.float64)


def _rotated(shapes: Floats, angles: Floats) -> Floats:
    """Turn each shape about its centre, with cubic splines."""
    centre = np.full(2, (SIDE - 1) / 2)
    cosines, sines = np.cos(angles), np.sin(angles)
    turns = np.moveaxis(np.array([[cosines, sines], [-sines, cosines]]), 2, 0)
    smoothing = ndimage.spline_filter1d(np.eye(SIDE), axis=0, mode="constant")
    splines, turned = smoothing @ shapes @ smoothing.T, np.empty_like(shapes)
    for spline, turn, output in zip(splines, turns, turned, strict=True):
        offset = centre - turn @ centre
        ndimage.affine_transform(spline, turn, offset, output=output, prefilter=False)
    return turned


def _with_holes(tiles: Floats, random: np.random.Generator) -> Mask:
    """Drop pixels, in half of the tiles symmetrically. Too few go for a tile to end up empty."""
    count, half = len(tiles), tiles.shape[2] // 2
    kept = random.random(tiles.shape) >= random.uniform(0.1, 0.33, (count, 1, 1))
    mirrored = random.random(count) < 0.5
    kept[mirrored, :, half:] = kept[mirrored, :, half - 1 :: -1]
    return kept & (tiles > 0.1)


def _symmetry(tiles: Mask) -> Floats:
    shares: Floats = (tiles & tiles[:, :, ::-1]).sum((1, 2)) / tiles.sum((1, 2))
    return shares


def _closedness(images: Mask) -> Floats:
    neighbours = ndimage.generate_binary_structure(2, 1)[None]
    closed = ndimage.binary_closing(np.pad(images, ((0, 0), (1, 1), (1, 1))), neighbours)
    shares: Floats = images.sum((1, 2)) / closed.sum((1, 2))
    return shares
