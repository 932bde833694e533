"""All that `convac analyze` reports, in one call."""

from dataclasses import dataclass
from typing import Any, final

import numpy as np

from convac.aliases import Mask
from convac.progress import progress
from convac.structure.architecture import Architecture
from convac.structure.drawn import Drawn
from convac.structure.partition import NAMES, Parts, labelled_partitions
from convac.theory.network import Model, network_of, snapshot_of
from convac.theory.ranks.rank import Rank
from convac.theory.ranks.rectifiers.largest import require_ranks
from convac.theory.ranks.rectifiers.states import least_shallow_width
from convac.theory.ranks.separation import separation_rank
from convac.theory.symmetry import invariances
from convac.theory.text import aligned, json_number, readable


@final
@dataclass(frozen=True, eq=False, repr=False)
class Analysis(Drawn):
    """What an architecture costs and what it can model. Printing it gives a table."""

    architecture: Architecture
    masks: dict[str, Mask]
    ranks: dict[str, Rank]
    """By the partitions' names; empty if there is a `refusal`."""
    invariances: list[str]
    """What weight sharing makes the network blind to, in sentences."""
    refusal: str | None = None
    """Why the theory gives no ranks for this network."""

    @property
    def parameters(self) -> int:
        """The number of convolution and output weights."""
        return self.architecture.parameter_count

    @property
    def multiply_adds(self) -> int:
        """The multiply-adds of the convolutions and the output layer, for one input."""
        return self.architecture.plan.multiply_adds

    @property
    def is_model(self) -> bool:
        """Whether these are the ranks of a model, which have a bound from its own weights too."""
        return any(rank.own is not None for rank in self.ranks.values())

    @property
    def is_largest(self) -> bool:
        """Whether the ranks are the largest that any weights reach: a rectifier network's."""
        return any(rank.is_largest for rank in self.ranks.values())

    @property
    def largest_notes(self) -> list[str]:
        """For a rectifier network, what its ranks mean and what depth buys, in sentences."""
        witness = next((rank.witness for rank in self.ranks.values()), None)
        if witness is None:
            return []
        notes = [
            f"Each rank is the largest that any weights reach, on {len(witness.templates):,} "
            "templates per patch; on more kinds of input it may be higher. Explicit float32 "
            "weights reach the lower bound. "
            + ("The model's own weights" if self.is_model else "Other weights")
            + " may give far less."
        ]
        shallow = self.shallow_network
        if (width := self.shallow_width) is None:
            notes.append(f"No {shallow} that averages can match it: theirs are at most 2.")
        elif width > max(self.architecture.virtual_widths):
            notes.append(
                f"A {shallow} that pools by max needs at least {readable(width)} channels to "
                "match the best weights."
            )
        return notes

    @property
    def overlap_notes(self) -> list[str]:
        """For a product network with a kernel wider than 1, what its ranks mean."""
        templates = max((rank.templates or 0 for rank in self.ranks.values()), default=0)
        note = (
            f"The kernels overlap, so each rank is that of the values on {templates:,} templates "
            "per patch. On more kinds of input it may be higher."
        )
        return [note] if templates and not self.is_largest else []

    @property
    def shallow_network(self) -> str:
        """What `shallow_width` is the width of."""
        return "shallow network" + " with kernel=1" * (self.architecture.kernel > 1)

    @property
    def shallow_width(self) -> int | None:
        """A shallow network that pools in the same way needs at least this width to match.

        With products and kernel=1, its ranks never pass its width. None if there are no ranks, or
        no width does.
        """
        if self.is_largest:
            ranks = [(rank.lower, self.masks[name]) for name, rank in self.ranks.items()]
            return least_shallow_width(self.architecture, ranks)
        return max((rank.lower for rank in self.ranks.values()), default=None)

    def to_dict(self) -> dict[str, Any]:
        """Describe the analysis in JSON's types."""
        return {
            "architecture": self.architecture.to_dict(),
            "patches": self.architecture.geometry.patch_count,
            "parameters": self.parameters,
            "multiply_adds": self.multiply_adds,
            "ranks": {name: rank.to_dict() for name, rank in self.ranks.items()},
            "shallow_width": self.shallow_width and json_number(self.shallow_width),
            "invariances": self.invariances,
            "refusal": self.refusal,
        }

    def __str__(self) -> str:
        costs = f"{self.parameters:,} parameters, {self.multiply_adds:,} multiply-adds per input"
        notes = [*self.overlap_notes, *self.invariances]
        if self.refusal:
            notes.insert(0, f"No ranks: {self.refusal}.")
        if self.is_largest:
            notes[:0] = self.largest_notes
        elif (self.shallow_width or 0) > max(self.architecture.virtual_widths):
            width = readable(self.shallow_width or 0)
            what = "what almost all weights give" if self.is_model else "this one"
            shallow = self.shallow_network
            notes.insert(0, f"A {shallow} needs at least {width} channels to match {what}.")
        if self.is_model and not self.is_largest:
            notes.insert(
                0,
                "The separation rank is what almost all weights give this architecture. The "
                "model's own weights may give less.",
            )
        parts = [f"{self.architecture!r}\n{costs}", self._table(), "\n".join(notes)]
        return "\n\n".join(part for part in parts if part)

    def _table(self) -> str:
        own = ["own weights"] * self.is_model
        what, last = "separation rank", "limiting cut (regions)"
        if self.is_largest:
            what, last = "largest rank", "without float32's limit"
        rows: list[tuple[str, ...]] = [("partition", what, "known", *own, "by", last)]
        for name, rank in self.ranks.items():
            known = "exactly" if rank.exact else "probably" if rank.probable else "in bounds"
            methods = ", ".join(dict.fromkeys([rank.lower_method, rank.upper_method]))
            shown = name if name.isprintable() else ascii(name)
            shown = shown[:37] + "..." * (len(shown) > 37)
            own = [f"at least {rank.own}" if rank.own else "unknown"] * self.is_model
            last = "" if rank.templates else str(rank.cut)
            if rank.unrounded:
                last = f"at least {readable(rank.unrounded)}" if rank.unrounded > rank.lower else ""
            rows.append((shown, rank.bounds, known, *own, methods, last))
        if not any(row[-1] for row in rows[1:]):
            rows = [row[:-1] for row in rows]
        return aligned(rows) if self.ranks else ""

    __repr__ = __str__


