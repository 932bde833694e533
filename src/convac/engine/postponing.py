"""Let a short-lived process do without the CPU kernels.

Importing Numba and loading them takes most of a second, and compiling them at first use far longer.
A small job is done sooner by torch's operations. Costs are estimated from sizes and never timed, so
the same job always takes the same path.
"""

from collections.abc import Callable

_LOADING = 0.5
"""In seconds. Once torch's operations would have cost as much, the kernels are loaded after all."""
_allowance = 0.0


def postpone_kernels(postpone: bool = True) -> None:
    """Use torch's operations from now on, until the work adds up. Results differ by rounding."""
    global _allowance
    _allowance = _LOADING if postpone else 0.0


def are_postponed() -> bool:
    """Whether some of the allowance for torch's operations is left."""
    return _allowance > 0


def do_without_kernels(seconds: Callable[[], float]) -> bool:
    """Charge a call's estimated time to the allowance, and return whether that covers it."""
    global _allowance
    if are_postponed():
        _allowance -= seconds()
    return are_postponed()
