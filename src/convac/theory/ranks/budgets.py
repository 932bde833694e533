"""How much work a search for a tighter bound may do.

Work is counted, not timed, so results repeat on any machine. One *unit* is the work of computing
one channel at one input, modulo a prime. Each method estimates its own cost in these units.
"""

MAX_EFFORT = 1000

MULTIPLY_ADDS_PER_UNIT = 64
"""About how many a matrix product or an elimination does in the time of one unit."""
ENTRIES_AT_ONCE = 2**24
"""The most residues that a grid holds while it is computed, over all its channels: 128 MB."""

_USUAL_BUDGET = 3e7
"""At effort 1. All the methods that a query tries then take about a second together."""


def budget_of(effort: float) -> float:
    """Return the units of work that each method may spend, or refuse the effort."""
    if not 0 <= effort <= MAX_EFFORT:
        raise ValueError(f"effort must lie between 0 and {MAX_EFFORT}, not {effort!r}")
    return effort * _USUAL_BUDGET
