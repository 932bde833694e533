# mypy: disable-error-code="untyped-decorator, no-untyped-def"
"""Steps that the kernels share. A tile is (samples, channels), as the tensor cores want it."""

import triton
import triton.language as tl

from convac.engine.cuda.features import compute_features, send_to_features

LOWEST_EXPONENT = tl.constexpr(-(2.0**24))
"""The top exponent of nothing at all: finite, so that it can be subtracted."""
_SMALLEST_SUM = tl.constexpr(2.0**-100)
_LARGEST_EXPONENT = tl.constexpr(2.0**23)
"""Beyond twice this, a float32 no longer holds every integer."""


@triton.jit
def place(memory, windows, channel_count, CHANNEL_TILE: tl.constexpr):
    """Return this block's window or member, its samples and its channels.

    Blocks that read the same weights are neighbours, so they find them in the cache.
    """
    channel_tiles = tl.cdiv(channel_count, CHANNEL_TILE)
    sample_tiles = tl.cdiv(memory.batch, windows.sample_tile)
    tile = tl.program_id(0) // channel_tiles
    samples = tile % sample_tiles * windows.sample_tile + tl.arange(0, windows.sample_tile)
    channels = tl.program_id(0) % channel_tiles * CHANNEL_TILE + tl.arange(0, CHANNEL_TILE)
    return tile // sample_tiles, samples, channels


@triton.jit
def read_member(windows, member):
    """Return the fields that `Launch` describes."""
    at = windows.members + member * 5
    return tl.load(at), tl.load(at + 1), tl.load(at + 2), tl.load(at + 3), tl.load(at + 4)


@triton.jit
def cells(memory, windows, first_row, item, samples, channels):
    """Return the offsets and mask of a tile of the `item`-th value stored from `first_row` on."""
    rows = first_row + tl.cast(item, tl.int64) * windows.channels + channels
    inside = (samples < memory.batch)[:, None] & (channels < windows.channels)[None, :]
    return rows[None, :] * memory.batch + samples[:, None], inside


@triton.jit
def read_operands(memory, source, windows, first, samples, columns, count):
    """Return the mantissas and exponents of a tile of a member's `count` rows; zeros outside."""
    rows = tl.load(windows.operands + first + columns, columns < count, 0)
    inside = (samples < memory.batch)[:, None] & (columns < count)[None, :]
    mantissa = tl.full(inside.shape, 1.0, tl.float32)
    exponent = tl.full(inside.shape, float("-inf"), tl.float32)
    if windows.reads_store:
        at = rows.to(tl.int64)[None, :] * memory.batch + samples[:, None]
        stored = inside & (rows >= 0)[None, :]
        mantissa = tl.load(memory.mantissas + at, stored, 1.0)
        exponent = tl.load(memory.exponents + at, stored, float("-inf"))
    if windows.reads_features:
        computed = inside & (rows < 0)[None, :]
        factor, power = compute_features(source, memory.batch, samples, rows, computed)
        mantissa = tl.where(computed, factor, mantissa)
        exponent = tl.where(computed, power, exponent)
    return mantissa, exponent


@triton.jit
def send_flows(memory, source, windows, first, samples, columns, count, flow):
    """Add to the flows of what `read_operands` read. A value may have several readers."""
    rows = tl.load(windows.operands + first + columns, columns < count, 0)
    inside = (samples < memory.batch)[:, None] & (columns < count)[None, :]
    if windows.reads_store:
        at = rows.to(tl.int64)[None, :] * memory.batch + samples[:, None]
        tl.atomic_add(memory.flows + at, flow, inside & (rows >= 0)[None, :], sem="relaxed")
    if windows.reads_features:
        send_to_features(source, memory.batch, samples, rows, inside & (rows < 0)[None, :], flow)


@triton.jit
def rescaled(mantissa, exponent):
    """Move a mantissa's own exponent out of it, which is exact and leaves a size in [1, 2)."""
    bits = mantissa.to(tl.int32, bitcast=True)
    power = ((bits >> 23) & 255) - 127
    return (bits - (power << 23)).to(tl.float32, bitcast=True), exponent + power.to(tl.float32)


@triton.jit
def is_trusted(total, top):
    """Whether a sum of terms aligned to `top` is finite and far above any term that was lost."""
    size = tl.abs(total)
    return (size >= _SMALLEST_SUM) & (size < float("inf")) & (tl.abs(top) < _LARGEST_EXPONENT)


@triton.jit
def write_window(memory, windows, window, samples, channels, mantissa, exponent):
    at, inside = cells(memory, windows, windows.first_row, window, samples, channels)
    tl.store(memory.mantissas + at, mantissa, inside)
    tl.store(memory.exponents + at, exponent, inside)


@triton.jit
def record_fallbacks(memory, windows, samples, channels, trusted):
    falls_back = tl.max((~trusted & (channels < windows.channels)[None, :]).to(tl.int32), 1)
    tl.store(memory.fallbacks + samples, falls_back, (falls_back > 0) & (samples < memory.batch))
