"""A fitted model with its data, and what the views of images and of tables both say of them."""

from dataclasses import dataclass
from typing import Any, final

import numpy as np
import pandas as pd

from convac.data.encodings.encoding import Samples
from convac.data.files.labels import Labels
from convac.data.names import category_key
from convac.estimators.answers.classifying import Classifying
from convac.estimators.answers.describing import Describing
from convac.estimators.answers.fitted import Fitted
from convac.estimators.answers.forecasting import Forecasting
from convac.explore.questions import Json
from convac.structure.checks import integer

_MAX_LISTED = 100
_SHOWN_CLASSES = 10


@final
@dataclass(frozen=True)
class Subject:
    """What the user named on the command line."""

    title: str
    model: Fitted
    X: Samples | None = None
    y: Labels | None = None
    companion: Describing | None = None
    """A density of the same data, for what a classifier or a regressor cannot say."""
    is_shortened: bool = False
    """Whether the file has more samples than `X`."""

    @property
    def density(self) -> Describing | None:
        return self.model if isinstance(self.model, Describing) else self.companion

    @property
    def count(self) -> int:
        return 0 if self.X is None else len(self.X)

    @property
    def description(self) -> Json:
        kinds = {Classifying: "classifier", Forecasting: "regressor", Describing: "density"}
        return {
            "title": self.title,
            "kind": next(name for kind, name in kinds.items() if isinstance(self.model, kind)),
            "target": ", ".join(self.model.source_.get("target", [])),
            "has_density": self.density is not None,
            "class_count": len(self.model.classes_) if isinstance(self.model, Classifying) else 0,
            "count": self.count,
            "is_shortened": self.is_shortened,
        }

    def position(self, request: Json, name: str = "sample") -> int:
        """Return the position of the sample that a request names."""
        if not self.count:
            raise ValueError("there are no samples: name a file of data after the model")
        return integer(f"the {name}", request.get(name), least=0, most=self.count - 1)

    def listed(self, request: Json) -> range:
        """Return the positions of the samples that a request wants listed."""
        start = self.position(request, "start")
        count = integer("the count", request.get("count"), most=_MAX_LISTED)
        return range(start, min(start + count, self.count))

    def label(self, position: int | None) -> str | None:
        return None if self.y is None or position is None else as_text(self.y[position])

    def classes(self, sample: Samples, label: str | None) -> list[Json]:
        """Return the likeliest classes of one sample, and the true one, in the model's order."""
        assert isinstance(self.model, Classifying)
        chances, names = self.model.predict_proba(sample)[0], [*map(as_text, self.model.classes_)]
        keys = [*map(category_key, names)]
        truth = keys.index(key) if label and (key := category_key(label)) in keys else -1
        truth = names.index(label) if label in names else truth
        shown = {*np.argsort(-chances)[:_SHOWN_CLASSES].tolist(), truth} - {-1}
        return [
            {"name": names[at], "probability": float(chances[at]), "is_true": at == truth}
            for at in sorted(shown)
        ]


def as_text(cell: Any) -> str | None:
    """Spell a cell as one would type it, and a gap as None.

    >>> as_text(22.0), as_text(np.float32(0.1)), as_text(np.nan), as_text("1.0")
    ('22', '0.1', None, '1.0')
    """
    if pd.isna(cell) is True:
        return None
    if isinstance(cell, pd.Timestamp):
        return str(cell).removesuffix(" 00:00:00")
    return str(cell).removesuffix(".0") if isinstance(cell, float | np.floating) else str(cell)
