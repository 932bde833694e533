"""Truncate one network."""

import bisect
import copy
import math
from collections import defaultdict
from functools import cached_property
from numbers import Integral
from typing import final

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from convac.aliases import Array
from convac.engine.scaled import Scaled
from convac.model.convac import ConvAC
from convac.model.conversions import rebuilt, to_standard
from convac.model.features.family import Representation
from convac.model.truncation.goal import Goal, furthest_within
from convac.model.truncation.in_features import feature_distance, feature_grams
from convac.model.truncation.on_samples import sample_distance, sample_grams
from convac.structure.architecture import Architecture
from convac.structure.checks import integer
from convac.structure.plan import Plan
from convac.structure.regions import Indices
from convac.theory.correlation.grams import MAX_GRAM_ENTRIES
from convac.theory.scaled import require_finite
from convac.theory.scope import require_products
from convac.theory.truncation.bonds import Bonds, common_plan
from convac.theory.truncation.channels import Basis, ChannelSubset, SingularVectors
from convac.theory.truncation.sizes import removal_order

RANKING_SAMPLES = 1024
"""Enough to rank the channels. They are spread evenly over those given."""


def weight_count(model: torch.nn.Module) -> int:
    """Count all that a model learns, the parameters of its features included."""
    return sum(each.numel() for each in model.parameters())


