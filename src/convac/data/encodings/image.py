"""The encoding of images: their shape, and the scale of their pixels."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from convac.aliases import Floats, Mask
from convac.data.columns.column import Column
from convac.data.columns.notation import NumberNotation
from convac.data.columns.numbers import Numbers
from convac.data.encodings.encoding import Encoding, Readings, Samples, as_samples

_SAMPLED_VALUES, _CHUNK_VALUES = 2**22, 2**20
OTHER_SCALE = 8
"""Pixels this many times the training range beyond it are on another scale."""
_MOSTLY, _ENOUGH_PIXELS = 0.6, 32
"""So are pixels of which this share lies outside that range. Noise on black puts half outside."""
_MARGIN = 0.01
"""Of that range: so little outside it is rounding."""
_UNIT_SCALE = 200
"""Whole images so many times darker than in training run from 0 to 1, and not to 255."""


@final
@dataclass(frozen=True)
class ImageEncoding(Encoding):
    """Images whose training pixels ran from `low` to `high`.

    A model sees the levels of `pixel` if there is one, and otherwise (x - offset) / scale.
    """

    sample_shape: tuple[int, ...]
    dtype: str
    low: float
    high: float
    integer: bool
    binary: bool
    """Whether the pixels took two values. They are then encoded as 0 and 1."""
    dimmest: float
    """The least of the images' brightest pixels, blank images aside."""
    offset: float
    scale: float
    pixel: Numbers | None

    def __post_init__(self) -> None:
        if len(self.sample_shape) not in (2, 3) or min(self.sample_shape) < 1 or self.scale <= 0:
            raise ValueError(f"these are not the shape and scale of an image: {self!r:.80}")

    @classmethod
    def of(cls, X: NDArray[Any], bins: int | None) -> "ImageEncoding":
        """Infer the encoding of (n, h, w) or (n, h, w, channels) images."""
        if X.ndim == 4 and X.shape[1] <= 4 < X.shape[3]:
            raise ValueError(
                f"images of shape {X.shape} seem to have their channels first. "
                "Put them last: np.moveaxis(X, 1, -1)"
            )
        dtype, X = str(X.dtype), as_pixels(X)
        low, high = _extremes(X)
        if math.isnan(low):
            raise ValueError("every pixel of every image is missing")
        brightest = np.fmax.reduce(X.reshape(len(X), -1), axis=1)
        sample = some_of(X).astype(np.float64)
        sample = np.append(sample[~np.isnan(sample)], [low, high])
        binary = low < high and not ((sample > low) & (sample < high)).any()
        binary = binary and not ((low < X) & (high > X)).any()
        integer = bool((sample == sample.round()).all())
        notation = NumberNotation(0 if integer else None)
        return cls(
            sample_shape=X.shape[1:],
            dtype=dtype,
            low=low,
            high=high,
            integer=integer,
            binary=binary,
            dimmest=float(brightest.min(where=brightest > 0, initial=high)),
            offset=low if binary else float(sample.mean()),
            scale=high - low if binary else float(sample.std()) or 1.0,
            pixel=Numbers.of("pixel", dtype, notation, sample, bins, False) if bins else None,
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.sample_shape, 1)[:3]

    @property
    def cell_shape(self) -> tuple[int, ...]:
        return self.sample_shape[:2]

    @property
    def parts(self) -> Sequence[tuple[Column, slice]]:
        return [(self.pixel, slice(None))] if self.pixel else []

    @property
    def levels(self) -> list[int]:
        return [self.pixel.levels] * math.prod(self.cell_shape) if self.pixel else []

    def accept(self, X: Any) -> NDArray[Any]:
        pixels, size = as_pixels(np.asarray(as_samples(X))), math.prod(self.shape)
        shapes = [self.shape, (size,), *[self.cell_shape] * (self.shape[2] == 1)]
        if pixels.shape[1:] not in shapes:
            usual = ", ".join(map(str, self.sample_shape))
            hint = "; for one image, add a batch axis: X[None]" if pixels.shape in shapes else ""
            raise ValueError(f"expected images of shape (n, {usual}), not {pixels.shape}{hint}")
        if pixels.size:
            self._check_scale(pixels)
        return pixels.reshape(len(pixels), *self.shape)

    def read(self, X: Any, hidden: Mask | None = None, not_known: float = np.nan) -> Readings:
        pixels = _without(self.accept(X), hidden)
        inputs = np.empty(pixels.shape, np.float32)
        if not self.pixel:
            np.subtract(pixels, self.offset, out=inputs, dtype=np.result_type(pixels, np.float32))
            return Readings(np.divide(inputs, self.scale, out=inputs), np.empty((len(inputs), 0)))
        for rows in _chunks(pixels):
            distinct, at = _distinct(pixels[rows])
            inputs[rows] = self.pixel.nearest_levels(distinct)[at]
        inputs[np.isnan(pixels)] = np.nan
        return Readings(inputs, np.empty((len(inputs), 0)))

    def score(self, X: Any, hidden: Mask | None) -> tuple[Readings, Floats]:
        assert self.pixel
        pixels = _without(self.accept(X), hidden)
        levels, within = np.empty(pixels.shape, np.float32), np.empty(len(pixels))
        for rows in _chunks(pixels):
            distinct, at = _distinct(pixels[rows])
            found, logs = self.pixel.score(distinct)
            levels[rows], within[rows] = found[at], logs[at].sum((1, 2, 3))
        return Readings(levels, np.empty((len(levels), 0))), within

    def cells(self, X: Any) -> tuple[Readings, Floats]:
        return self.read(X), self.accept(X).reshape(-1, math.prod(self.shape)).astype(np.float64)

    def given(self, X: Any, given: Any) -> Mask:
        mask = np.asarray(given)
        if mask.dtype != bool or mask.shape not in (self.cell_shape, np.shape(X)[1:]):
            raise ValueError(
                f"given needs a boolean mask of shape {self.cell_shape}, "
                f"not {mask.dtype} of shape {mask.shape}"
            )
        return mask.reshape(*self.cell_shape, -1)

    def decode(self, values: Floats) -> Samples:
        return self._rounded(values).reshape(len(values), *self.sample_shape).astype(self.dtype)

    def fill(self, X: Any, values: Floats) -> Samples:
        result, gaps = np.array(as_samples(X)), np.isnan(self.accept(X))
        result[gaps.reshape(result.shape)] = self._rounded(values[gaps.reshape(values.shape)])
        return result

    def laid_out(self, X: Any, figures: Floats, unmodelled: float = 0.0) -> Samples:
        return np.where(np.isnan(figures), 0, figures).reshape(np.shape(X))

    def _rounded(self, values: Floats) -> Floats:
        return values.round() if self.integer else values

    def _check_scale(self, X: NDArray[Any]) -> None:
        """Refuse images on another scale than in training, such as 0 to 1 for 0 to 255."""
        low, high = _extremes(X)
        reach = OTHER_SCALE * (self.high - self.low)
        wrong = reach > 0 and (high > self.high + reach or low < self.low - reach)
        if 0 < high < self.dimmest and self.high > OTHER_SCALE:  # darker than any in training
            # A few dark pixels among gaps prove nothing, unless no training pixel was like them.
            is_unlike = bool((X % 1 > 0).any()) if self.integer else self.dimmest > OTHER_SCALE
            wrong |= (high <= 1 and is_unlike) or (low < self.low and high < self.high / 4)
        wrong |= (
            0 < high < self.dimmest and high <= self.high / _UNIT_SCALE and not np.isnan(X).any()
        )
        if reach > 0 and (low < self.low or high > self.high):
            some, margin = some_of(X), _MARGIN * (self.high - self.low)
            outside = ((some < self.low - margin) | (some > self.high + margin)).sum()
            wrong |= outside > max(_ENOUGH_PIXELS, _MOSTLY * (some == some).sum())
        if wrong:
            raise ValueError(
                f"the model was trained on pixels from {self.low:g} to {self.high:g}, but these "
                f"run from {low:g} to {high:g}. Scale them as in training; use NaN where missing"
            )


