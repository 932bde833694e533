"""The one training loop."""

import dataclasses
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, final

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from convac.data.atomic import StrPath
from convac.data.masking import hide
from convac.engine.cpu.memory import recycling
from convac.engine.cpu.threads import torch_on_one_thread, torch_on_team
from convac.learning import distributed
from convac.learning.checkpoint import Checkpoint, fingerprint
from convac.learning.history import History
from convac.learning.losses import HybridLoss, Loss
from convac.learning.recipe import Recipe
from convac.learning.rules import Adam, Rule
from convac.learning.signed import Logits, SignedLoss, signed_recipe
from convac.model.convac import ConvAC
from convac.progress import progress

Augment = Callable[[NDArray[Any], np.random.Generator], NDArray[Any]]
Validate = Callable[[], tuple[float, float | None]]
SECONDS_BETWEEN_CHECKPOINTS = 10.0
_LEAST_SHUFFLED_BATCHES = 16
"""A small table is shuffled several times at once, so that an order lasts so many steps."""
_logger = logging.getLogger(__name__)


@torch_on_one_thread()
@recycling()
def train(
    model: nn.Module,
    x: ArrayLike,
    y: ArrayLike | None = None,
    recipe: Recipe | None = None,
    *,
    loss: Loss | None = None,
    rule: Rule | None = None,
    sample_weight: ArrayLike | None = None,
    augment: Augment | None = None,
    validate: Validate | None = None,
    before_step: Callable[[float], None] | None = None,
    seed: int = 0,
    checkpoint: StrPath | None = None,
    show_progress: bool = True,
) -> History:
    """Train a model in place with Adam, and return the history of its loss.

    The same seed gives the same model.

    Args:
        model: Any module; it is called on batches of `x`.
        x: The samples, with NaN for a missing value.
        y: Class numbers from 0. Without them, the first output's likelihood is maximised.
        recipe: The length and learning rate of the run.
        loss: A loss of the model's output; with signed full cores, of its `logits`. The default is
            the cross-entropy, which for any signed product network is that of its `logits`.
        rule: Another way to update the model than by Adam on `loss`, such as EM.
        sample_weight: How much each sample counts. Further axes reach the loss as they are.
        augment: A function that changes a batch, before `recipe.missing` hides some of it.
        validate: A function that returns a held-out loss and accuracy. The model then ends as it
            was at its lowest loss.
        before_step: A function that is called with the share of the run that is done.
        seed: The seed of the batches and of their changes.
        checkpoint: A file that holds the run's state until it ends. A run resumes from it.
        show_progress: Whether to show a progress bar in a terminal.

    >>> from convac import Architecture, ConvAC, Geometry
    >>> architecture = Architecture(Geometry.sequence(2), widths=8, outputs=2)
    >>> model = ConvAC(architecture, "one-hot", generator=torch.Generator().manual_seed(0))
    >>> x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> history = train(model, x, y, Recipe(steps=100, rate=0.2))
    >>> model(x).argmax(1).tolist()
    [0, 1, 1, 0]
    """
    data = _checked(x, y, sample_weight)
    if isinstance(model, ConvAC) and model.is_signed_product:
        recipe = signed_recipe(model, len(data.x), recipe)
        if y is not None and (loss is None or model.plan.has_full_cores):
            model, loss = Logits(model), loss or SignedLoss()
    loss = loss or HybridLoss(generative=float(y is None))
    recipe = recipe or Recipe()
    rule = rule or Adam(model, loss, recipe)
    trainer = Trainer(model, data, recipe, rule, augment, validate, before_step, seed)
    return trainer.run(checkpoint, show_progress)


class Examples(NamedTuple):
    x: NDArray[Any]
    labels: NDArray[np.int64]
    weights: NDArray[np.float64]


def _checked(x: ArrayLike, y: ArrayLike | None, sample_weight: ArrayLike | None) -> Examples:
    x = np.asarray(x)
    labels = np.zeros(len(x), np.int64) if y is None else np.asarray(y)
    weights = np.ones(len(x)) if sample_weight is None else np.asarray(sample_weight, np.float64)
    if not len(x) or labels.shape != x.shape[:1] or weights.shape[:1] != x.shape[:1]:
        raise ValueError(
            f"expected samples, each with one label and one weight, not shapes {x.shape}, "
            f"{labels.shape} and {weights.shape}"
        )
    if labels.dtype.kind not in "biu" or labels.min() < 0:
        raise ValueError(f"labels must be class numbers from 0, not values like {labels.min()!r}")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise ValueError("sample weights must be finite, not negative, and not all zero")
    return Examples(x, labels.astype(np.int64), weights / weights.mean())


