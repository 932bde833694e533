"""Boolean masks as the page writes them: a "0" or a "1" for each cell, row by row."""

import math

import numpy as np

from convac.aliases import Mask


def read_mask(text: str, shape: tuple[int, ...]) -> Mask:
    """Read a mask of a known shape.

    >>> read_mask("0110", (2, 2)).tolist()
    [[False, True], [True, False]]
    """
    if len(text) != (size := math.prod(shape)) or text.strip("01"):
        raise ValueError(f"the mask needs a 0 or a 1 for each of {size:,} cells, not {text!r:.40}")
    return np.asarray(np.frombuffer(text.encode(), np.uint8) == ord("1")).reshape(shape)


def mask_text(mask: Mask) -> str:
    return "".join(np.where(mask, "1", "0").ravel())