def analyze(
    subject: Architecture | Model,
    partitions: Parts | None = None,
    *,
    effort: float = 1.0,
    seed: int = 0,
) -> Analysis:
    """Summarise an architecture: its size, its separation ranks, and what it cannot see.

    Print the result for a table. It has `.ranks` by partition, `.parameters`, `.multiply_adds`, and
    `.invariances`: the flips and reorderings of an input that cannot change the scores.

    Args:
        subject: An architecture, a `ConvAC` or a fitted estimator.
        partitions: One, a list, or a dict by name. By default the named partitions, such as
            "left-right", leaving out any that repeat another on this grid.
        effort: As for `separation_rank`, for each partition.
        seed: Likewise.
    """
    subject = subject if isinstance(subject, Architecture) else snapshot_of(subject)
    network = network_of(subject)
    architecture = network.architecture
    if partitions is None:
        masks = _distinct(labelled_partitions(architecture, NAMES, seed))
    else:
        masks = labelled_partitions(architecture, partitions, seed)
    try:
        require_ranks(architecture)
    except ValueError as refusal:
        return Analysis(architecture, masks, {}, invariances(network), str(refusal))
    ranks = {}
    with progress("Bounding ranks", len(masks)) as show:
        for name, mask in masks.items():
            ranks[name] = separation_rank(subject, mask, effort=effort, seed=seed)
            show(len(ranks))
    return Analysis(architecture, masks, ranks, invariances(network))


def _distinct(masks: dict[str, Mask]) -> dict[str, Mask]:
    """Drop the partitions that repeat an earlier one, or that have an empty side."""
    first_names: dict[bytes, str] = {}
    for name, mask in masks.items():
        if np.ptp(mask.astype(int)):
            first_names.setdefault((mask == mask.flat[0]).tobytes(), name)
    return {name: masks[name] for name in first_names.values()}