@final
@dataclass
class Trainer:
    """The state of one run of `train`, which describes the fields."""

    model: nn.Module
    data: Examples
    recipe: Recipe
    rule: Rule
    augment: Augment | None
    validate: Validate | None
    before_step: Callable[[float], None] | None
    seed: int

    def __post_init__(self) -> None:
        self.parameters: list[Tensor] = [p for p in self.model.parameters() if p.requires_grad]
        self.device = self.parameters[0].device
        self.best = [each.detach().clone() for each in self.parameters if self.validate]
        self.losses: list[Tensor] = []
        self.history = History()
        self.random = np.random.default_rng(self.seed)
        self.order: tuple[int, NDArray[np.int64]] = -1, np.empty(0, np.int64)
        self.step, self.seconds = 0, 0.0

    def run(self, path: StrPath | None, show_progress: bool) -> History:
        distributed.start_alike(
            list(self._tensors().values()),
            lambda: fingerprint(*self.data, self.recipe, self.rule, self.seed),
        )
        show_progress = show_progress and distributed.is_leader()
        checkpoint = None if path is None else Checkpoint(path, self._fingerprint())
        if checkpoint:
            self._resume(checkpoint)
        saved_at, done = self.seconds, self._done()
        start = time.monotonic() - self.seconds
        with progress("Training", 1.0, show_progress) as show, torch.enable_grad():
            while done < 1 and self.history.checks_since_best != self.recipe.patience:
                if checkpoint and self.seconds - saved_at >= SECONDS_BETWEEN_CHECKPOINTS:
                    self._save(checkpoint)
                    saved_at = self.seconds
                self._advance(done)
                self.seconds = time.monotonic() - start
                if self.recipe.time_budget is not None:
                    self.seconds = distributed.agreed(self.seconds)
                before, done = done, self._done()
                if int(done * self.recipe.checks) > int(before * self.recipe.checks):
                    self._check()
                show(done)
        if self.history.validation_loss:
            _copy(self.parameters, self.best)
        if checkpoint and distributed.is_leader():
            checkpoint.remove()
        return self.history

    def _done(self) -> float:
        budget = self.recipe.time_budget
        spent = 0.0 if budget is None or not self.step else self.seconds / max(budget, 1e-9)
        return min(1.0, max(self.step / self.recipe.steps, spent))

    def _advance(self, done: float) -> None:
        if self.before_step:
            self.before_step(done)
        loss, gradients = self._gradients(self._batch())
        self.step += 1
        self.losses.append(loss)
        if self.device.type == "cpu" and not math.isfinite(loss):  # a GPU is not made to wait
            self._diverged()
        with torch.no_grad(), torch_on_team():
            self.rule.update(gradients, self.recipe.rate_at(done))

    def _batch(self) -> Examples:
        rows = self._rows()
        x, labels, weights = self.data.x[rows], self.data.labels[rows], self.data.weights[rows]
        if self.augment:
            x = self.augment(x, self.random)
        if self.recipe.missing:
            x = hide(x, self.random.uniform(0, self.recipe.missing, len(x)), self.random)
        return Examples(x, labels, weights)

    def _rows(self) -> NDArray[np.int64]:
        """Return the next rows of a shuffled order that depends only on the seed and the step."""
        count, size = len(self.data.x), self.recipe.batch_size
        passes = math.ceil(_LEAST_SHUFFLED_BATCHES * size / count)
        lap, at = divmod(self.step, passes * count // size)
        if lap != self.order[0]:
            orders = np.tile(np.arange(count), (passes, 1))
            self.order = (
                lap,
                np.random.default_rng([self.seed, lap, 1]).permuted(orders, axis=1).ravel(),
            )
        return self.order[1][at * size : (at + 1) * size]

    def _gradients(self, batch: Examples) -> tuple[Tensor, list[Tensor]]:
        """Return the batch's loss, and its gradient in each parameter (for EM, its counts)."""
        own = distributed.share(len(batch.x))
        x, labels, weights = (torch.from_numpy(part[own]).to(self.device) for part in batch)
        loss, measured = self.rule.measure(x, labels, weights)
        loss, *measured = distributed.batch_means([loss, *measured], len(batch.x))
        return loss, measured

    def _check(self) -> None:
        loss = float(torch.stack(self.losses).mean())
        # A logit of -inf is a weight of zero; any other value that is not finite is a fault.
        if not math.isfinite(loss) or not all((each < math.inf).all() for each in self.parameters):
            self._diverged()
        self.losses.clear()
        self.history.step.append(self.step)
        self.history.seconds.append(self.seconds)
        self.history.loss.append(loss)
        if self.validate:
            with torch.no_grad():
                held_out_loss, accuracy = distributed.agreed(self.validate())
            self.history.validation_loss.append(float(held_out_loss))
            if accuracy is not None:
                self.history.validation_accuracy.append(float(accuracy))
            if not self.history.checks_since_best:
                _copy(self.best, self.parameters)

    def _diverged(self) -> None:
        raise ValueError(
            f"training diverged by step {self.step}: the loss or a weight is no longer finite. "
            f"Try a learning rate below {self.recipe.highest_rate:g}"
        )

    def _fingerprint(self) -> str:
        changes = self.augment if dataclasses.is_dataclass(self.augment) else None
        return fingerprint(*self.data, *self.parameters, self.recipe, self.rule, changes, self.seed)

    def _tensors(self) -> dict[str, Tensor]:
        state = [*self.parameters, *self.rule.state, *self.best]
        return {str(number): tensor for number, tensor in enumerate(state)}

    def _save(self, checkpoint: Checkpoint) -> None:
        facts = {
            "step": self.step,
            "seconds": self.seconds,
            "losses": [float(loss) for loss in self.losses],
            "history": dataclasses.asdict(self.history),
            "random": self.random.bit_generator.state,
        }
        if distributed.is_leader():
            checkpoint.save(self._tensors(), facts)

    def _resume(self, checkpoint: Checkpoint) -> None:
        if saved := distributed.from_leader(checkpoint.load):
            tensors, facts = saved
            state = self._tensors()
            _copy(list(state.values()), [tensors[name] for name in state])
            self.step, self.seconds = facts["step"], facts["seconds"]
            self.losses = list(
                torch.tensor(facts["losses"], dtype=torch.float64, device=self.device)
            )
            self.history = History(**facts["history"])
            self.random.bit_generator.state = facts["random"]
            _logger.info("Resuming from step %d of %d.", self.step, self.recipe.steps)


@torch.no_grad()
def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)
