"""Distillation: a small classifier learns a large one's scores, on the same changed batches."""

from dataclasses import dataclass
from typing import final

import torch
from torch import Tensor, nn

from convac.learning.losses import Loss

_TEMPERATURE = 3.0
"""Softens both classifiers, so that the order of the unlikely classes counts too."""
_LABELS_SHARE = 0.1
"""The part of the loss that is left to the labels."""


@final
class StudentAndTeacher(nn.Module):
    """Returns a student's scores and its teacher's. Only the student's parameters are its own."""

    def __init__(self, student: nn.Module, teacher: nn.Module) -> None:
        super().__init__()
        self.student, self.ask_teacher = student, teacher.__call__

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            targets = self.ask_teacher(x)
        return self.student(x), targets


@final
@dataclass(frozen=True)
class DistillationLoss:
    """The cross-entropy against a teacher's softened classes, and a little of the usual loss."""

    usual: Loss

    def __call__(self, both: tuple[Tensor, Tensor], labels: Tensor, weights: Tensor) -> Tensor:
        scores, targets = (each / _TEMPERATURE for each in both)
        soft = -((targets.softmax(-1) * scores.log_softmax(-1)).sum(-1) * weights).mean()
        return (_TEMPERATURE**2 * soft).lerp(self.usual(both[0], labels, weights), _LABELS_SHARE)
