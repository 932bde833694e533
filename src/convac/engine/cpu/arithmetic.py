"""Powers of two, good to float32, a vector at a time."""

import math

from convac.engine.cpu.vectors import Vector, inlined, low_bits_as_exponent, maximum, minimum

LOG2_E = math.log2(math.e)
SAFE = 2.0**-100
"""A sum of terms of size at most 1 that is smaller than this may have lost some to underflow."""
LOWEST = -3e38
ZERO_EXPONENT = -1e30
"""Stands for an exact zero, so that no mantissa is ever zero and gradients may divide by it."""

_ROUNDER = 1.5 * 2**23 + 127
"""Adding this rounds a float to a whole number, and leaves its biased exponent in the low bits."""


@inlined
def power_of_two(exponent: Vector) -> Vector:
    """Return 2^exponent for whole exponents, and 0 where that is below float32's range."""
    return low_bits_as_exponent(minimum(127, maximum(-127, exponent)) + _ROUNDER)


@inlined
def exp2(x: Vector) -> Vector:
    """Return 2^x for x <= 128, to 2e-7; 0 below float32's range, and NaN for NaN."""
    x = maximum(-127, x)
    rounded = x + _ROUNDER
    f = x - (rounded - _ROUNDER)
    square = f * f  # a minimax polynomial, grouped so that its terms do not wait for each other
    high = (0.240222421 + f * 0.0555073375) + square * (0.00967151264 + f * 0.00132647272)
    return ((1 + f * 0.693146978) + square * high) * low_bits_as_exponent(rounded)
