"""What the theory needs to know of an architecture or a model."""

import warnings
from typing import Any, NamedTuple, TypeAlias

from convac.structure.architecture import Architecture
from convac.structure.checks import integer
from convac.structure.plan import Plan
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

    def with_architecture(self, architecture: Architecture) -> "Network":
        """Return another architecture over the same features."""
        plan = architecture.plan.with_dimensions(self.plan.leaf_dimensions)
        return self._replace(architecture=architecture, plan=plan)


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
        return module.architecture, module.plan.with_dimensions(dimensions)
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
