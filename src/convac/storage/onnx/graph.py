"""Build an ONNX graph from expressions: `x.op("Exp") * 2` adds two nodes."""

import hashlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, final

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper
from torch import Tensor

_OPSETS = [helper.make_opsetid("", 18)]
_MOST_BYTES = 2**31 - 2**26
"""A protocol buffer holds 2 GiB, nodes included."""


def _binary(kind: str) -> Callable[["Symbol", Any], "Symbol"]:
    return lambda left, right: left.op(kind, right)


@final
@dataclass(frozen=True, eq=False)
class Symbol:
    """A tensor of a graph. Python's floats and integers become float64 and int64 constants."""

    graph: "Graph"
    name: str

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Symbol":
        """Apply an ONNX operator to this and any further inputs."""
        inputs = [self.graph.symbol(each).name for each in (self, *others)]
        return self.graph.node(kind, inputs, 1, **attributes)[0]

    def reduce(self, kind: str, axis: int, keep: bool = False) -> "Symbol":
        return self.op(f"Reduce{kind}", [axis], keepdims=int(keep))

    def any(self, axis: int) -> "Symbol":
        return self.cast(np.float64).reduce("Sum", axis) > 0.0

    def cast(self, dtype: DTypeLike = np.float64) -> "Symbol":
        return self.op("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def choose(self, chosen: Any, otherwise: Any) -> "Symbol":
        return self.op("Where", chosen, otherwise)

    def clip(self, low: float, high: float) -> "Symbol":
        """Unlike the operator Clip, this keeps NaN in every runtime."""
        return (self < low).choose(low, (self > high).choose(high, self))

    def slice(self, axis: int, start: int, stop: int) -> "Symbol":
        return self.op("Slice", [start], [stop], [axis])

    def reshape(self, *shape: int) -> "Symbol":
        return self.op("Reshape", shape)

    def unsqueeze(self, axis: int) -> "Symbol":
        return self.op("Unsqueeze", [axis])

    def transpose(self, *axes: int) -> "Symbol":
        return self.op("Transpose", perm=axes)

    __add__ = _binary("Add")
    __sub__ = _binary("Sub")
    __mul__ = _binary("Mul")
    __truediv__ = _binary("Div")
    __matmul__ = _binary("MatMul")
    __gt__ = _binary("Greater")
    __ge__ = _binary("GreaterOrEqual")
    __lt__ = _binary("Less")
    __and__ = _binary("And")
    __or__ = _binary("Or")

    def __invert__(self) -> "Symbol":
        return self.op("Not")


def concatenate(symbols: Sequence[Symbol], axis: int) -> Symbol:
    return symbols[0].op("Concat", *symbols[1:], axis=axis) if len(symbols) > 1 else symbols[0]


@final
class Graph:
    """A graph with one input, whose first axis is a batch of any size."""

    def __init__(self, name: str, dtype: DTypeLike, shape: Sequence[int]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, NDArray[Any]] = {}
        self.declared = _declared(name, dtype, shape)
        self.input, self._numbers = Symbol(self, name), itertools.count()

    def node(self, kind: str, inputs: list[str], outputs: int, **attributes: Any) -> list[Symbol]:
        """Add a node, and return its outputs."""
        symbols = [self._named(kind) for _ in range(outputs)]
        names = [each.name for each in symbols]
        self.nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return symbols

    def loop(
        self, count: Symbol, body: Callable[..., Sequence[Symbol]], *carried: Symbol
    ) -> list[Symbol]:
        """Run `body(step, *carried)` at least once, and stack what it finds along a new first axis.

        The body returns the next step's carried values, whose shapes may change, and then its
        findings. All are float64. It may use any symbol from outside.
        """
        outer, self.nodes = self.nodes, []
        step, going, *state = (self._named("state") for _ in range(2 + len(carried)))
        results = [each.op("Identity") for each in (going, *body(step, *state))]

        def declared(symbols: list[Symbol], *scalars: int) -> list[onnx.ValueInfoProto]:
            types = itertools.chain(
                ((each, ()) for each in scalars), itertools.repeat((onnx.TensorProto.DOUBLE, None))
            )
            pairs = zip(symbols, types, strict=False)
            return [helper.make_tensor_value_info(each.name, *kind) for each, kind in pairs]

        inputs = declared([step, going, *state], onnx.TensorProto.INT64, onnx.TensorProto.BOOL)
        inner = helper.make_graph(
            self.nodes, step.name, inputs, declared(results, onnx.TensorProto.BOOL)
        )
        self.nodes = outer
        names = [count.op("Squeeze").name, self.symbol(True).name, *(c.name for c in carried)]
        return self.node("Loop", names, len(results) - 1, body=inner)[len(carried) :]

    def symbol(self, value: Symbol | Tensor | ArrayLike) -> Symbol:
        """Return a symbol as it is, and anything else as a constant, which is stored once."""
        if isinstance(value, Symbol):
            return value
        array = _array(value)
        digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes())
        name = f"constant_{digest.hexdigest()[:20]}"
        self.constants[name] = array
        return Symbol(self, name)

    def weights(self, value: Tensor | ArrayLike) -> Symbol:
        """Return a float64 constant, stored as float32 if all of it is in that type's range."""
        array = _array(value)
        sizes, limits = np.abs(array[np.isfinite(array) & (array != 0)]), np.finfo(np.float32)
        fits = ((limits.tiny < sizes) & (sizes < limits.max)).all()
        return self.symbol(array.astype(np.float32)).cast() if fits else self.symbol(array)

    def finish(self, outputs: dict[str, tuple[Symbol, tuple[int, ...]]]) -> onnx.ModelProto:
        """Return the model, given each float64 output's symbol and the shape of one sample's."""
        if (size := sum(each.nbytes for each in self.constants.values())) > _MOST_BYTES:
            raise ValueError(f"this model takes {size / 2**30:.1f} GiB, and an ONNX file holds 2")
        named = [helper.make_node("Identity", [s.name], [name]) for name, (s, _) in outputs.items()]
        graph = helper.make_graph(
            self.nodes + named,
            "convac",
            [self.declared],
            [_declared(name, np.float64, shape) for name, (_, shape) in outputs.items()],
            [numpy_helper.from_array(array, name) for name, array in self.constants.items()],
        )
        version = helper.find_min_ir_version_for(_OPSETS)
        return helper.make_model(graph, opset_imports=_OPSETS, ir_version=version)

    def _named(self, kind: str) -> Symbol:
        return Symbol(self, f"{kind}_{next(self._numbers)}")


def _array(value: Tensor | ArrayLike) -> NDArray[Any]:
    return value.detach().cpu().numpy() if isinstance(value, Tensor) else np.asarray(value)


def _declared(name: str, dtype: DTypeLike, shape: Sequence[int]) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, ["batch", *shape])
