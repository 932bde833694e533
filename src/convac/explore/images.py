"""The view of an image model: rub out pixels, and see the classes and the completion follow."""

import base64
import io
from functools import cached_property
from typing import Any, final

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from convac.aliases import Floats
from convac.data.encodings.image import ImageEncoding
from convac.estimators.answers.classifying import Classifying
from convac.estimators.answers.describing import Describing
from convac.explore.masks import read_mask
from convac.explore.questions import Json, Parts, Question, Slow, field
from convac.explore.subject import Subject

_DRAWS = 4
_PAUSE = 0.1
"""In seconds. A mask that has not changed for so long is worth the slower questions."""
_AVERAGED_VALUES = 2**21
"""So many values of the data, or 2,600 images of 28 x 28, make each class's mean image."""
_FOR, _AGAINST, _SPREAD = (0, 140, 220), (225, 95, 0), (190, 80, 160)


@final
class Images:
    """Answers for one image of the data, with some of its pixels hidden."""

    name = "images"

    def __init__(self, subject: Subject) -> None:
        encoding = subject.model.schema_
        assert isinstance(encoding, ImageEncoding)
        if subject.companion and subject.companion.schema_.shape != encoding.shape:
            shape = " x ".join(map(str, encoding.sample_shape))
            raise ValueError(f"The density must be of images of {shape}, as the model is.")
        self._subject, self._encoding = subject, encoding
        self._images = np.empty(0) if subject.X is None else encoding.accept(subject.X)

    @property
    def description(self) -> Json:
        return self._subject.description | {"shape": self._encoding.cell_shape}

    @property
    def questions(self) -> dict[str, Question]:
        return {"samples": self._samples, "image": self._answer}

    def _samples(self, request: Json) -> Parts:
        subject = self._subject
        samples = [
            {"picture": self._picture(self._images[at]), "label": subject.label(at)}
            for at in subject.listed(request)
        ]
        yield {"samples": samples}

    def _answer(self, request: Json) -> Parts:
        subject, position = self._subject, self._subject.position(request)
        hidden = read_mask(field(request, "mask", str), self._encoding.cell_shape)
        whole, model, density = self._images[position], subject.model, subject.density
        x = np.where(hidden[..., None], np.nan, whole)[None]

        first: Json = {"picture": self._picture(whole)}
        if isinstance(model, Classifying):
            first["classes"] = subject.classes(x, subject.label(position))
        if density:
            first["completion"] = self._picture(density.impute(x, "mean"))
        elif isinstance(model, Classifying):
            blend = np.tensordot(model.predict_proba(x), self._class_means, 1)
            first["completion"] = self._picture(np.where(np.isnan(x), blend, x))
        yield first

        if isinstance(model, Classifying):
            yield Slow(lambda: {"shares": _shares(model, x)}, _PAUSE)
        if density:
            yield Slow(lambda: self._alternatives(density, x), 0 if subject.companion else _PAUSE)
            yield Slow(lambda: {"anomaly_score": float(density.anomaly_score(x)[0])})

    def _alternatives(self, density: Describing, x: Floats) -> Json:
        spread = np.asarray(density.uncertainty(x))[0].mean(-1) / (self._range / 2)
        draws = [*map(self._picture, density.draws(x, _DRAWS, random_state=0))]
        return {"uncertainty": _heat_map(spread, _SPREAD, _SPREAD), "draws": draws}

    @cached_property
    def _class_means(self) -> Floats:
        """The data's mean image for each class, as (classes, *shape). Labels are not needed."""
        model = self._subject.model
        assert isinstance(model, Classifying)
        some = self._images[:: 1 + self._images.size // _AVERAGED_VALUES]
        weights = model.predict_proba(some).T
        totals = np.tensordot(weights, np.nan_to_num(some), 1)
        counts = np.tensordot(weights, ~np.isnan(some), 1)
        return np.asarray(totals / np.where(counts > 0, counts, np.nan))

    @property
    def _range(self) -> float:
        return self._encoding.high - self._encoding.low or 1.0

    def _picture(self, image: Any) -> str:
        """Draw in colour if there are three channels or four, else in grey. A gap is clear."""
        pixels = np.reshape(image, self._encoding.shape).astype(float)
        shades = (pixels - self._encoding.low) / self._range
        colours = shades[..., :3] if shades.shape[2] in (3, 4) else shades.mean(2, keepdims=True)
        return _as_png(255 * np.nan_to_num(colours), ~np.isnan(colours).any(2))


def _shares(model: Classifying, x: Floats) -> str:
    """Draw the shares. Their square roots keep one large share from hiding the rest."""
    shares = np.asarray(model.explain(x))[0].sum(-1)
    sizes = np.sqrt(np.abs(shares) / (np.abs(shares).max() or 1))
    return _heat_map(np.sign(shares) * sizes, _FOR, _AGAINST)


def _heat_map(values: Floats, positive: tuple[int, ...], negative: tuple[int, ...]) -> str:
    """Draw values from -1 to 1 in two colours, which fade to clear at 0."""
    return _as_png(np.where(values[..., None] > 0, positive, negative), np.abs(values))


def _as_png(colours: NDArray[Any], opacity: NDArray[Any]) -> str:
    """Return a data URL of (height, width, 1 or 3) colours up to 255, with opacities up to 1."""
    channels = np.dstack([np.broadcast_to(colours, (*opacity.shape, 3)), 255.0 * opacity])
    file = io.BytesIO()
    Image.fromarray(channels.clip(0, 255).round().astype(np.uint8)).save(file, "png")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
