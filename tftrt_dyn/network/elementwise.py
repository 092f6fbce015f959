"""Layers that work element by element. They broadcast as numpy does, and fold what is known on the host."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tftrt_dyn.errors import Unsupported
from tftrt_dyn.graph.evaluate import LARGEST_FOLDED_GROWTH
from tftrt_dyn.network import dims, dtypes
from tftrt_dyn.network.dims import Dim, Sym
from tftrt_dyn.network.dtypes import boolean, float32, int32, int64
from tftrt_dyn.network.epilogues import Epilogues
from tftrt_dyn.network.layout import Layout, agreed, followed, is_small
from tftrt_dyn.network.value import Operand, Value


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a - np.fmod(a, b)) // b if a.dtype.kind == "i" else a / b


# What TensorRT's operations mean, by their names there.
BINARY: dict[str, Callable[..., Any]] = {
    "SUM": np.add,
    "SUB": np.subtract,
    "PROD": np.multiply,
    "DIV": _divide,
    "FLOOR_DIV": lambda a, b: a // b if a.dtype.kind in "iO" else np.floor(a / b),
    "POW": np.power,
    "MIN": np.minimum,
    "MAX": np.maximum,
    "AND": np.logical_and,
    "OR": np.logical_or,
    "XOR": np.logical_xor,
    "EQUAL": np.equal,
    "GREATER": np.greater,
    "LESS": np.less,
}
_ON_DIMS = {op: BINARY[op] for op in ("SUM", "SUB", "PROD", "FLOOR_DIV")} | {
    "MIN": np.frompyfunc(dims.minimum, 2, 1),
    "MAX": np.frompyfunc(dims.maximum, 2, 1),
}
_FOLDED_UNARY: dict[str, Any] = {
    "NEG": np.negative,
    "ABS": np.abs,
    "NOT": np.logical_not,
    "SQRT": np.sqrt,
    "RECIP": np.reciprocal,
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "ROUND": np.rint,
}


def _worth_folding(operands: Sequence[Value], shape: Sequence[Any]) -> bool:
    """Not where a row and a column broadcast to a large matrix."""
    return math.prod(shape) <= max(LARGEST_FOLDED_GROWTH, *(dims.bounds(x.size)[1] for x in operands))


class Elementwise(Layout):
    def restart(self) -> None:
        super().restart()
        self._epilogues = Epilogues(self.definition)

    def cast(self, x: Value, dtype: Any) -> Value:
        dtype = dtypes.stored(dtype)
        if dtype not in (*dtypes.FLOATS, *dtypes.INTEGERS, boolean):
            raise Unsupported(f"TensorRT has no {dtype.name} tensors")
        if dtype == x.dtype:
            return x
        if x.is_constant or (x.is_symbolic and dtype in dtypes.INTEGERS):
            with np.errstate(all="ignore"):
                return self.on_host(x.array, dtype)
        return self._map(x, lambda tensor: self.definition.add_cast(tensor, self.backend.dtype(dtype)))

    def unary(self, op: str, x: Value) -> Value:
        """`op` is one of TensorRT's UnaryOperation names, such as "EXP"."""
        if x.is_constant and op in _FOLDED_UNARY:
            with np.errstate(all="ignore"):
                return self.constant(_FOLDED_UNARY[op](x.array), x.dtype)
        return self._map(x, lambda tensor: self.definition.add_unary(tensor, getattr(self.trt.UnaryOperation, op)))

    def activation(self, kind: str, x: Value, alpha: float = 0.0, beta: float = 0.0) -> Value:
        """`kind` is one of TensorRT's ActivationType names, such as "RELU"."""

        def add(tensor: Any) -> Any:
            layer = self.definition.add_activation(tensor, getattr(self.trt.ActivationType, kind))
            layer.alpha, layer.beta = alpha, beta
            return layer

        return self._map(x, add)

    def _map(self, x: Value, add_layer: Callable[[Any], Any]) -> Value:
        base, order = self.as_stored(x)
        return self.transpose(self.emit(add_layer(self.tensor(base)), base.shape), order)

    def binary(self, op: str, left: Operand, right: Operand) -> Value:
        """`op` is one of TensorRT's ElementWiseOperation names, such as "SUM"."""
        a, b = self.operands(left, right)
        shape = self.broadcast_shape([a, b])
        if a.is_constant and b.is_constant and _worth_folding([a, b], shape):
            with np.errstate(all="ignore"):
                return self.constant(BINARY[op](a.array, b.array))
        if a.array is not None and b.array is not None and op in _ON_DIMS and is_small(a) and is_small(b):
            return self.from_dims(_ON_DIMS[op](a.array.astype(object), b.array.astype(object)), a.dtype)
        for known, other in ((a, b), (b, a)) if op in ("AND", "OR") else ():
            if known.is_constant and known.size == 1:  # TensorRT fails to build `x & False` and `x | True`.
                other = self.with_rank(other, len(shape))
                return self.broadcast_to(known, other.shape) if known.array == (op == "OR") else other
        if a.dtype == boolean and op == "EQUAL":
            return self.unary("NOT", self.binary("XOR", a, b))
        operation = getattr(self.trt.ElementWiseOperation, op)
        result = self._zip([a, b], len(shape), lambda *tensors: self.definition.add_elementwise(*tensors, operation))
        is_followed = op in ("SUM", "SUB", "MIN", "MAX") and (a.array is not None or b.array is not None)
        return followed(result, [a, b], _ON_DIMS[op]) if is_followed else result

    def equal(self, a: Operand, b: Operand) -> Value:
        return self.binary("EQUAL", a, b)

    def minimum(self, a: Operand, b: Operand) -> Value:
        return self.binary("MIN", a, b)

    def maximum(self, a: Operand, b: Operand) -> Value:
        return self.binary("MAX", a, b)

    def select(self, condition: Value, then: Operand, otherwise: Operand) -> Value:
        a, b = self.operands(then, otherwise)
        shape = self.broadcast_shape([condition, a, b])
        if all(x.array is not None for x in (condition, a, b)) and _worth_folding([condition, a, b], shape):
            return self.on_host(np.where(condition.array, a.array, b.array), a.dtype)  # type: ignore[arg-type]
        if condition.size == 1 and condition.rank < len(shape):
            # The builder crashes where a reshaped boolean scalar chooses between operands that it finds equal.
            condition = self.with_rank(self.cast(condition, int32), len(shape)) > 0
        return self._zip([condition, a, b], len(shape), self.definition.add_select)

    def _zip(self, values: Sequence[Value], rank: int, add_layer: Callable[..., Any]) -> Value:
        stored, order = self.stored_alike([self.with_rank(x, rank) for x in values])
        computed = [self.tensor(x) for x in stored if x.array is None]
        # Under another rank the layer gets a kernel of its own.
        is_apart = len(computed) > 1 and self._epilogues.would_race(computed)
        if is_apart:
            stored = [self.expand_dims(x, -1) for x in stored]
        result = self.emit(add_layer(*map(self.tensor, stored)), self.broadcast_shape(stored))
        return self.transpose(self.squeeze(result, [-1]) if is_apart else result, order)

    def operands(self, a: Operand, b: Operand) -> tuple[Value, Value]:
        """Two values of one dtype, which a plain number, dim or array takes from the other."""
        values = [x for x in (a, b) if isinstance(x, Value)]
        if len({x.dtype for x in values}) > 1:
            raise Unsupported(f"the operands {a} and {b} differ in type")
        dtype = values[0].dtype if values else self.float if isinstance(a, float) or isinstance(b, float) else int32

        def lift(x: Operand) -> Value:
            if isinstance(x, Sym):
                return self.cast(self.from_dims(x), dtype)
            return x if isinstance(x, Value) else self.constant(x, dtype)

        return lift(a), lift(b)

    def broadcast_shape(self, values: Sequence[Value]) -> list[Dim | None]:
        """None stands where different symbols meet, since either may be 1 at run time."""
        shape: list[Dim | None] = []
        for axis in range(-max(x.rank for x in values), 0):
            sizes = list(dict.fromkeys(x.shape[axis] for x in values if x.rank >= -axis and x.shape[axis] != 1)) or [1]
            if len(sizes) > 1:
                self.along(sizes)
            size = agreed(sizes)
            shape.append(None if len(sizes) > 1 and isinstance(size, Sym) else size)
        return shape

    def widened(self, x: Value) -> Value:
        """A 16-bit float as float32, and anything else as it is."""
        return self.cast(x, float32) if x.is_float else x

    def wrap_around(self, x: Value, dtype: np.dtype) -> Value:
        """What storing an int32 in the byte type `dtype` would leave of it."""
        low = int(np.iinfo(dtype).min)
        return (x - low) % 256 + low if low else x % 256

    def dims_equal(self, a: Dim, b: Dim) -> Value:
        """A boolean scalar, which is a constant where the algebra can tell."""
        return self.equal(self.from_dims(a - b, int64), 0)
