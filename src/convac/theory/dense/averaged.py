"""Averaged skips as a standard network, over the features and the constant function.

An average leaves patches out of some terms, and a standard network has every patch in every term.
So no width matches it unless the constant 1 is a feature too. With that, the average of a channel
over w children is a sum of w products, each of one child's channel and the others' constants.
With full sharing it is a combination of w powers, of 1 + t a for w values of t.

No fewer products will do, as substitution shows. Let R products span the functions of a region that
the rest of the network uses. Say that q of the averaged channels of one child are independent of
its convolved channels and the constant. Then so are that child's factors in some q of the products,
and a projection that sends those factors to zero leaves the convolved channels and the constant as
they are. After that is done in every child, the remaining products still span the window's own
product channels and the constant.
"""

from collections.abc import Iterable
from typing import NamedTuple

from convac.structure.architecture import Architecture
from convac.theory.scope import require_diagonal, require_products


class AveragedWindow(NamedTuple):
    """The largest window of a level, and its channels as the next convolution sees them."""

    level: int
    region: int
    children: tuple[int, ...]
    made: int
    """Its product channels."""
    averaged: int
    kept: int
    """The averaged channels that skip the next convolution too."""
    mixed: int
    """How many combinations that convolution takes of the other averaged channels."""

    @property
    def functions(self) -> int:
        """The most functions of the region that the rest can use, the constant among them."""
        return self.made + self.kept + self.mixed + 1

    def need(self, spans: Iterable[int]) -> int:
        """Bound the products from below, if all `functions` are used.

        `spans` are lower bounds on the dimension of each child's channels and the constant.
        """
        products = self.made + 1
        for span in spans:
            free = max(0, min(self.averaged, span - self.made - 1))
            products += min(free, self.mixed + max(0, self.kept - (self.averaged - free)))
        return products


def averaged_windows(architecture: Architecture) -> list[AveragedWindow]:
    """List a window for each level of a tree; none unless its only skips are those of a growth."""
    if architecture.skips or architecture.block_size > 1 or architecture.skip_merge != "concat":
        return []
    levels, regions, windows = architecture.plan.levels, architecture.geometry.regions, []
    readers = (*architecture.widths[1:], architecture.outputs)
    for number, (level, rows) in enumerate(zip(levels, readers, strict=True)):
        region = max(level.regions.tolist(), key=lambda each: len(regions.patches(each)))
        made, *averaged = level.channels
        children = tuple(regions.children(region))
        kept = sum(averaged[: architecture.growth - 1]) if number + 1 < len(levels) else 0
        counts = made, sum(averaged), kept, min(rows, sum(averaged) - kept)
        windows.append(AveragedWindow(number, region, children, *counts))
    return windows


def widths_with_constant(architecture: Architecture) -> list[int]:
    """Return widths at which that standard network holds every function of this one."""
    require_products(architecture, "the gain of averaged skips", average_skips=True)
    require_diagonal(architecture, "the gain of averaged skips")
    plan, widths = architecture.plan, []
    is_ragged = any(len(level.windows) > 1 for level in plan.levels)
    if not architecture.geometry.is_tree or (is_ragged and architecture.sharing != "none"):
        raise ValueError(
            "the gain of averaged skips needs a tree, and with shared weights one size of window "
            f"at each level, which {architecture.geometry!r} is not: use skip_pool='product'"
        )
    # With sharing by window, the places above take different combinations of the same channels.
    windows = averaged_windows(architecture) if architecture.sharing != "window" else []
    entering: tuple[int, ...] = (plan.features,)
    for number, level in enumerate(plan.levels, 1):
        made, *skipped = level.first_link.channels_after(entering)
        used = windows[number - 1].kept + windows[number - 1].mixed if windows else sum(skipped)
        size = max(each.shape[1] for each in level.windows)
        needs_constant = any(len(later.pools) > 1 for later in plan.levels[number:])
        widths.append(made + size * used + needs_constant)
        entering = level.channels
    return widths
