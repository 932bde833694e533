"""What the theory needs to know of an architecture or a model."""

from typing import NamedTuple, TypeAlias

from convac.structure.architecture import Architecture
from convac.structure.plan import Plan
from convac.theory.snapshot import HasSnapshot, Snapshot

Model: TypeAlias = Snapshot | HasSnapshot


class Network(NamedTuple):
    """An architecture, with what a model's representation adds to it."""

    architecture: Architecture
    plan: Plan
    shared_features: bool
    is_model: bool


def snapshot_of(model: Model) -> Snapshot:
    """Return the snapshot of a `ConvAC` or a fitted estimator."""
    if isinstance(model, Snapshot):
        return model
    if not isinstance(model, HasSnapshot):
        hint = ": it has no weights, so pass ConvAC(it)" * isinstance(model, Architecture)
        raise TypeError(f"expected a ConvAC or a fitted estimator, not {model!r:.60}{hint}")
    return model.snapshot()


def network_of(subject: Architecture | Model) -> Network:
    """Describe an architecture, whose features are independent and generic, or a model."""
    if isinstance(subject, Architecture):
        return Network(subject, subject.plan, shared_features=False, is_model=False)
    if not isinstance(subject, Snapshot | HasSnapshot):
        raise TypeError(f"expected an Architecture or a model, not {subject!r:.60}")
    snapshot = snapshot_of(subject)
    return Network(snapshot.architecture, snapshot.plan, snapshot.shared_features, is_model=True)


def require_products(architecture: Architecture, what: str, average_skips: bool = False) -> None:
    """Refuse a network that is outside the theory."""
    usual = {"activation": ["linear"], "pool": ["product"]}
    if architecture.connections:
        usual["skip_pool"] = ["product", "average"] if average_skips else ["product"]
    for name, allowed in usual.items():
        if getattr(architecture, name) not in allowed:
            raise ValueError(
                f"{what} needs linear activation and product pooling, and this network has "
                f"{name}={getattr(architecture, name)!r}: use {name}={allowed[0]!r}"
            )
