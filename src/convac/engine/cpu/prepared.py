"""Weights in the form that the kernels read, and gradients back in the parameters' own."""

from typing import NamedTuple, final

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from convac.engine.cpu import records as r
from convac.engine.cpu.launch import Job
from convac.engine.cpu.program import matrix_table
from convac.engine.cpu.schedule import balanced_bounds, ranges
from convac.engine.cpu.threads import thread_count
from convac.engine.parameters import KINDS
from convac.structure.plan import Plan
from convac.structure.regions import Indices, starts

Doubles = NDArray[np.float64]


class Prepared(NamedTuple):
    kind: str
    weights: Tensor
    matrix_exponents: Tensor
    output_weights: Doubles
    output_log_scales: Doubles


@final
class Preparer:
    """Converts one plan's weights."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        own = sum(block.size for block in plan.blocks if block.role != "merge")
        self.shares_weights = plan.multiply_adds > own  # some matrix serves several convolutions
        self.matrices = matrix_table(plan)
        self.costs = starts(self.matrices["rows"] * (self.matrices["columns"] + 32))
        self.shares: dict[int, Indices] = {}

    def _launch(self, job: Job, task: int) -> None:
        threads = thread_count()
        if threads not in self.shares:
            self.shares[threads] = ranges(balanced_bounds(self.costs, threads))
        job.run(task, self.shares[threads])

    def attach(self, job: Job, prepared: Prepared) -> None:
        job.set(
            plain=not self.plan.multiplies,
            weight_kind=KINDS.index(prepared.kind),
            matrices=self.matrices,
            weights=prepared.weights,
            matrix_exponents=prepared.matrix_exponents,
            output_weights=prepared.output_weights,
            output_log_scales=prepared.output_log_scales,
        )

    def prepare(self, vector: Tensor, kind: str) -> Prepared:
        (outputs,) = self.plan.output.block.of(vector.detach().numpy()).astype(np.float64)
        prepared = Prepared(
            kind,
            vector.new_empty(len(vector)),
            vector.new_empty(len(self.matrices)),
            *_scale_rows(outputs, kind),
        )
        job = Job(parameters=vector.contiguous())
        self.attach(job, prepared)
        self._launch(job, r.PREPARE)
        return prepared

    def finish(self, job: Job, prepared: Prepared, copies: Tensor, outputs: Doubles) -> Tensor:
        """Return the parameters' gradient from the shares' copies of the weights' gradient."""
        self._launch(job, r.FINISH)
        gradient = copies[0] if len(copies) == 1 else copies[0].clone()
        if self.plan.multiplies:
            weights, total = prepared.output_weights, outputs.sum(0)
            if prepared.kind == "signed":
                total *= np.exp(-prepared.output_log_scales)[:, None]
            else:
                total *= weights
            if prepared.kind == "normalized":
                total -= weights * total.sum(1, keepdims=True)
            self.plan.output.block.of(gradient.numpy())[0] = total
        return gradient


@np.errstate(all="ignore")  # a row without a finite scale gives NaN, and so the exact walk
def _scale_rows(given: Doubles, kind: str) -> tuple[Doubles, Doubles]:
    """Return the output layer's weights, each row over its own scale, and the scales' logs."""
    if kind == "signed":
        top = np.abs(given).max(1)
        return given / top[:, None], np.log(top)
    top = given.max(1)
    weights = np.exp(given - top[:, None])
    if kind == "positive":
        return weights, top
    return weights / weights.sum(1, keepdims=True), np.zeros(len(top))
