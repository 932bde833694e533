"""One plan on the fused kernels, as a PyTorch autograd operator."""

from typing import Any, final

import numpy as np
import torch
from torch import Tensor

from convac.engine.cpu import records as r
from convac.engine.cpu.host import LANES
from convac.engine.cpu.launch import Job
from convac.engine.cpu.prepared import Prepared, Preparer
from convac.engine.cpu.program import Program, compile_plan
from convac.engine.cpu.schedule import Schedule, even_bounds, make_schedule, ranges
from convac.engine.cpu.unchanged import WhileUnchanged
from convac.engine.exact import exact_gradients
from convac.engine.leaves import Features, Gaussians, Indicators, Leaves, LogFeatures, Tables
from convac.engine.parameters import Parameters
from convac.structure.plan import Plan
from convac.structure.regions import Indices

_FAMILIES = {
    Gaussians: r.GAUSSIANS,
    Tables: r.TABLES,
    Indicators: r.INDICATORS,
    LogFeatures: r.LOG_FEATURES,
    Features: r.FEATURES,
}
_CHUNK_FLOATS = 2**21
"""Inference takes as many samples at a time as keep the stored values about this small."""


@final
class Runner:
    """Holds what is compiled for a plan. Several threads may call it at once."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.preparer = Preparer(plan)
        self.prepared: WhileUnchanged[Prepared] = WhileUnchanged()
        self.programs: dict[bool, Program] = {}
        self.schedules: dict[tuple[int, ...], tuple[Schedule, Indices]] = {}
        steps = (step for level in plan.levels for link in level.links for step in link.steps)
        self.shares_weights = any(len(s.weights.index) > s.weights.block.matrices for s in steps)

    def __call__(self, parameters: Parameters, leaves: Leaves) -> tuple[Tensor, Tensor, bool]:
        """Return the signs, the scores, and whether any score is NaN to ask for the exact walk."""
        vector, kind, bias = parameters
        tensors = (vector, bias, *leaves)
        if torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors):
            result: tuple[Tensor, Tensor, bool] = _Operator.apply(
                self, kind, type(leaves), *tensors
            )
            return result
        prepared = self.prepared(vector, kind, lambda: self.preparer.prepare(vector, kind))
        patches = leaves.patches
        step = 64 * torch.get_num_threads()
        floats = self.program(False).store_rows + patches.shape[1] * patches.shape[2]
        step *= max(2, _CHUNK_FLOATS // (floats * step))
        if len(patches) <= step:
            return _results(self.forward(prepared, bias, leaves, False)[0])
        chunks = [
            _results(self.forward(prepared, bias, leaves._replace(patches=chunk), False)[0])
            for chunk in patches.split(step)
        ]
        signs, scores, doubts = zip(*chunks, strict=True)
        return torch.cat(signs), torch.cat(scores), any(doubts)

    def program(self, training: bool) -> Program:
        if training not in self.programs:
            self.programs[training] = compile_plan(self.plan, training)
        return self.programs[training]

    def _schedule(self, batch: int, columns: int, training: bool) -> tuple[Schedule, Indices]:
        """Return the schedule, and the threads' shares of the input columns."""
        vectors, threads = -(-batch // LANES), torch.get_num_threads()
        key = vectors, columns, threads, training
        if key not in self.schedules:
            copied = (0 if self.shares_weights else self.plan.weight_count) if training else None
            schedule = make_schedule(self.program(training), vectors * LANES, threads, copied)
            self.schedules[key] = schedule, ranges(even_bounds(columns, threads), schedule.tiles)
        return self.schedules[key]

    def forward(
        self, prepared: Prepared, bias: Tensor | None, leaves: Leaves, training: bool
    ) -> tuple[Job, Schedule, Indices]:
        program, patches = self.program(training), leaves.patches.float().contiguous()
        batch, count, size = patches.shape
        schedule, column_shares = self._schedule(batch, count * size, training)
        threads, lanes = len(column_shares), schedule.width * LANES
        padded, outputs = schedule.tiles * lanes, self.plan.output.block.rows
        job = Job(
            batch=batch,
            tiles=schedule.tiles,
            width=schedule.width,
            columns=count * size,
            patch_size=size,
            operations=program.operations,
            operands=program.operands,
            segments=program.segments,
            store_rows=program.store_rows,
            scratch_rows=program.scratch_rows,
            local_rows=program.local_rows,
            workspace_rows=program.workspace_rows,
            patches=patches,
            inputs=patches.new_empty(padded * count * size),
            store=patches.new_empty(padded * program.store_rows),
            workspace=patches.new_empty(threads * program.workspace_rows * lanes),
            shifts=np.zeros((threads, padded)),
            scores=np.empty((batch, outputs)),
            signs=np.empty((batch, outputs)),
            bias=0 if bias is None else bias.contiguous(),
        )
        self.preparer.attach(job, prepared)
        _attach_leaves(job, leaves)
        job.run(r.READ_INPUTS, column_shares)
        for shares in schedule.forward:
            job.run(r.FORWARD, shares)
        return job, schedule, column_shares


def _results(job: Job) -> tuple[Tensor, Tensor, bool]:
    signs, scores = job.fields["signs"], job.fields["scores"]
    return torch.from_numpy(signs), torch.from_numpy(scores), bool(job.record.doubts)


def _attach_leaves(job: Job, leaves: Leaves) -> None:
    job.set(family=_FAMILIES[type(leaves)])
    if not isinstance(leaves, LogFeatures | Features):
        _, first, second = leaves
        job.set(
            shared_leaves=first.shape[0] == 1,
            table_levels=first.shape[2],
            leaf_first=first.contiguous(),
            leaf_second=second.contiguous(),
        )


class _Operator(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        runner: Runner,
        kind: str,
        family: Any,
        vector: Tensor,
        bias: Any,
        *leaves: Any,
    ) -> tuple[Tensor, Tensor, bool]:
        prepared = runner.preparer.prepare(vector, kind)
        context.state = runner, prepared, *runner.forward(prepared, bias, family(*leaves), True)
        context.family = family
        context.save_for_backward(vector, bias, *leaves)
        signs, scores, doubts = _results(context.state[2])
        context.mark_non_differentiable(signs)
        context.set_materialize_grads(False)
        return signs, scores, doubts

    @staticmethod
    def backward(context: Any, _: Any, incoming: Tensor, __: Any) -> tuple[Tensor | None, ...]:
        runner, prepared, job, schedule, column_shares = context.state
        vector, bias, patches, *leaf_parameters = context.saved_tensors
        if torch.is_grad_enabled():  # the gradient is itself to be differentiated
            parameters = Parameters(vector, prepared.kind, bias)
            leaves = context.family(patches, *leaf_parameters)
            return None, None, None, *exact_gradients(runner.plan, parameters, leaves, incoming)
        plan, record, threads = runner.plan, job.record, len(column_shares)
        zeros = prepared.weights.new_zeros

        def copies(shared: bool) -> int:
            return threads if shared or schedule.splits_gradients else 1

        wants_patches, *wants_leaves = context.needs_input_grad[5:]
        wants_patches &= record.family not in (r.TABLES, r.INDICATORS)
        learned = leaf_parameters[: 2 if record.family == r.GAUSSIANS else 1] * any(wants_leaves)
        weights = zeros(copies(runner.shares_weights), plan.weight_count)
        leaf_size = sum(parameter.numel() for parameter in learned)
        by_leaf = zeros(copies(record.shared_leaves), leaf_size)
        biases = zeros(threads, plan.bias_count if record.bias else 0)
        outputs = np.zeros((threads, *prepared.output_weights.shape))
        job.set(
            score_gradients=incoming.contiguous(),
            store_gradients=torch.empty_like(job.fields["store"]),
            weight_gradients=weights,
            gradient_copies=len(weights),
            weight_stride=plan.weight_count * (len(weights) > 1),
            output_gradients=outputs,
            output_size=outputs[0].size,
            bias_gradients=biases,
            bias_count=plan.bias_count,
            leaf_gradients=by_leaf if learned else 0,
            leaf_parameters=leaf_size,
            leaf_stride=leaf_size * (len(by_leaf) > 1),
            input_gradients=torch.zeros_like(job.fields["inputs"]) if wants_patches else 0,
        )
        for shares in schedule.backward:
            job.run(r.BACKWARD, shares)

        by_patches = None
        if wants_patches:
            by_patches = prepared.weights.new_empty(patches.shape)
            job.set(patches=by_patches)
            job.run(r.WRITE_INPUTS, column_shares)
        by_leaves: list[Tensor | None] = [None] * len(leaf_parameters)
        if learned:
            total = by_leaf[0] if len(by_leaf) == 1 else by_leaf.sum(0)
            by_leaves[: len(learned)] = total.view(len(learned), *learned[0].shape)
        by_vector = runner.preparer.finish(job, prepared, weights, outputs)
        job.set(
            weight_gradients=0, store_gradients=0, leaf_gradients=0, input_gradients=0, patches=0
        )
        by_bias = biases.sum(0) if record.bias else None
        return None, None, None, by_vector, by_bias, by_patches, *by_leaves
