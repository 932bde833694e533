"""Questions that the kernels answer about a density's gaps, in a pass from the output down."""

from collections.abc import Callable
from typing import Any, final

import torch
from torch import Tensor

from convac.engine.cpu import records as r
from convac.engine.cpu.drawing import emission_workspace
from convac.engine.cpu.host import LANES
from convac.engine.cpu.launch import Job
from convac.engine.cpu.program import Purpose
from convac.engine.cpu.runner import Runner
from convac.engine.leaves import Gaussians, Indicators, Leaves, Tables
from convac.engine.parameters import Parameters

_CHUNK_FLOATS = 2**22
_TILE = 64
"""A chunk is a multiple of the usual tile's samples, so that no lanes idle."""


def _purpose(draws: bool) -> Purpose:
    return "drawing" if draws else "training"


def samples_at_once(runner: Runner, patch_size: int, draws: bool) -> int:
    """Return how many samples an `Evidence` should take, to keep its memory bounded."""
    floats = runner.program(_purpose(draws)).store_rows + runner.plan.leaves * patch_size
    return _TILE * max(2, _CHUNK_FLOATS // (floats * _TILE))


def emissions_of(log_probability: Tensor) -> Tensor:
    """Lay (N, D, V, M) tables out for `Evidence.add_marginals`."""
    leaves, size, levels, features = log_probability.shape
    emissions = log_probability.new_zeros(leaves, size, features, levels + -levels % LANES)
    emissions[..., :levels].copy_(log_probability.mT).exp_()
    return emissions


@final
class Evidence:
    """A density's forward pass over a batch, or none at all over so many `blanks`.

    One that `draws` keeps only what `draw` needs, and any other serves the other methods.
    `posterior` is the (batch, outputs) probability of each output. A method returns None if some
    sample needs the exact walk.
    """

    def __init__(
        self,
        runner: Runner,
        parameters: Parameters,
        leaves: Leaves,
        draws: bool,
        blanks: int | None,
    ) -> None:
        self.leaves = leaves
        if blanks is None:
            self.run = runner.forward(parameters, leaves, _purpose(draws))
            _, self.scores, self.needs_fallback = self.run.results()
        else:
            self.run, self.needs_fallback = (
                runner.start(parameters, leaves, blanks, _purpose(draws)),
                False,
            )
            self.scores = torch.zeros(blanks, runner.plan.output.block.rows, dtype=torch.float64)
        self.shape = len(self.scores), *leaves.patches.shape[1:]
        self.padded = self.run.padded
        self.features = runner.plan.features

    def draw(
        self,
        outputs: Tensor,
        generator: torch.Generator | None,
        from_features: Callable[[Tensor], Tensor],
    ) -> Tensor | None:
        """Draw (batch, N, D) values for the gaps, given each sample's output.

        Where the kernels do not know the family, `from_features` does so from (batch, N) features.
        """
        batch, count, size = self.shape
        features = torch.zeros(count, self.padded, dtype=torch.float32)
        seed = int(torch.randint(2**63 - 1, (), generator=generator))
        job = self._descend(
            r.DRAW, drawn_features=features, outputs=outputs.contiguous(), seed=seed
        )
        if job.record.needs_fallback:
            return None
        if not isinstance(self.leaves, Gaussians | Tables | Indicators):
            return from_features(features[:, :batch].T.long())
        width, shares = self.run.schedule.width, self.run.column_shares
        levels = job.record.table_levels if isinstance(self.leaves, Tables) else 0
        rows = emission_workspace(levels, self.features, width)
        values = features.new_empty(self.padded * count * size)
        workspace = features.new_empty(len(shares) * rows * width * LANES)
        job.set(input_gradients=values, workspace=workspace, workspace_rows=rows)
        job.run(r.EMIT, shares)
        return self._by_sample(job, values)

    def moments(self, posterior: Tensor) -> list[Tensor] | None:
        """Return the (batch, N, D) mass, mean and variance of the gaps of Gaussian leaves."""
        assert isinstance(self.leaves, Gaussians)
        planes = torch.zeros(3, self.padded * self.shape[1] * self.shape[2], dtype=torch.float32)
        job = self._flows(posterior, input_gradients=planes)
        if job.record.needs_fallback or not planes[2].sum().isfinite():
            return None
        return [self._by_sample(job, plane) for plane in planes]

    def add_marginals(self, posterior: Tensor, emissions: Tensor, marginals: Tensor) -> None:
        """Add each gap's mass in each category to the (batch, N, D, V) float64 `marginals`."""
        assert isinstance(self.leaves, Tables | Indicators)
        _, first, levels = self.leaves
        most = int(levels.max())
        wanted = (*self.shape, most), (*first.shape[:2], self.features, most + -most % LANES)
        if (marginals.shape, emissions.shape) != wanted:  # the kernels check no bounds
            raise ValueError(f"expected marginals and emissions of shapes {wanted}")
        assert marginals.dtype == torch.float64 and marginals.is_contiguous()
        self._flows(posterior, input_gradients=marginals, emissions=emissions, answer_levels=most)

    def _flows(self, posterior: Tensor, **fields: Any) -> Job:
        return self._descend(r.POSTERIOR, score_gradients=posterior.contiguous(), **fields)

    def _descend(self, task: int, **fields: Any) -> Job:
        job = self.run.for_descent()
        job.set(features=self.features, **fields)
        job.run_all([(task, shares) for shares in self.run.schedule.backward])
        return job

    def _by_sample(self, job: Job, tiled: Tensor) -> Tensor:
        values = tiled.new_empty(self.shape)
        job.set(input_gradients=tiled, patches=values)
        job.run(r.WRITE_INPUTS, self.run.column_shares)
        return values