def as_pixels(X: NDArray[Any]) -> NDArray[Any]:
    """Return an array of real numbers, without a copy if it is one."""
    if X.dtype.kind not in "biufO":
        raise ValueError(f"pixels must be real numbers, not {X.dtype}")
    return X.view(np.uint8) if X.dtype == bool else X.astype(float) if X.dtype == object else X


def some_of(X: NDArray[Any]) -> NDArray[Any]:
    """Return enough of the images, evenly spaced, to tell their scale."""
    return X[:: 1 + X.size // _SAMPLED_VALUES]


def _without(pixels: NDArray[Any], hidden: Mask | None) -> NDArray[Any]:
    if hidden is None:
        return pixels
    return np.where(hidden[..., None] if hidden.ndim == 3 else hidden, np.float32("nan"), pixels)


def _distinct(pixels: NDArray[Any]) -> tuple[NDArray[Any], Any]:
    """Return values, and the index that turns them into the pixels. Bytes have only 256."""
    return (np.arange(256), pixels) if pixels.dtype == np.uint8 else (pixels, slice(None))


def _chunks(pixels: NDArray[Any]) -> Iterator[slice]:
    step = 1 + _CHUNK_VALUES // math.prod(pixels.shape[1:])
    return (slice(at, at + step) for at in range(0, len(pixels), step))


def _extremes(X: NDArray[Any]) -> tuple[float, float]:
    low, high = float(np.fmin.reduce(X, axis=None)), float(np.fmax.reduce(X, axis=None))
    if math.isinf(low) or math.isinf(high):
        raise ValueError("the images hold infinity. Use NaN for a missing pixel")
    return low, high
