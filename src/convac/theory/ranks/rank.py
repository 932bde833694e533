"""Bounds on a rank, and the cut behind the upper one."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, final

from convac.theory.ranks.rectifiers.witness import Witness
from convac.theory.text import json_number, readable


@final
@dataclass(frozen=True, repr=False)
class Cut:
    """The regions whose channels carry all that passes between I and J: widen these to gain."""

    regions: tuple[int, ...] = ()
    """Their numbers in the geometry; `geometry.regions.patches(region)` says what one covers."""
    levels: tuple[int, ...] = ()
    """The level of each, from 0 for a patch. `width_numbers` says which width limits it."""
    channels: tuple[int, ...] = ()
    """How many channels each has."""
    widths: tuple[int, ...] | None = None
    """With full cores, the l of the r_l that is each one's bond, or -1 for a patch's features."""

    @property
    def width_numbers(self) -> tuple[int, ...]:
        """For each region, the l of the `widths[l]` that limits it, or -1 for the features."""
        return self.widths or tuple(level - 1 for level in self.levels)

    def __str__(self) -> str:
        """Say how many regions there are of each width, the features' M among them."""
        counts = Counter(self.width_numbers)
        names = [
            f"{count:,} of M" if width < 0 else f"{count:,} of r_{width}"
            for width, count in counts.most_common(3)
        ]
        rest = len(self.levels) - sum(count for _, count in counts.most_common(3))
        return ", ".join(names + [f"{rest:,} more"] * bool(rest)) or "nothing"

    def __repr__(self) -> str:
        return f"Cut({self})"


@final
@dataclass(frozen=True, repr=False)
class Rank:
    """Certified bounds on the rank that almost all weights give.

    A rectifier network has no such rank. Its bounds are on the largest that any weights reach, on
    M templates per patch, and come with a `witness`.

    >>> Rank(7, 8, "grid", "min-cut", error_chance=1e-7)
    Rank(7 almost surely (error chance 1e-07), at most 8)
    """

    lower: int
    upper: int
    lower_method: str
    upper_method: str
    error_chance: float | None = None
    """If a random test found `lower` to be the rank, at most this chance that it is too low."""
    cut: Cut = field(default_factory=Cut)
    """The min-cut, which is behind `upper` unless a cover is lower."""
    own: int | None = None
    """For a model, a lower bound from its own weights; 0 if none was found. `lower` is not one."""
    witness: Witness | None = field(default=None, compare=False)
    """For a rectifier network, float32 weights that reach `lower`."""
    unrounded: int | None = None
    """For a rectifier network, a lower bound if numbers had no limit on their digits."""
    templates: int | None = None
    """If the rank is that of values on templates, the most of any patch. `cut` is then empty."""

    @property
    def is_largest(self) -> bool:
        """Whether it is the largest rank of any weights, rather than that of almost all."""
        return self.witness is not None

    @property
    def holds_for(self) -> str:
        """The weights whose rank this is."""
        return "the best weights" if self.is_largest else "almost all weights"

    @property
    def exact(self) -> bool:
        """Whether the bounds meet."""
        return self.lower == self.upper

    @property
    def probable(self) -> bool:
        """Whether `lower` is the rank, surely or almost surely."""
        return self.exact or self.error_chance is not None

    @property
    def probability(self) -> float | None:
        """At least this chance that `lower` is the rank; None if there is only an interval."""
        return 1.0 if self.exact else None if self.error_chance is None else 1 - self.error_chance

    def to_dict(self) -> dict[str, Any]:
        """Describe the rank in JSON's types. Bounds from 2^53 up are strings of digits."""
        largest = self.witness and {
            "witness": self.witness.reason,
            "unrounded": json_number(self.unrounded or self.lower),
        }
        return (largest or {}) | {
            "holds_for": self.holds_for,
            "templates": self.templates,
            "lower": json_number(self.lower),
            "upper": json_number(self.upper),
            "log10_lower": math.log10(self.lower),
            "log10_upper": math.log10(self.upper),
            "exact": self.exact,
            "probable": self.probable,
            "probability": self.probability,
            "lower_method": self.lower_method,
            "upper_method": self.upper_method,
            "own": self.own,
            "cut": {name: list(each) for name, each in vars(self.cut).items() if each is not None},
        }

    @property
    def bounds(self) -> str:
        """The bounds alone, as text."""
        lower, upper = readable(self.lower), readable(self.upper)
        if self.exact:
            return lower
        if self.error_chance is not None:
            return f"{lower} almost surely (error chance {self.error_chance:.1g}), at most {upper}"
        return f"{lower} to {upper}"

    def __str__(self) -> str:
        return self.bounds + self._meaning()

    def __repr__(self) -> str:
        return f"Rank({self.bounds}{', exact' * self.exact}{self._meaning()})"

    def _meaning(self) -> str:
        meaning = f" for {self.holds_for}"
        if self.templates:
            meaning += f", on {self.templates:,} templates per patch"
        if self.own is None:
            return meaning * bool(self.templates)
        own = f"give at least {readable(self.own)}" if self.own else "may give less"
        return f"{meaning}; the model's own {own}"
