"""What the theory needs to know of an architecture or a model."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from convac.structure.architecture import Architecture
from convac.structure.checks import integer
from convac.structure.plan import Addition, Level, Link, Plan, Weights
from convac.theory.snapshot import HasSnapshot, Snapshot

Model: TypeAlias = Snapshot | HasSnapshot

MAX_COPIED_WEIGHTS = 2**26
"""An analysis of a model's own weights copies them: this many take half a gigabyte in float64."""
SIDES = (0, 1)
"""I and J."""
MIXED = 2
"""The side of a region that has patches on both."""


class Network(NamedTuple):
    """An architecture, with what a model's representation adds to it."""

    architecture: Architecture
    plan: Plan
    is_model: bool = False
    shared_features: bool = False
    repeats_features: bool = False
    knows_features: bool = True
    """Whether enough is known of the features' linear relations for lower bounds."""
    has_indicators: bool = False

    @property
    def reads_templates(self) -> bool:
        """Whether some first convolution turns each patch's features into indicators of templates.

        One matrix can do that for several patches only if their features are alike.
        """
        if not self.is_model or self.architecture.sharing == "none":
            return True
        dimensions = self.plan.leaf_dimensions
        if self.has_indicators:  # but the features of a constant patch are all 1
            return bool(dimensions.min() > 1)
        return self.shared_features and bool(dimensions.min() == dimensions.max())


def snapshot_of(model: Model) -> Snapshot:
    """Return the snapshot of a `ConvAC` or a fitted estimator."""
    if isinstance(model, Snapshot):
        return model
    if not isinstance(model, HasSnapshot):
        hint = ": it has no weights, so pass ConvAC(it)" * isinstance(model, Architecture)
        raise TypeError(f"expected a ConvAC or a fitted estimator, not {model!r:.60}{hint}")
    return model.snapshot()


def outline_of(model: Model) -> tuple[Architecture, Plan]:
    """Return the architecture and plan of a model's snapshot, without copying any weights.

    An analysis checks its limits on these, so that it refuses before it allocates.
    """
    module: Any = getattr(model, "model_", model)
    if hasattr(module, "snapshot") and hasattr(module, "representation"):  # a ConvAC
        dimensions = module.representation.dimensions()
        return module.architecture, dataclasses.replace(module.plan, leaf_dimensions=dimensions)
    snapshot = snapshot_of(model)
    return snapshot.architecture, snapshot.plan


def bounded_snapshot(model: Model) -> Snapshot:
    """Return `snapshot_of(model)`, or refuse if that would copy too many weights."""
    if not isinstance(model, Snapshot):
        count = outline_of(model)[1].weight_count
        integer("the number of weights that this analysis copies", count, most=MAX_COPIED_WEIGHTS)
    return snapshot_of(model)


def network_of(subject: Architecture | Model) -> Network:
    """Describe an architecture, whose features are independent and generic, or a model."""
    if isinstance(subject, Architecture):
        return Network(subject, subject.plan)
    if not isinstance(subject, Snapshot | HasSnapshot):
        raise TypeError(f"expected an Architecture or a model, not {subject!r:.60}")
    snapshot = snapshot_of(subject)
    architecture, plan = snapshot.architecture, snapshot.plan
    # A convolution hides how the features depend on each other, unless they skip it, or it is
    # shared by leaves where they may do so differently.
    is_hidden = all(source >= 0 for source, _ in architecture.connections) and (
        architecture.sharing == "none" or snapshot.shared_features
    )
    knows = snapshot.knows_dimensions and (snapshot.knows_relations or is_hidden)
    if not knows and plan.leaf_dimensions.max() > 1:
        warnings.warn(
            f"there are no lower bounds unless the representation's {plan.features} features are "
            "linearly independent, and it has no gram() of full rank to show that. If they are, "
            "pass model.architecture",
            stacklevel=1,  # one place, so that a search over many partitions says it once
        )
    features = snapshot.shared_features, snapshot.repeats_features
    return Network(architecture, plan, True, *features, knows, snapshot.has_indicators)