@final
class Truncation:
    """The spectra of a network's bonds, from which smaller networks of any sizes follow.

    *Sizes* are the widths, followed by the number of features.

    Args:
        model: The network. It is not changed.
        x: Samples on which to measure errors; None for the features' inner product.
        signed: Whether the result may have negative weights. By default, full cores may.
        goal: How small to make it.
        classifies: If so, what all outputs gain or lose together at a sample is no error.
    """

    def __init__(
        self,
        model: ConvAC,
        x: Tensor | ArrayLike | None,
        signed: bool | None,
        goal: Goal,
        classifies: bool = False,
    ) -> None:
        architecture = model.architecture
        require_products(architecture, "truncation")
        if x is None and not architecture.geometry.is_tree:
            raise ValueError("a blend has no inner products in closed form: give samples, X")
        if signed is False and model.weight_kind == "signed":
            raise ValueError("signed=False needs a model whose weights are not signed")
        is_signed = architecture.cores == "full" if signed is None else signed
        self.kind = "signed" if is_signed else model.weight_kind
        self.original, self.goal = model, goal
        if architecture.connections or architecture.block_size > 1:
            model = to_standard(model)
        self.model, self.architecture = model, model.architecture
        self.x = None if x is None else model.read(x).detach()
        if self.x is not None and not len(model.patches.cut(self.x)):
            raise ValueError("X has no samples")

        self.plan = common_plan(self.architecture)
        self.stacks = _stacks_of(model, self.plan)
        self.bonds = Bonds.of(self.architecture, self.plan, model.representation.layout.shared)
        self.sizes = np.array([*self.architecture.widths, self.architecture.features])
        self.limits = self._limits(goal)
        entries = sum(len(stack) * len(stack[0]) ** 2 for stack in self.stacks[:-1])
        entries += self.plan.leaves * self.architecture.features**2
        integer("the number of entries in the Gram matrices", entries, most=MAX_GRAM_ENTRIES)
        if self.x is None:
            self.snapshot = model.snapshot()
            self.grams = feature_grams(self.plan, self.stacks, self.snapshot)
        else:
            some = self.x[:: math.ceil(len(self.x) / RANKING_SAMPLES)]
            self.grams = sample_grams(self.plan, self.stacks, model, some, classifies)
        self.readers: dict[int, list[tuple[Array, Array]]] = defaultdict(list)
        for (block, child), both in self.grams.items():
            for bond, *own in zip(self.bonds.columns[block][:, child].tolist(), *both, strict=True):
                self.readers[bond].append((own[0], own[1]))
        self.bases: dict[int, Basis] = {}

    def result(self) -> tuple[ConvAC, float]:
        """Return the network that meets the goal, and its relative error."""
        if (tolerance := self.goal.tolerance) is None:
            return self._measured(self._budgeted())
        removed = furthest_within(
            tolerance, len(self._order), lambda n: self._measured(self._sizes_after(n))[1]
        )
        return self._measured(self._sizes_after(removed))

    def within_budget(self) -> ConvAC:
        """Return the network of the goal's sizes and budget, without measuring it."""
        return self._network(self._budgeted())[0]

    def at_stage(self, stage: float) -> ConvAC:
        """Return a network on the way from the goal's sizes, at 0, to the narrowest, at 1."""
        return self._network(self._sizes_after(int(stage * len(self._order))))[0]

    def _measured(self, sizes: Indices) -> tuple[ConvAC, float]:
        small, kept = self._network(sizes)
        if kept is None:
            return small, 0.0
        if self.x is not None:
            return small, sample_distance(self._outputs, _outputs_of(small, self.x))
        stacks = self.stacks, _stacks_of(small, self.plan)
        return small, feature_distance(self.plan, stacks, self.snapshot, kept)

    def _budgeted(self) -> Indices:
        if (budget := self.goal.budget) is None:
            return self.limits
        most = int(budget if isinstance(budget, Integral) else budget * weight_count(self.original))
        if (least := self._count(self._sizes_after(len(self._order)))) > most:
            raise ValueError(
                f"a budget of {most:,} weights for a network is too small: the narrowest of this "
                f"shape has {least:,}"
            )
        removed = bisect.bisect_left(
            range(len(self._order)), True, key=lambda n: self._count(self._sizes_after(n)) <= most
        )
        return self._sizes_after(removed)

    @cached_property
    def _order(self) -> Indices:
        return removal_order(self._gains(), self._prices())

    def _sizes_after(self, removed: int) -> Indices:
        lost = np.bincount(self._order[:removed], minlength=len(self.limits))
        if self.architecture.is_recurrent:
            lost[:-1] = lost[0]  # such a chain has one width, which its bonds know as the first
        return self.limits - lost

    @cached_property
    def _outputs(self) -> Scaled:
        assert self.x is not None
        return _outputs_of(self.original, self.x)

    def _limits(self, goal: Goal) -> Indices:
        limits = self.sizes.copy()
        if goal.widths is not None:
            shape = Architecture(self.architecture.geometry, widths=goal.widths)
            limits[:-1] = np.minimum(limits[:-1], shape.widths)
        if goal.features is not None and goal.features < limits[-1]:
            if reason := self._why_features_stay():
                raise ValueError(f"features={goal.features} is out of reach: {reason}")
            limits[-1] = goal.features
        return limits

    def _why_features_stay(self) -> str:
        if self.architecture.cores == "full":
            return "with full cores, the first of the widths narrows the leaves"
        name = self.model.representation_name
        if not isinstance(name, str) or self.model.patches.groups:
            return "mixed or grouped features cannot be dropped"
        is_fixed = name == "custom" or not weight_count(self.model.representation)
        return f"{name} features cannot be dropped" if is_fixed else ""

    def _basis(self, bond: int) -> Basis:
        if bond not in self.bases:
            inside, outside = map(np.stack, zip(*self.readers[bond], strict=True))
            rotates = self.architecture.cores == "full" and self.kind == "signed"
            self.bases[bond] = (
                SingularVectors(inside, outside)
                if rotates
                else ChannelSubset(inside, outside, self.kind)
            )
        return self.bases[bond]

    def _gains(self) -> list[Array]:
        """Return each layer's spectrum. One that cannot shrink has a single channel."""
        limits, goal = self.limits, self.goal
        gains = [np.zeros(size) for size in limits]
        free = {*self.bonds.layer.tolist()}
        if goal.features is not None or self._why_features_stay():
            free.remove(len(limits) - 1)
        for bond in self.readers:
            if (layer := self.bonds.layer[bond]) in free:
                own = self._basis(bond).gains[: limits[layer]]
                gains[layer][: len(own)] += own
        return [own if layer in free else own[:1] for layer, own in enumerate(gains)]

    def _prices(self) -> Array:
        """Return the weights that one channel of each layer costs in the whole network."""
        touching = np.zeros(len(self.sizes) + 1)
        touching[-2] = weight_count(self.model.representation)
        for stack, *ends in zip(self.stacks, self.bonds.rows, self.bonds.columns, strict=True):
            np.add.at(touching, self.bonds.layer[np.column_stack(ends)], stack[0].numel())
        return np.asarray(touching[:-1].clip(min=1) / self.sizes)

    def _architecture(self, sizes: Indices) -> Architecture:
        return self.architecture.replace(widths=sizes[:-1].tolist(), features=int(sizes[-1]))

    def _count(self, sizes: Indices) -> int:
        features = self.model.representation
        if sizes[-1] < self.sizes[-1]:
            features = self._blank(self._architecture(sizes)).representation
        return self._architecture(sizes).plan.weight_count + weight_count(features)

    def _network(self, sizes: Indices) -> tuple[ConvAC, Indices | None]:
        """Return a network and the (N, M') features that it keeps; or a plain copy, and None.

        A copy is for sizes that save nothing, as when they leave room for all skipped channels.
        """
        old = self.original.architecture
        is_allowed = ([*old.widths, old.features] <= self.limits).all()
        if is_allowed and self._count(sizes) >= weight_count(self.original):
            return copy.deepcopy(self.original), None
        architecture = self._architecture(sizes)
        by_bond = np.append(sizes, old.outputs)[self.bonds.layer]
        stacks = [self._narrowed(block, by_bond) for block in range(len(self.stacks))]
        if not architecture.plan.leaf_links:
            identities = {link.first_weights.block.number for link in self.plan.leaf_links}
            stacks = [each for number, each in enumerate(stacks) if number not in identities]
        weights = np.concatenate([each.ravel() for each in stacks])
        small = rebuilt(self.model, architecture, weights, self.kind)
        kept = np.tile(np.arange(sizes[-1]), (self.plan.leaves, 1))
        if sizes[-1] < self.sizes[-1]:
            narrowing = (self._basis(bond).narrowing(sizes[-1]) for bond in self.bonds.leaves)
            kept = np.stack([each.argmax(1) for each in narrowing])
            small.representation = self._features(architecture, kept)
        return small, kept

    def _narrowed(self, block: int, sizes: Indices) -> Array:
        """Return a block's matrices, given the most channels of each bond."""
        matrices, ends = [], (self.bonds.rows[block], self.bonds.columns[block])
        for at, (matrix, made, read) in enumerate(
            zip(self.stacks[block].numpy(), *ends, strict=True)
        ):
            if sizes[made] < len(matrix):
                matrix = self._basis(made).narrowing(sizes[made]) @ matrix
            for child, bond in enumerate(read):  # each child's axis moves to the end in turn
                inside = self.grams[block, child].inside[at]
                tensor = matrix.reshape(len(matrix), len(inside), -1).swapaxes(1, 2)
                if sizes[bond] < len(inside):
                    tensor = tensor @ self._basis(bond).widening(sizes[bond], inside)
                matrix = tensor.reshape(len(matrix), -1)
            matrices.append(matrix)
        return np.stack(matrices)

    def _blank(self, architecture: Architecture) -> ConvAC:
        model, layout = self.model, self.model.representation.layout
        return ConvAC(
            architecture.replace(widths=1),
            model.representation_name,
            patch=model.patches.patch,
            channels=model.patches.channels,
            levels=layout.levels,
            share_representation=layout.shared,
            generator=torch.Generator(),
        )

    @torch.no_grad()
    def _features(self, architecture: Architecture, kept: Indices) -> Representation:
        """Return the (N, M') features that are `kept`. They are the last axis of a parameter."""
        old, new = self.model.representation, self._blank(architecture).representation
        for source, target in zip(old.parameters(), new.parameters(), strict=True):
            index = torch.from_numpy(kept[: len(source)]).to(source.device)
            index = index.view(len(source), *[1] * (source.ndim - 2), -1)
            is_common = source.shape == target.shape
            target.data = source.clone() if is_common else source.take_along_dim(index, -1)
        return new.to(self.model.weight.device).train(old.training)


def _stacks_of(model: ConvAC, common: Plan) -> list[Tensor]:
    """Return the weights in the blocks of `common`. A leaf without a matrix gets the identity."""
    weights, plan = model.weights().detach().cpu(), model.plan
    require_finite(weights.numpy())
    own = (block.of(weights) for block in plan.blocks)
    lacking = {link.first_weights.block for link in common.leaf_links if not plan.leaf_links}
    identity = torch.eye(plan.features if lacking else 0, dtype=torch.float64)
    return [
        identity.expand(block.matrices, -1, -1) if block in lacking else next(own)
        for block in common.blocks
    ]


@torch.no_grad()
def _outputs_of(model: ConvAC, x: Tensor) -> Scaled:
    sign, logs = model.slog(x)
    return Scaled(sign.double(), logs.where(sign != 0, 0))
