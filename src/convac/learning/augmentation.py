"""Random changes to training batches, which teach a classifier what not to depend on."""

from dataclasses import dataclass
from typing import final

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from convac.learning.hiding import Values, hide


@final
@dataclass(frozen=True)
class Augmentation:
    """Shifts and flips images, and hides values.

    A share `complete` of the samples keeps all its values; each of the others loses a share drawn
    from 0 up to `missing`: evenly, or with `harsh` in proportion to its size. A sample that
    is to lose more than `shift_below` stays in place: its few pixels need their exact positions.
    """

    missing: float
    complete: float
    shift: int = 0
    flip: bool = False
    harsh: bool = False
    shift_below: float = 1.0

    def __call__(self, x: Values, random: np.random.Generator) -> Values:
        if self.flip:
            x = x.copy()
            x[::2] = x[::2, :, ::-1]  # the batch is in a random order
        moved = _shifted(x, self.shift, random) if self.shift else x
        shares = (random.random(len(x)) - self.complete).clip(min=0) / (1 - self.complete)
        shares = self.missing * (np.sqrt(shares) if self.harsh else shares)
        if self.shift:
            moved[shares > self.shift_below] = x[shares > self.shift_below]
        return hide(moved, shares, random) if self.missing else moved


def _shifted(images: Values, most: int, random: np.random.Generator) -> Values:
    """Move each of (n, h, w, channels) images by up to `most` pixels; what is bared is missing."""
    count, height, width, channels = images.shape
    padded = np.full((count, height + 2 * most, width + 2 * most, channels), np.nan, np.float32)
    padded[:, most:-most, most:-most] = images
    rows = padded.reshape(count, height + 2 * most, -1)
    crops = sliding_window_view(rows, (height, width * channels), axis=(1, 2))
    down, right = random.integers(2 * most + 1, size=(2, count))
    shifted: Values = crops[np.arange(count), down, right * channels].reshape(images.shape)
    return shifted