def require_products(architecture: Architecture, what: str, average_skips: bool = False) -> None:
    """Refuse a network that is outside the theory."""
    require_decomposable(architecture, what)
    require_polynomial(architecture, what, average_skips)


def require_polynomial(architecture: Architecture, what: str, average_skips: bool = True) -> None:
    """Refuse a network whose output is no polynomial in its features. Windows may overlap."""
    usual = {"activation": ["linear"], "pool": ["product"]}
    if architecture.connections:
        usual["skip_pool"] = ["product", "average"] if average_skips else ["product"]
    for name, allowed in usual.items():
        if getattr(architecture, name) not in allowed:
            raise ValueError(
                f"{what} needs linear activation and product pooling, and this network has "
                f"{name}={getattr(architecture, name)!r}: use {name}={allowed[0]!r}"
            )


def require_decomposable(architecture: Architecture, what: str) -> None:
    """Refuse overlapping windows."""
    if architecture.kernel > 1 and not architecture.plan.is_decomposable:
        raise ValueError(
            f"{what} needs a decomposable network, and with kernel={architecture.kernel} the "
            "windows overlap, so that a patch enters a product more than once: use kernel=1"
        )


def require_diagonal(architecture: Architecture, what: str) -> None:
    """Refuse full cores, for what concerns skips: they have none."""
    if architecture.cores == "full":
        raise ValueError(
            f"{what} concerns skips between diagonal cores, and this network has cores='full', "
            "which take no skips"
        )


def sizes_after(link: Link, sizes: Sequence[int]) -> Sequence[int]:
    """Return the sizes of the groups that leave a link, from those that enter it."""
    for step in link.steps:
        sizes = [step.weights.block.rows, *(sizes[group] for group in step.keeps)]
        if step.addition:
            sizes = [sizes[group] for group in (0, *step.addition.keeps)]
    return sizes


def layer_channels(architecture: Architecture) -> list[tuple[int, int]]:
    """Return the channels that each layer makes, and those that skip it, features to output."""
    plan = architecture.plan
    if plan.has_full_cores or architecture.is_recurrent:
        made = architecture.bonds if plan.has_full_cores else architecture.widths
        return [(size, 0) for size in (plan.features, *made, architecture.outputs)]
    sizes = [(plan.features,), *(level.channels for level in plan.levels)]
    layers = [(plan.features, 0)]
    for link in (level.first_link for level in plan.levels):
        entering: Sequence[int] = sizes[link.source]
        for step in link.steps:
            layers.append((step.weights.block.rows, sum(entering[group] for group in step.keeps)))
            entering = sizes_after(link._replace(steps=(step,)), entering)
    return [*layers, (plan.output.block.rows, 0)]


def pooled_widths(plan: Plan) -> list[int]:
    """Return for each level, from the leaves up, the channels that leave one of its windows."""
    sizes = [(plan.features,), *(level.channels for level in plan.levels)]
    links = (level.first_link for level in plan.levels)
    return [plan.features, *(sum(sizes_after(link, sizes[link.source])) for link in links)]


def windows_by_region(level: Level) -> list[list[list[int]]]:
    """Return for each region of a level its windows, as rows of the links' joined outputs."""
    windows = [window for windows in level.windows for window in windows.tolist()]
    if not level.blends:
        return [[window] for window in windows]
    return [[windows[w] for w in splits] for b in level.blends for splits in b.splits.tolist()]


def link_at(link: Link, row: int) -> Link:
    """Return a link's convolutions for one of its edges."""
    steps = (
        step._replace(weights=_at(step.weights, row), addition=addition_at(step.addition, row))
        for step in link.steps
    )
    return link._replace(steps=tuple(steps))


def addition_at(addition: Addition | None, row: int) -> Addition | None:
    """Return an addition for one of its rows."""
    return addition and addition._replace(weights=_at(addition.weights, row))


def _at(weights: Weights, row: int) -> Weights:
    return Weights(weights.block, weights.index[row : row + 1])
