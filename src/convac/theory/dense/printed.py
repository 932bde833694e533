"""The values that the dense-connectivity paper prints, to be shown beside the certified ones.

Several of these formulas are false (docs/dense.md), so nothing here is a bound.
"""

import itertools
import math
from dataclasses import dataclass
from fractions import Fraction
from typing import final

from convac.structure.architecture import Architecture
from convac.structure.geometry import Geometry
from convac.theory.scope import require_diagonal, require_products
from convac.theory.text import readable_ratio

_MOST_GROWTH = 1024
"""Proposition 3 sums an exact fraction for each step of growth."""


@final
@dataclass(frozen=True, repr=False)
class Printed:
    """What one statement of the paper says of a network."""

    claim: str
    """What the value is said to be, such as "weak gain at most"."""
    value: Fraction | None
    """None if the network has no such formula."""
    unmet: tuple[str, ...]
    """The statement's conditions that the network does not meet."""

    @property
    def conditions_met(self) -> bool:
        return not self.unmet

    def __str__(self) -> str:
        said = "no value" if self.value is None else f"{self.claim} {readable_ratio(self.value)}"
        return said + (f" (needs {', '.join(self.unmet)})" if self.unmet else " (conditions met)")

    def __repr__(self) -> str:
        return f"Printed({self})"


def printed_values(architecture: Architecture, gain: Fraction) -> dict[str, Printed]:
    """Evaluate the paper's formulas. Proposition 3 takes the gain G as given.

    >>> printed_values(Architecture.from_decay(2, 1, growth=1), Fraction(2))["Proposition 3"]
    Printed(ratio of added parameters at least 17/3 (conditions met))
    """
    require_products(architecture, "each of the paper's formulas", average_skips=True)
    require_diagonal(architecture, "each of the paper's formulas")
    features, widths, growth = architecture.features, architecture.widths, architecture.growth
    levels, width = len(widths), widths[0]
    decay = Fraction(widths[min(1, levels - 1)], width)
    patches = architecture.geometry.patch_count
    pairs = patches == 2**levels and architecture.geometry == Geometry.sequence(patches)
    decays = all(this * decay == that for this, that in itertools.pairwise(widths))
    plain = architecture.skip_merge == "concat" and architecture.block_size == 1
    family = {
        "windows of 2": pairs,
        "unshared weights": architecture.sharing == "none",
        "only concatenated growth": plain and not architecture.skips,
        "product skips": architecture.is_multilinear,
    }
    geometric = family | {"widths r lambda^l": decays}
    theorem = geometric | {"L > 1": levels > 1, "r <= M": width <= features}
    theorem |= {"lambda <= 1": decay <= 1}
    one_skip = {"k = 1": growth == 1}
    narrow = {"r <= sqrt(M) / (1 + lambda)": (width * (1 + decay)) ** 2 <= features}

    standard = dense = closed = parameters = None
    if pairs:
        virtual = [features, *(a + b for a, b in itertools.pairwise(widths))]
        standard, dense = _width_product(list(widths)), _width_product(virtual)
    if pairs and decays:
        closed = (1 + decay) ** (patches - 1 - levels) * width ** (patches - 1)
        parameters = _parameters(architecture, decay)
    general = features / (decay * width) if decays else None
    strong = 1 + 1 / decay if decays else None
    weak = min(general, strong) if general and strong else None
    ratio = _ratio(architecture, decay, gain) if decays and 0 < growth <= _MOST_GROWTH else None
    table = {
        "Equation 13": ("CP rank without skips at most", standard, family),
        "Equation 14": (
            "CP rank at most",
            dense,
            family | one_skip | {"r <= M": width <= features},
        ),
        "Equation 15": (
            "CP rank at most",
            closed,
            geometric | one_skip | {"r <= M": width <= features},
        ),
        "Theorem 5.1": ("weak gain at most", general, theorem | {"k > 0": growth > 0}),
        "Theorem 5.2": ("weak gain at most", weak, theorem | one_skip),
        "Theorem 5.3": ("strong gain", strong, theorem | one_skip | narrow),
        "P(L, r, lambda, k)": ("parameters", parameters, geometric),
        "Proposition 3": (
            "ratio of added parameters at least",
            ratio,
            geometric | {"k > 0": growth > 0},
        ),
    }
    return {
        statement: Printed(claim, value, tuple(name for name, met in needs.items() if not met))
        for statement, (claim, value, needs) in table.items()
    }


def _width_product(widths: list[int]) -> Fraction:
    return Fraction(math.prod(width**2**above for above, width in enumerate(reversed(widths))))


def _parameters(architecture: Architecture, decay: Fraction) -> Fraction:
    """P(L, r, lambda, k) of appendix B.4, with r_{-1} = M and no widths before that."""
    levels, patches = architecture.geometry.depth, architecture.geometry.patch_count
    widths = [Fraction(width) for width in (architecture.features, *architecture.widths)]
    widths.append(widths[-1] * decay)
    total = architecture.outputs * widths[-1]
    for level in range(levels + 1):
        read = sum(widths[max(0, level - architecture.growth) : level + 1])
        total += (patches >> level) * widths[level + 1] * read
    return total


def _ratio(architecture: Architecture, decay: Fraction, gain: Fraction) -> Fraction:
    reach = sum(decay**-back for back in range(1, architecture.growth + 1))
    layers = sum((decay**2 / 2) ** level for level in range(1, architecture.geometry.depth + 1))
    first = (gain - 1) * architecture.features * decay / (architecture.widths[0] * reach * layers)
    return first + (gain**2 - 1) / reach
