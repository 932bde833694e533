"""Train `LatentTrees`: a small network makes the points from a normal latent, afresh at each step.

So no point can settle on a training row, and the trained network gives as many as are wanted.
"""

import math
from typing import Any, final

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from convac.engine.products import product, times
from convac.learning.recipe import Recipe
from convac.learning.rules import Adam
from convac.learning.training import train
from convac.learning.tree_structure import WeightedRows, connected
from convac.model.column_groups import ColumnGroups
from convac.model.latent_trees import (
    LONGEST_LOADING,
    LONGEST_POINT,
    MOST_ENTRY,
    LatentTrees,
    NodeTree,
    kernel,
)

_LATENT, _HIDDEN, _RANK = 6, 128, 64
"""The sizes of the latent, of the network's two layers, and of a point."""
_USUAL_LENGTH = 4.0
"""The root mean square length of the points. Fixing it gives the loadings' prior a meaning."""
_STEP_POINTS = 512
"""The points of one step. Their normalisers take most of its time."""
_BATCHES, _BATCH_RANGE = 8, (256, 768)
"""The steps in a pass over the rows, and the limits of a batch. Small tables gain from noise."""
_RATE, _TABLE_RATE, _NETWORK_RATE = 0.025, 2.0, 0.3
"""The loadings' learning rate, and the multiples of it for the others."""
_LOADING_PRIOR, _COUPLING_PRIOR = 6.0, 0.5
"""The precisions of their normal priors."""
_NEGLIGIBLE = 30.0
"""A point counts as at most so many nats behind a row's best. Denormal numbers would be slow."""


@final
class Decoder(nn.Module):
    """The parameters of `LatentTrees`, with the network that makes its points.

    It starts without edges. An entry of a table is its level's bias plus its own coupling, and only
    the couplings are pulled toward zero. All rows must be complete.
    """

    def __init__(self, groups: ColumnGroups, rows: WeightedRows, seed: int) -> None:
        super().__init__()
        self.groups, self.generator = groups, torch.Generator().manual_seed(seed)
        self.sobol = torch.quasirandom.SobolEngine(_LATENT, True, seed)
        self.spread = self.sobol.draw(_STEP_POINTS, dtype=torch.float32)
        levels = groups.node_levels
        self.tree = tree = NodeTree(levels, 0 * levels, torch.full_like(levels, len(levels)))
        counts = torch.zeros(len(levels), int(levels.max()), dtype=torch.float32)
        counts[tree.slots] = self._read(rows)[1] * rows.total
        self.tree = NodeTree(levels, counts.argmax(1), tree.parents)

        def normal(scale: float, *shape: int) -> nn.Parameter:
            return nn.Parameter(scale * counts.new_empty(shape).normal_(generator=self.generator))

        sizes = (_LATENT, _HIDDEN), (_HIDDEN, _HIDDEN), (_HIDDEN, _RANK)
        self.layers = nn.ParameterList(normal(1.5 / math.sqrt(a), b, a) for a, b in sizes)
        self.shifts = nn.ParameterList([normal(1.0, _HIDDEN), normal(0.05, _HIDDEN)])
        self.loadings = normal(0.02, len(self.tree.loaded), _RANK)
        logs = (counts + 0.5).log()
        self.biases = nn.Parameter((logs - logs.amax(1, keepdim=True))[tree.slots])
        self.couplings = nn.Parameter(torch.zeros_like(self.biases))

    def forward(self, marks: Tensor) -> Tensor:
        """Return the rows' log-likelihoods on fresh points, but for the rows' own entries."""
        shift = self.spread.new_empty(_LATENT).uniform_(generator=self.generator)
        points = self._points((self.spread + shift) % 1)
        normalisers = _LogNormalisers.apply(self._tables(), self.loadings, points, self.tree)  # type: ignore[no-untyped-call]
        summed = product(marks.float(), self.loadings.T)
        logs: Tensor = _LogMean.apply(product(summed, points) - normalisers)  # type: ignore[no-untyped-call]
        return logs

    def fit(
        self,
        rows: WeightedRows,
        steps: int,
        time_budget: float | None = None,
        show_progress: bool = False,
    ) -> None:
        """Train on, with Adam."""
        marks, shares = self._read(rows)

        def loss(logs: Tensor, _: Tensor, weights: Tensor) -> Tensor:
            penalty = _LOADING_PRIOR * self.loadings.square().sum()
            penalty += _COUPLING_PRIOR * self.couplings.square().sum()
            # The entries' term is linear, so all rows give it at no cost and without noise.
            return penalty / (2 * rows.total) - (logs * weights).mean() - self._tables() @ shares

        def bound(_: float) -> None:
            self.loadings.data.renorm_(2, 0, LONGEST_LOADING)

        batch = int(np.clip(rows.total / _BATCHES, *_BATCH_RANGE))
        recipe = Recipe(steps, batch, _RATE, (0.9, 0.98), checks=1, time_budget=time_budget)
        rates = dict.fromkeys([*self.layers, *self.shifts], _NETWORK_RATE)
        rates |= dict.fromkeys([self.biases, self.couplings], _TABLE_RATE)
        train(
            self,
            marks.view(torch.uint8).numpy(),
            recipe=recipe,
            rule=Adam(self, loss, recipe, rates),
            sample_weight=rows.weights.numpy(),
            before_step=bound,
            seed=int(torch.randint(2**31, (), generator=self.generator)),
            show_progress=show_progress,
        )
        bound(1.0)

    @torch.no_grad()
    def connect(self, rows: WeightedRows) -> None:
        """Add the edges, once, for what the latent has left unexplained."""
        self.tree, couplings = connected(self.model(_STEP_POINTS), rows)
        self.biases.add_(self.couplings)
        self.couplings = nn.Parameter(couplings)

    @torch.no_grad()
    def model(self, points: int) -> LatentTrees:
        """Return the mixture with so many components."""
        found = self._points(self.sobol.reset().draw(points, dtype=torch.float32))
        loadings = self.loadings.detach().clone()
        return LatentTrees.of(self.groups, self.tree, self._tables(), loadings, found)

    def _points(self, uniforms: Tensor) -> Tensor:
        z: Tensor = torch.special.ndtri(uniforms.clamp(1e-5, 1 - 1e-5))
        for layer, shift in zip(self.layers, self.shifts, strict=False):
            z = functional.silu(product(z, layer) + shift)
        z = product(z, self.layers[-1])
        z = z - z.mean(0)
        squares = z.square().sum(1, keepdim=True)
        return z * (squares.mean() / _USUAL_LENGTH**2).maximum(squares / LONGEST_POINT**2).rsqrt()

    def _tables(self) -> Tensor:
        tables = self.couplings + self.biases.index_select(0, self.tree.pairs[1])
        return tables.clamp(-MOST_ENTRY, MOST_ENTRY)

    def _read(self, rows: WeightedRows) -> tuple[Tensor, Tensor]:
        """Return the rows' marks of the loaded slots, and the share of rows at each entry."""
        marks, counts = [], torch.zeros(int(self.tree.entries[-1]), dtype=torch.float64)
        for x, weights in rows.blocks():
            codes = self.groups.codes(x)
            marks.append(self.tree.marks(codes))
            entries = self.tree.entries_of(codes)
            counts += entries.ravel().bincount(
                weights.repeat_interleave(entries.shape[1]), len(counts)
            )
        return torch.cat(marks), (counts / rows.total).float()


