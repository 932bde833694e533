# mypy: disable-error-code="untyped-decorator, no-untyped-def"
"""Compute tiles of features where they are read, and take their gradients where flows arrive."""

import math

import triton
import triton.language as tl

from convac.engine.cuda.records import GAUSSIANS, GIVEN

LOG2_E = tl.constexpr(1 / math.log(2))
_HALF_LOG_TAU = tl.constexpr(math.log(math.tau) / 2)


@triton.jit
def compute_features(source, batch, samples, rows, inside):
    """Return mantissas, and exponents that need not be integers. An invalid input gives NaN."""
    if source.family == GIVEN:
        at = (-1 - rows).to(tl.int64)[None, :] * batch + samples[:, None]
        mantissa = tl.load(source.first + at, inside, 1.0)
        exponent = tl.load(source.second + at, inside, 0.0)
    else:
        logs = tl.zeros(inside.shape, tl.float32)
        for position in range(source.size):
            value, at, leaf, slot = _read_input(source, batch, samples, rows, inside, position)
            if source.family == GAUSSIANS:
                distance, log_scale = _standardise(source, value, rows, slot)
                factor = -0.5 * distance * distance - (log_scale + _HALF_LOG_TAU)[None, :]
            else:
                entry, valid = _look_up(source, value, rows, leaf, slot)
                factor = tl.load(source.first + entry, inside & valid, float("nan"))
            logs += tl.where(value == value, factor, 0.0)
        # A maximum ignores NaN, so the mantissa carries it into the convolution's sum.
        mantissa = tl.where(logs == logs, 1.0, logs)
        exponent = tl.where(logs == logs, logs * LOG2_E, 0.0)
    return mantissa, exponent


@triton.jit
def send_to_features(source, batch, samples, rows, inside, flow):
    if source.first_gradients is not None:
        if source.family == GIVEN:
            at = (-1 - rows).to(tl.int64)[None, :] * batch + samples[:, None]
            tl.atomic_add(source.first_gradients + at, flow, inside, sem="relaxed")
        else:
            for position in range(source.size):
                value, at, leaf, slot = _read_input(source, batch, samples, rows, inside, position)
                reached = inside & (value == value) & (flow != 0)
                if source.family == GAUSSIANS:
                    _send_to_gaussians(source, value, at, rows, slot, reached, flow)
                else:
                    entry, valid = _look_up(source, value, rows, leaf, slot)
                    target = source.first_gradients + entry
                    tl.atomic_add(target, flow, reached & valid, sem="relaxed")


@triton.jit
def _read_input(source, batch, samples, rows, inside, position):
    """Return one value of each patch and its offset; each row's leaf; and its parameters' slot."""
    number = tl.maximum(-1 - rows, 0)
    leaf = number // source.features
    at = (leaf * source.size + position).to(tl.int64)[None, :] * batch + samples[:, None]
    owner = 0 if source.shared else leaf
    slot = (owner * source.size + position) * source.levels * source.features
    return tl.load(source.inputs + at, inside, 0.0), at, leaf, slot + number % source.features


@triton.jit
def _standardise(source, value, rows, slot):
    mean = tl.load(source.first + slot, rows < 0, 0.0)
    log_scale = tl.load(source.second + slot, rows < 0, 0.0)
    return (value - mean[None, :]) * tl.exp(-log_scale)[None, :], log_scale


@triton.jit
def _look_up(source, value, rows, leaf, slot):
    """Return where each code's log probability is, and whether it is a code at all."""
    levels = tl.minimum(tl.load(source.second + leaf, rows < 0, 0), source.levels)
    valid = (value >= 0) & (value < levels.to(tl.float32)[None, :]) & (value == tl.floor(value))
    return slot[None, :] + tl.where(valid, value, 0.0).to(tl.int32) * source.features, valid


@triton.jit
def _send_to_gaussians(source, value, at, rows, slot, reached, flow):
    distance, log_scale = _standardise(source, value, rows, slot)
    slope = tl.where(reached, flow * distance * tl.exp(-log_scale)[None, :], 0.0)
    spread = tl.where(reached, flow * (distance * distance - 1), 0.0)
    tl.atomic_add(source.first_gradients + slot, tl.sum(slope, 0), rows < 0, sem="relaxed")
    tl.atomic_add(source.second_gradients + slot, tl.sum(spread, 0), rows < 0, sem="relaxed")
    if source.input_gradients is not None:
        tl.atomic_add(source.input_gradients + at, -slope, reached, sem="relaxed")
