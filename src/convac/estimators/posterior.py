"""The classifier as one module: from encoded samples to the log-probabilities of the classes."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, final

import torch
from torch import Tensor, nn
from torch.nn import functional

from convac.data.schema import Schema
from convac.data.schema_table import TableSchema
from convac.estimators.gaps import Gaps
from convac.model.convac import ConvAC


class Evidence(NamedTuple):
    scores: Tensor
    """log p(x | y), as (batch, members, classes)."""
    log_seen: Tensor
    """The log of the share of each sample's values that is present, as (batch,)."""


@final
class Posterior(nn.Module):
    """softmax(sharpness * log p(x | y) + log p(y)), the scores averaged over members and views.

    The sharpness is `exp(a) * seen ** b`, where `seen` is the share of values present and (a, b)
    is `calibration`. An image's views are its shifts by up to `shift` pixels, and with `flip`
    their mirror images.
    """

    log_prior: Tensor

    def __init__(
        self,
        models: Sequence[ConvAC],
        log_prior: Tensor,
        gaps: Gaps | None = None,
        shift: int = 0,
        flip: bool = False,
    ) -> None:
        super().__init__()
        self.models = nn.ModuleList(models)
        self.canvas = models[0].patches.image
        self.gaps, self.shift, self.flip = gaps, shift, flip
        self.calibration = nn.Parameter(torch.zeros(2))
        self.register_buffer("log_prior", log_prior.double())

    def forward(self, x: Tensor) -> Tensor:
        """Return (batch, classes) log-probabilities for what `schema_.encode` returns."""
        return self.logits(self.evidence(x)).mean(1).log_softmax(1)

    def evidence(self, x: Tensor, member: int | None = None, all_views: bool = True) -> Evidence:
        """Score samples by every member or by one, over all views or as they are."""
        models = self.models if member is None else [self.models[member]]
        x = self.gaps(x) if self.gaps else x
        seen = (x == x).flatten(1).sum(1, dtype=torch.float32)
        scores, views = (
            torch.zeros((), dtype=torch.float64),
            self.views() if all_views else [(0, 0, False)],
        )
        for view in views:
            placed = self.place(x, *view) if x.ndim == 4 else x
            scores = scores + torch.stack([model(placed) for model in models], 1)
        # With nothing seen, the prior stands exactly, whatever the kind of weights.
        scores = scores * ((seen > 0) / len(views))[:, None, None]
        return Evidence(scores, ((seen + 1) / (math.prod(x.shape[1:]) + 1)).log())

    def logits(self, evidence: Evidence) -> Tensor:
        """Return each member's calibrated logits, as (batch, members, classes)."""
        a, b = self.calibration
        sharpness = (a + b * evidence.log_seen).exp()
        return evidence.scores * sharpness[:, None, None] + self.log_prior

    def check(self, schema: Schema, classes: tuple[int, ...]) -> None:
        """Raise unless the parts, as read from a file, fit each other, the schema and the classes."""
        fits = self.log_prior.shape == classes
        for model in self.models:
            assert isinstance(model, ConvAC)
            patches, layout = model.patches, model.representation.layout
            fits &= (model.architecture.outputs,) == classes and patches.image == self.canvas
            if isinstance(schema, TableSchema):
                levels = torch.tensor(schema.levels)
                if self.gaps:
                    fits &= bool(((self.gaps.absent == levels) | (self.gaps.absent == -1)).all())
                    levels += self.gaps.absent >= 0
                fits &= layout.levels == levels.tolist() and layout.size == 1
            else:
                sides = zip(schema.image, patches.image, patches.patch, strict=True)
                fits &= all(0 <= canvas - side < patch for side, canvas, patch in sides)
                fits &= patches.channels == schema.channels and not self.gaps
        if not fits:
            raise ValueError("its networks do not fit its inputs or its classes")

    def views(self) -> list[tuple[int, int, bool]]:
        """Return each view of an image, as the arguments of `place`."""
        steps = range(-self.shift, self.shift + 1)
        return list(itertools.product(steps, steps, (False, True)[: 1 + self.flip]))

    def place(self, images: Tensor, down: int, right: int, flipped: bool) -> Tensor:
        """Put images on the models' canvas of whole patches. What they leave bare is missing."""
        below, beside = self.canvas[0] - images.shape[1], self.canvas[1] - images.shape[2]
        margins = 0, 0, right, beside - right, down, below - down
        images = images.flip(2) if flipped else images
        return functional.pad(images, margins, value=math.nan) if any(margins) else images
