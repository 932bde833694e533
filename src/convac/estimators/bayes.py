"""The classifier as one module: from encoded samples to the log-probabilities of the classes."""

import itertools
import math
from collections.abc import Sequence
from typing import cast, final

import torch
from torch import Tensor, nn
from torch.nn import functional

from convac.data.columns.column import NOT_KNOWN
from convac.engine.leaves import LogFeatures
from convac.estimators.informative_gaps import Gaps
from convac.model.convac import ConvAC
from convac.model.features.family import Density


@final
class BayesRule(nn.Module):
    """softmax(sharpness * log p(x | y) + log p(y)), the scores averaged over members and views.

    The sharpness is `exp(a) * seen ** b`, where `seen` is the share of values present and (a, b)
    is `calibration`. An image's views are its shifts by up to `shift` pixels, and with `flip`
    their mirror images. Beside shallow members, each kind has its own (a, b), in `blend`.
    """

    log_prior: Tensor
    calibration: Tensor
    blend: Tensor | None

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
        self.register_buffer("calibration", torch.zeros(2, dtype=torch.float64))
        self.register_buffer("blend", None)
        self.register_buffer("log_prior", log_prior.double())

    def forward(self, x: Tensor, others: Sequence[Tensor] = ()) -> Tensor:
        """Return (batch, classes) log-probabilities for what `schema_.encode` returns.

        With informative gaps, `NOT_KNOWN` marks a cell that is neither a value nor a gap.
        `others` are the shallow members' (batch, classes) scores; without them, the deep answer.
        """
        scores, seen = (
            self._with_gaps(x, self.gaps) if self.gaps else (self.scores(x), self.seen(x))
        )
        a, b = (self.blend if others and self.blend is not None else self.calibration[None]).T
        log_seen = self.log_share(seen, math.prod(x.shape[1:]))[:, None]
        # With nothing seen the prior stands exactly, free of the scores' rounding.
        sharpness = (a + b * log_seen).exp() * (seen > 0)[:, None]
        kinds = torch.stack([scores.mean(1), *others], 1)
        logits: Tensor = (kinds * sharpness[..., None]).sum(1) + self.log_prior
        return logits.log_softmax(1)

    def scores(self, x: Tensor, member: int | None = None, all_views: bool = True) -> Tensor:
        """Return log p(x | y) as (batch, members, classes): over all views, or as `x` is."""
        models = cast(list[ConvAC], self.models if member is None else [self.models[member]])
        views = self.views() if all_views else [(0, 0, False)]
        inputs = (self.place(x, *view) for view in views) if x.ndim == 4 else [x]
        scores = [torch.stack([model.logits(each) for model in models], 1) for each in inputs]
        return scores[0] if len(scores) == 1 else torch.stack(scores).mean(0)

    @staticmethod
    def seen(x: Tensor) -> Tensor:
        """Count the values that are present in each sample."""
        return x.detach().flatten(1).clamp(1, 1).nansum(1).double()  # faster than a sum of a mask

    @staticmethod
    def log_share(seen: Tensor, size: int) -> Tensor:
        return ((seen + 1) / (size + 1)).log()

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

    def _with_gaps(self, x: Tensor, gaps: Gaps) -> tuple[Tensor, Tensor]:
        """Return `scores` and `seen`, with each informative gap part absent and part lost."""
        rate, marked = gaps.loss_rate(x), gaps.marked(x)
        marked = marked.where(marked != NOT_KNOWN, math.nan)
        rows, leaves = (marked == gaps.absent).nonzero(as_tuple=True)
        lost, scores = rate[rows, None].float(), []
        for model in self.models:
            assert isinstance(model, ConvAC) and isinstance(model.representation, Density)
            logs = model.representation.log_features(marked[..., None])
            logs[rows, leaves] = (lost + (1 - lost) * logs[rows, leaves].exp()).log()
            scores.append(model.logits_of(LogFeatures(logs)))
        return torch.stack(scores, 1), self.seen(marked) - rate * (marked == gaps.absent).sum(1)