@final
class _LogMean(torch.autograd.Function):
    """The log of each row's mean of exponentials."""

    @staticmethod
    def forward(context: Any, logs: Tensor) -> Tensor:
        top = logs.amax(1, keepdim=True)
        terms = (logs - top).clamp_(min=-_NEGLIGIBLE).mul_(math.log2(math.e)).exp2_()
        context.save_for_backward(terms, sums := terms.sum(1))
        return (sums / logs.shape[1]).log() + top[:, 0]

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> Tensor:
        terms, sums = context.saved_tensors
        found: Tensor = terms * (slopes / sums)[:, None]
        return found


@final
class _LogNormalisers(torch.autograd.Function):
    """Each point's log Z. Its gradients are the expected counts."""

    @staticmethod
    def forward(
        context: Any, tables: Tensor, loadings: Tensor, points: Tensor, tree: NodeTree
    ) -> Tensor:
        tilts = times(functional.pad(loadings, (0, 0, 0, 1)), points * math.log2(math.e)).exp2_()
        beliefs = tilts.new_empty(int(tree.starts[-1]), len(points))
        blank = np.r_[np.full(len(tree.levels), -1), 0]
        context.arguments = tree.arrays, tables.exp().numpy(), blank
        context.tree = tree
        context.save_for_backward(loadings, points, beliefs)
        given, logs = np.zeros(len(beliefs)), np.zeros(len(points))
        kernel("normalisers")(*context.arguments, given, tilts.numpy(), beliefs.numpy(), logs)
        return torch.from_numpy(logs).float()

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        loadings, points, beliefs = context.saved_tensors
        work = beliefs.new_empty(int(context.tree.levels.max()) + 1, len(points))
        counts = beliefs.new_empty(int(context.tree.entries[-1]))
        arrays = slopes.contiguous(), beliefs, work, counts
        kernel("counts")(*context.arguments, *(each.numpy() for each in arrays))
        flows = beliefs.index_select(0, context.tree.loaded)
        return counts, times(flows, points.T), times(loadings.T, flows.T).T, None
