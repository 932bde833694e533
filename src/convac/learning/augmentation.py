"""Random changes to training batches, which teach a classifier what not to depend on."""

from dataclasses import dataclass
from typing import final

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from convac.aliases import Inputs
from convac.learning.hiding import hide


@final
@dataclass(frozen=True)
class Augmentation:
    """Shifts and flips images, and hides values.

    A share `complete` of the samples keeps all its values; each of the others loses a share drawn
    from 0 up to `missing`: evenly, or with `mostly_missing` in proportion to its size.
    """

    missing: float
    complete: float
    shift: int = 0
    flip: bool = False
    mostly_missing: bool = False

    def __call__(self, x: Inputs, random: np.random.Generator) -> Inputs:
        if self.flip:
            x = x.copy()
            x[::2] = x[::2, :, ::-1]  # the batch is in a random order
        moved = _shifted(x, self.shift, random) if self.shift else x
        shares = (random.random(len(x)) - self.complete).clip(min=0) / (1 - self.complete)
        shares = self.missing * (np.sqrt(shares) if self.mostly_missing else shares)
        return hide(moved, shares, random) if self.missing else moved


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
