"""What the kernels are passed. A field that is a `constexpr` selects the code that is compiled."""

from typing import Any, NamedTuple

import triton.language as tl

GAUSSIANS, TABLES, GIVEN = map(tl.constexpr, range(3))


class PreparedWeights(NamedTuple):
    """The prepared weights: each row of `scaled` is to be multiplied by 2 to its exponent.

    Unless they are signed, a merge's rows hold base-2 logarithms, and their gradients are flows:
    the weights of a trained blend can lie hundreds of nats apart, as its summands do.
    """

    kind: Any
    row_count: int
    starts: Any
    is_merge: Any
    scaled: Any
    exponents: Any
    gradients: Any = None


class Memory(NamedTuple):
    """The arrays of one pass. A value is `mantissa * 2**exponent`, both (rows, batch) in float32.

    Every channel has its own exponent, an integer, and -inf for a value of zero. A value's
    flow is the value times the loss's gradient in it, which no rescaling changes.
    """

    batch: int
    mantissas: Any
    exponents: Any
    fallbacks: Any
    """(batch,): 1 where a sample must go to the exact walk."""
    weights: PreparedWeights
    flows: Any = None


class LeafSource(NamedTuple):
    """Where features come from, and where their gradients go (None where they are not wanted).

    `inputs` is (N * D, batch). `first` and `second` are the means and log scales of GAUSSIANS;
    the log probabilities and level counts of TABLES; or GIVEN mantissas and exponents.
    """

    family: Any
    first: Any
    second: Any
    inputs: Any = None
    size: Any = None
    features: Any = None
    levels: Any = None
    shared: Any = None
    input_gradients: Any = None
    first_gradients: Any = None
    second_gradients: Any = None


class Windows(NamedTuple):
    """A `Launch` on the device, with the sizes of its tiles."""

    channels: int
    first_row: int
    starts: Any
    members: Any
    operands: Any
    widest: int
    """The most columns that any member's matrix has."""
    reads_features: Any
    reads_store: Any
    row_tile: Any
    column_tile: Any
    sample_tile: Any
