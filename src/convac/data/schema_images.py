"""The schema of images: their shape, and the scale of their pixels."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, final

import numpy as np
from numpy.typing import ArrayLike, NDArray

from convac.data.schema_json import from_json

_SAMPLED_VALUES = 2**22
OTHER_SCALE = 8
"""Pixels this many times the training range beyond it are on another scale."""


@final
@dataclass(frozen=True)
class ImageSchema:
    """Images whose training pixels ran from `low` to `high`. A model sees (x - offset) / scale."""

    image: tuple[int, ...]
    channels: int
    channel_axis: bool
    """Whether the training array had one; grey images need none."""
    dtype: str
    low: float
    high: float
    whole: bool
    binary: bool
    """Whether the pixels took two values. They are then encoded as 0 and 1."""
    dimmest: float
    """The least of the images' brightest pixels, blank images aside."""
    offset: float
    scale: float

    def __post_init__(self) -> None:
        if len(self.image) != 2 or min(*self.image, self.channels) < 1 or self.scale <= 0:
            raise ValueError(f"these are not the shape and scale of an image: {self!r:.80}")

    @classmethod
    def of(cls, X: NDArray[Any]) -> "ImageSchema":
        """Infer the schema of (n, h, w) or (n, h, w, channels) images."""
        if X.ndim not in (3, 4) or 0 in X.shape:
            raise ValueError(
                f"expected a table or images: (n, d), (n, h, w) or (n, h, w, c), not {X.shape}"
            )
        if X.ndim == 4 and X.shape[1] <= 4 < X.shape[3]:
            raise ValueError(
                f"images of shape {X.shape} seem to have their channels first. "
                "Put them last: np.moveaxis(X, 1, -1)"
            )
        dtype, X = str(X.dtype), _numbers(X)
        low, high = _extremes(X)
        if math.isnan(low):
            raise ValueError("every pixel of every image is missing")
        brightest = np.fmax.reduce(X.reshape(len(X), -1), axis=1)
        sample = X[:: 1 + X.size // _SAMPLED_VALUES].astype(np.float64)
        sample = np.append(sample[~np.isnan(sample)], [low, high])
        binary = low < high and not ((sample > low) & (sample < high)).any()
        binary = binary and not ((low < X) & (high > X)).any()
        return cls(
            image=X.shape[1:3],
            channels=math.prod(X.shape[3:]),
            channel_axis=X.ndim == 4,
            dtype=dtype,
            low=low,
            high=high,
            whole=bool((sample == sample.round()).all()),
            binary=binary,
            dimmest=float(brightest.min(where=brightest > 0, initial=high)),
            offset=low if binary else float(sample.mean()),
            scale=high - low if binary else float(sample.std()) or 1.0,
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.image, self.channels)

    def pixels(self, X: ArrayLike) -> NDArray[Any]:
        """Check images, which may also be flat, and return them as (n, h, w, channels)."""
        X = _numbers(np.asarray(X))
        shapes = [self.shape, (math.prod(self.shape),), *[self.image] * (self.channels == 1)]
        if X.shape[1:] not in shapes:
            usual = ", ".join(map(str, self.shape if self.channel_axis else self.image))
            hint = "; for one image, add a batch axis: X[None]" if X.shape in shapes else ""
            raise ValueError(f"expected images of shape (n, {usual}), not {X.shape}{hint}")
        if X.size:
            self._check_scale(X)
        return X.reshape(len(X), *self.shape)

    def encode(self, X: ArrayLike) -> NDArray[np.float32]:
        """Return (n, h, w, channels) values of about unit size, with NaN where missing."""
        pixels = self.pixels(X)
        values = np.empty(pixels.shape, np.float32)
        np.subtract(pixels, self.offset, out=values, dtype=np.result_type(pixels, np.float32))
        values /= self.scale
        return values

    def decode(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return images in the training images' range and shape, and type unless they have gaps."""
        pixels = (values.astype(np.float64) * self.scale + self.offset).clip(self.low, self.high)
        pixels = pixels.reshape(len(values), *(self.shape if self.channel_axis else self.image))
        if self.whole:
            pixels = pixels.round()
        return pixels if np.isnan(pixels).any() else pixels.astype(self.dtype)

    def to_dict(self) -> dict[str, Any]:
        """Describe the schema in JSON's types."""
        return dataclasses.asdict(self)

    @classmethod
    def from_dict(cls, described: Any) -> "ImageSchema":
        """Rebuild what `to_dict` described."""
        return from_json(cls, described)

    def _check_scale(self, X: NDArray[Any]) -> None:
        low, high = _extremes(X)
        reach = OTHER_SCALE * (self.high - self.low)
        too_large = reach > 0 and (high > self.high + reach or low < self.low - reach)
        # 0 to 1 for 0 to 255, or 8 bits for 16. A few dark pixels among gaps prove nothing.
        too_small = 0 < high <= self.high / 200 and high < self.dimmest and not np.isnan(X).any()
        if 0 < high <= 1 < self.dimmest and self.high > OTHER_SCALE and not too_small:
            too_small = self.dimmest > OTHER_SCALE if not self.whole else bool((X % 1 > 0).any())
        if too_large or too_small:
            raise ValueError(
                f"the model was trained on pixels from {self.low:g} to {self.high:g}, but these "
                f"run from {low:g} to {high:g}. Scale them as in training; use NaN where missing"
            )


def _numbers(X: NDArray[Any]) -> NDArray[Any]:
    if X.dtype.kind not in "biufO":
        raise ValueError(f"pixels must be real numbers, not {X.dtype}")
    return X.view(np.uint8) if X.dtype == bool else X.astype(float) if X.dtype == object else X


def _extremes(X: NDArray[Any]) -> tuple[float, float]:
    low, high = float(np.fmin.reduce(X, axis=None)), float(np.fmax.reduce(X, axis=None))
    if math.isinf(low) or math.isinf(high):
        raise ValueError("the images hold infinity. Use NaN for a missing pixel")
    return low, high
