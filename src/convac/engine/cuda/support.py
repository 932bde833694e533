"""Whether a GPU runs the Triton kernels. This file is imported without Triton."""

import functools
import os
import warnings

import torch

CUDA_SWITCH = "CONVAC_CUDA_KERNELS"
"""The environment variable that, set to 1, runs product networks on a GPU by the Triton kernels."""
_AMPERE = (8, 0)
"""The first cards whose tensor cores take bfloat16."""


def takes_kernels(device: torch.device) -> bool:
    """The kernels sum gradients in no fixed order, so they are not a deterministic algorithm."""
    if os.environ.get(CUDA_SWITCH) != "1" or torch.are_deterministic_algorithms_enabled():
        return False
    return _is_supported(device)


@functools.cache
def _is_supported(device: torch.device) -> bool:
    if torch.version.hip or torch.cuda.get_device_capability(device) < _AMPERE:
        return False
    try:
        import triton

        triton.runtime.driver.active.get_current_target()  # this needs a C compiler
    except Exception as error:
        warnings.warn(
            f"the GPU runs the slower exact walk, because Triton does not start: {error}. "
            f"Install 'convac[cuda]' and a C compiler, or unset {CUDA_SWITCH}",
            stacklevel=1,
        )
        return False
    return True
