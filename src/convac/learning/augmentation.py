"""Random changes to training batches, which teach a classifier what not to depend on."""

import math
from dataclasses import dataclass
from typing import final

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from convac.aliases import Inputs
from convac.data.masking import hide, mask

_RECTANGLE_AREAS = 0.05, 0.7
"""The least and the most, as shares of `missing`. A larger rectangle often hides all of a shape."""


@final
@dataclass(frozen=True)
class Augmentation:
    """Shifts and flips images, and hides values.

    A share `complete` of the samples keeps all its values; each of the others loses a share drawn
    from 0 up to `missing`: evenly, or with `mostly_missing` in proportion to its size. A share
    `occluded` of a batch of images loses one rectangle instead.
    """

    missing: float
    complete: float
    shift: int = 0
    flip: bool = False
    mostly_missing: bool = False
    occluded: float = 0.0
    shifted: float = 1.0
    """The share of each batch that may be shifted."""

    def __call__(self, x: Inputs, random: np.random.Generator) -> Inputs:
        if self.flip:
            x = x.copy()
            x[::2] = x[::2, :, ::-1]  # the batch is in a random order
        moved = _shifted(x, self.shift, random) if self.shift else x
        if self.shift:
            first_kept = math.ceil(self.shifted * len(x))
            moved[first_kept:] = x[first_kept:]
        shares = (random.random(len(x)) - self.complete).clip(min=0) / (1 - self.complete)
        shares = self.missing * (np.sqrt(shares) if self.mostly_missing else shares)
        if not self.missing:
            return moved
        hidden = hide(moved, shares, random)
        if count := round(self.occluded * len(x)):
            area = self.missing * random.uniform(*_RECTANGLE_AREAS)
            hidden[:count] = mask(moved[:count], area, random, "rectangle")
        return hidden


def _shifted(images: Inputs, most: int, random: np.random.Generator) -> Inputs:
    """Move each of (n, h, w, channels) images by up to `most` pixels; what is bared is missing."""
    count, height, width, channels = images.shape
    padded = np.full((count, height + 2 * most, width + 2 * most, channels), np.nan, np.float32)
    padded[:, most:-most, most:-most] = images
    rows = padded.reshape(count, height + 2 * most, -1)
    crops = sliding_window_view(rows, (height, width * channels), axis=(1, 2))
    down, right = random.integers(2 * most + 1, size=(2, count))
    shifted: Inputs = crops[np.arange(count), down, right * channels].reshape(images.shape)
    return shifted
