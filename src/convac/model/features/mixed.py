"""Several families of densities in one model, over patches of any sizes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, final

import numpy as np
import torch
from torch import Tensor, nn

from convac.engine.counts import Counts
from convac.engine.leaves import Leaves, LogFeatures, check_values
from convac.engine.scaled import Scaled
from convac.model.features.family import Density, FeatureLayout
from convac.model.patches import Patches
from convac.structure.regions import Indices


class FamilyPart(NamedTuple):
    """The leaves that have one family and patches of one size."""

    name: str
    layout: FeatureLayout
    leaves: list[int]


def parts_of(names: Any, patches: Patches, layout: FeatureLayout) -> list[FamilyPart]:
    """Sort the leaves by family and size, given one name for all of them or a name for each."""
    names = names if isinstance(names, list) else [names] * layout.leaves
    if len(names) != layout.leaves:
        raise ValueError(f"representation needs one name, or {layout.leaves}, not {len(names)}")
    sizes = map(len, patches.groups) if patches.groups else [layout.size] * layout.leaves
    alike: dict[tuple[str, int], list[int]] = {}
    for leaf, kind in enumerate(zip(names, sizes, strict=True)):
        alike.setdefault(kind, []).append(leaf)
    parts, levels = [], layout.levels_by_leaf()
    for (name, size), leaves in alike.items():
        own = [int(n) or None for n in levels[leaves]] if levels[leaves].any() else None
        parts.append(
            FamilyPart(name, layout._replace(leaves=len(leaves), size=size, levels=own), leaves)
        )
    return parts


@final
class Mixed(Density):
    """Hands each part's values to its family, and joins the answers.

    Where `patch` lists groups, `patches` is the flat input as (batch, values, 1). A part of n
    leaves has (n,) `leaves`, and (n, d) `positions` in `patches.flatten(1)`.
    """

    levels: Tensor

    def __init__(
        self, layout: FeatureLayout, patches: Patches, parts: list[FamilyPart], families: list[Any]
    ) -> None:
        super().__init__(layout._replace(levels=None))
        if others := [type(each).__name__ for each in families if not isinstance(each, Density)]:
            raise ValueError(f"only densities can be mixed or grouped, not {others[0]} features")
        groups = patches.groups or np.arange(layout.leaves * layout.size).reshape(-1, layout.size)
        self.families: Any = nn.ModuleList(families)
        self.place = "position" if patches.groups else "patch"
        self.leaves = [torch.tensor(part.leaves) for part in parts]
        self.positions = [torch.tensor(np.array([groups[n] for n in p.leaves])) for p in parts]
        self.leaf_order = torch.cat(self.leaves).argsort()
        self.value_order = torch.cat([each.flatten() for each in self.positions]).argsort()
        owners = np.concatenate([np.repeat(part.leaves, part.layout.size) for part in parts])
        self.owners = torch.from_numpy(owners)[self.value_order][:: patches.size]
        levels = np.concatenate([f.levels_by_patch for f in families])[self.leaf_order.numpy()]
        self.levels_by_patch = levels[self.owners.numpy()]
        self.register_buffer("levels", torch.from_numpy(self.levels_by_patch), persistent=False)
        size = max(part.layout.size for part in parts)
        self.layout = layout._replace(size=size, levels=[int(n) or None for n in levels])
        self.is_discrete = bool(levels.all())
        self.is_shared = len(families) == 1 and families[0].is_shared
        self.is_smooth = all(each.is_smooth for each in families)
        self.takes_blur = any(each.takes_blur for each in families)
        short = (each for each in families if each.dimensions().min() < layout.features)
        self.repeats_features = all(each.repeats_features for each in short)

    def forward(self, patches: Tensor) -> Leaves:
        check_values(patches, self.levels, self.place)
        return self._leaves(family(values) for family, values in self._cut(patches))

    def gram(self) -> Scaled:
        grams = [
            torch.stack(each.gram()).expand(2, each.layout.leaves, -1, -1) for each in self.families
        ]
        return Scaled(*torch.cat(grams, 1)[:, self.leaf_order])

    def dimensions(self) -> Indices:
        return np.concatenate([f.dimensions() for f in self.families]).take(self.leaf_order)

    def draw(self, patches: Tensor, features: Tensor, generator: torch.Generator | None) -> Tensor:
        return self._joined(
            family.draw(values, features[:, leaves], generator)
            for (family, values), leaves in zip(self._cut(patches), self.leaves, strict=True)
        )

    def moments(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        means, variances = zip(*(f.moments(x) for f, x in self._cut(patches)), strict=True)
        return self._joined(means), self._joined(variances)

    def density(self, points: Tensor) -> Tensor:
        return self._joined(family.density(values) for family, values in self._cut(points))

    def start_counts(self) -> list[Tensor]:
        return [counts for family in self.families for counts in family.start_counts()]

    def watch(self, patches: Tensor) -> tuple[Leaves, list[Tensor]]:
        check_values(patches, self.levels, self.place)
        leaves, watched = zip(*(f.watch(x) for f, x in self._cut(patches)), strict=True)
        return self._leaves(leaves), [tensor for own in watched for tensor in own]

    def counts(self, patches: Tensor, gradients: Iterator[Tensor]) -> list[Tensor]:
        return [each for f, x in self._cut(patches) for each in f.counts(x, gradients)]

    def maximise(self, counts: Iterator[Counts], smoothing: float, blur: Tensor | None) -> None:
        for family, leaves in zip(self.families, self.leaves, strict=True):
            most = family.levels_by_patch.max()
            own = None if blur is None else blur[leaves if len(blur) > 1 else ..., :most, :most]
            family.maximise(counts, smoothing, own)

    def _cut(self, patches: Tensor) -> list[tuple[Density, Tensor]]:
        """Pair each family with its (batch, n, d) values, in float64."""
        flat = patches.flatten(1).double()
        return [(f, flat[:, at]) for f, at in zip(self.families, self.positions, strict=True)]

    def _joined(self, answers: Iterable[Tensor]) -> Tensor:
        """Lay the parts' (batch or 1, n, d, ...) answers out as the patches are."""
        flat = concatenated([each.flatten(1, 2) for each in answers], 1)[:, self.value_order]
        return torch.unflatten(flat, 1, (len(self.levels), -1))

    def _leaves(self, leaves: Iterable[Any]) -> LogFeatures:
        logs = torch.cat([each.logs().double() for each in leaves], 1)
        return LogFeatures(logs[:, self.leaf_order])


def concatenated(tensors: Sequence[Tensor], axis: int) -> Tensor:
    """Join tensors along an axis, repeating any whose batch is 1 for the batch of the others."""
    (batch,) = torch.broadcast_shapes(*(each.shape[:1] for each in tensors))
    return torch.cat([each.expand(batch, *each.shape[1:]) for each in tensors], axis)
