"""Averaged skips as a standard network, over the features and the constant function.

An average leaves patches out of some terms, and a standard network has every patch in every term.
So no width matches it unless the constant 1 is a feature too. With that, the average of a channel
over w children is a sum of w products, each of one child's channel and the others' constants.
With full sharing it is a combination of w powers, of 1 + t a for w values of t.
"""

from convac.structure.architecture import Architecture
from convac.theory.network import require_decomposable, sizes_after


def widths_with_constant(architecture: Architecture) -> list[int]:
    """Return widths at which that standard network holds every function of this one."""
    require_decomposable(architecture, "the gain of averaged skips")
    plan, widths = architecture.plan, []
    is_ragged = any(len(level.windows) > 1 for level in plan.levels)
    if not architecture.geometry.is_tree or (is_ragged and architecture.sharing != "none"):
        raise ValueError(
            "the gain of averaged skips needs a tree, and with shared weights one size of window "
            f"at each level, which {architecture.geometry!r} is not: use skip_pool='product'"
        )
    entering: tuple[int, ...] = (plan.features,)
    for number, level in enumerate(plan.levels, 1):
        made, *skipped = sizes_after(level.first_link, entering)
        window = max(windows.shape[1] for windows in level.windows)
        needs_constant = any(len(later.pools) > 1 for later in plan.levels[number:])
        widths.append(made + window * sum(skipped) + needs_constant)
        entering = level.channels
    return widths
