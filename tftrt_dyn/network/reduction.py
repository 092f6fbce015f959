"""Layers that work along axes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import numpy as np

from tftrt_dyn.errors import Unsupported
from tftrt_dyn.network import dims
from tftrt_dyn.network.dims import Dim, Sym
from tftrt_dyn.network.dtypes import boolean, float32, int32, int64, neutral
from tftrt_dyn.network.elementwise import Elementwise
from tftrt_dyn.network.fusing import ALWAYS_UNROLLED, Fusing
from tftrt_dyn.network.layout import is_small
from tftrt_dyn.network.value import Value

MAX_TOP_K = 3840
_MARGIN = 64  # Elements, so that those behind them stay aligned.
REDUCTIONS: dict[str, Any] = {"SUM": np.sum, "PROD": np.prod, "MAX": np.max, "MIN": np.min, "AVG": np.mean}


def _may_be_cut_to_nothing(size: Dim) -> bool:
    """Whether a size is that of a slice, which can be empty although no input is."""
    terms = list(size.terms) if isinstance(size, dims.Sym) and not dims.uses_data(size) else []
    return len(terms) == 1 and terms[0][0].op in ("MIN", "MAX") and dims.bounds(size)[0] < 1


class Reduction(Elementwise):
    _fuses_freely = False

    @contextlib.contextmanager
    def fusing_freely(self) -> Iterator[None]:
        """For layers that are known to be right on the GPU as TensorRT fuses them."""
        outer, self._fuses_freely = self._fuses_freely, True
        try:
            yield
        finally:
            self._fuses_freely = outer

    def restart(self) -> None:
        super().restart()
        self.fusing = Fusing(self.trt, self.definition)

    def reduce(
        self, op: Literal["SUM", "PROD", "MAX", "MIN", "AVG"], x: Value, axes: Iterable[int], keep_dims: bool = False
    ) -> Value:
        """On booleans MAX is "any" and MIN is "all". Whether MAX and MIN skip a NaN is not defined."""
        axes = sorted({x.axis(axis) for axis in axes})
        if not axes:
            return x
        if x.dtype == boolean:
            return self.reduce(op, self.cast(x, int32), axes, keep_dims) > 0
        if x.array is not None and x.array.size and (op in ("SUM", "PROD") or (x.is_constant and op != "AVG")):
            return self.on_host(REDUCTIONS[op](x.array, tuple(axes), keepdims=keep_dims), x.dtype)
        self.along(x.shape[axis] for axis in axes)
        if any(map(_may_be_cut_to_nothing, (x.shape[axis] for axis in axes))):
            return self._reduce_with_a_spare(op, x, axes, keep_dims)
        base, order = self.as_stored(x)
        reduced = [order[axis] for axis in axes]
        kept = [axis for axis in range(x.rank) if keep_dims or axis not in reduced]
        operation = getattr(self.trt.ReduceOperation, op)
        tensor = self._reducible(base, reduced)
        layer = self.definition.add_reduce(tensor, operation, sum(1 << axis for axis in reduced), keep_dims)
        result = self.emit(layer, [1 if axis in reduced else base.shape[axis] for axis in kept])
        return self.transpose(result, [kept.index(axis) for axis in order if axis in kept])

    def _reduce_with_a_spare(self, op: Any, x: Value, axes: Sequence[int], keep_dims: bool) -> Value:
        """A kernel that is compiled for an empty axis reads out of bounds."""
        if op == "AVG":
            count = self.from_dims(dims.product(x.shape[axis] for axis in axes))
            return self.cast(self.reduce("SUM", self.widened(x), axes, keep_dims) / self.cast(count, float32), x.dtype)
        amounts = [(0, int(axis in axes and _may_be_cut_to_nothing(size))) for axis, size in enumerate(x.shape)]
        return self.reduce(op, self.pad(x, amounts, fill=self.constant(neutral(op, x.dtype), x.dtype)), axes, keep_dims)

    def _reducible(self, x: Value, axes: Sequence[int]) -> Any:
        """The tensor of `x`, such that a reduction along `axes` is fused with nothing that would spoil it."""
        tensor = self.tensor(x)
        if self._fuses_freely or is_small(x) or (len(axes) == 1 and x.shape[axes[0]] in ALWAYS_UNROLLED):
            return tensor
        while mixer := self.fusing.mixer(tensor):
            stand_in = self.fusing.reroute(mixer, self._settled_tensor)
            tensor = stand_in if mixer.name == tensor.name else tensor
        return tensor

    def _settled_tensor(self, tensor: Any) -> Any:
        return self.tensor(self.settled(self.emit(self.definition.add_identity(tensor))))

    def settled(self, x: Value) -> Value:
        """The same numbers, from a kernel of their own: TensorRT fuses nothing with a scatter, here into a margin."""
        if x.dtype == boolean:
            return self.settled(self.cast(x, int32)) > 0
        base, order = self.as_stored(x)
        with self.keeping_examples_apart():
            margin = self.constant(np.zeros(_MARGIN), x.dtype)
            flat = self.concat([margin, self.reshape(base, [x.size])], 0)
            tensors = map(self.tensor, (flat, self.constant([0], int32), self.constant([1], x.dtype)))
            flat = self.emit(self.definition.add_scatter(*tensors, self.trt.ScatterMode.ELEMENT), flat.shape)
            result = self.reshape(self.narrow(flat, 0, _MARGIN, x.size), base.shape)
            self.fusing.settled.add(self.tensor(result).name)
        return self.transpose(result, order)

    def softmax(self, x: Value, axis: int = -1) -> Value:
        if x.rank == 1:  # TensorRT wants two axes.
            return self.squeeze(self.softmax(self.expand_dims(x, 0)), [0])
        self.along([x.shape[axis]])
        layer = self.definition.add_softmax(self._reducible(x, [axis]))
        layer.axes = 1 << x.axis(axis)
        return self.emit(layer, x.shape)

    def normalise(self, x: Value, scale: Value, shift: Value, epsilon: float) -> Value:
        """Layer normalisation over the last axis. TensorRT computes the statistics in float32."""
        self.along(x.shape[-1:])
        tensors = [self._reducible(x, [-1]), *(self.tensor(self.with_rank(each, x.rank)) for each in (scale, shift))]
        layer = self.backend.add_normalization(self.definition)(*tensors, 1 << (x.rank - 1))
        layer.epsilon = epsilon
        return self.emit(layer, x.shape)

    def cumsum(self, x: Value, axis: int, exclusive: bool = False, reverse: bool = False) -> Value:
        self.along([x.shape[axis]])
        tensors = self.tensor(x), self.tensor(self.constant(x.axis(axis), int32))
        layer = self.definition.add_cumulative(*tensors, self.trt.CumulativeOperation.SUM, exclusive, reverse)
        return self.emit(layer, x.shape)

    def top_k(self, x: Value, k: Dim, axis: int = -1, largest: bool = True) -> tuple[Value, Value]:
        """Sorted values and their int32 indices, for k up to MAX_TOP_K. TensorRT promises no order for ties."""
        if x.rank == 1:  # TensorRT wants two axes.
            values, indices = self.top_k(self.expand_dims(x, 0), k, -1, largest)
            return self.squeeze(values, [0]), self.squeeze(indices, [0])
        if dims.bounds(k)[0] > MAX_TOP_K:
            raise Unsupported(f"one TopK layer gives at most {MAX_TOP_K} elements")
        axis = x.axis(axis)
        self.along([x.shape[axis], k])
        operation = self.trt.TopKOperation.MAX if largest else self.trt.TopKOperation.MIN
        layer = self.definition.add_topk(self.tensor(x), operation, 1 if isinstance(k, Sym) else k, 1 << axis)
        if isinstance(k, Sym):
            layer.set_input(1, self.tensor(self.from_dims(k, int32)))
        shape = [*x.shape[:axis], k, *x.shape[axis + 1 :]]
        values, indices = self.emit(layer, shape), self.emit(layer, shape, port=1)
        # Where it cannot bound a size, the builder widens the indices unasked, and then rejects their readers.
        return values, indices if dims.is_static(x.shape) else self.cast(self.cast(indices, int64), int32)

    def require(self, condition: Value, what: str) -> None:
        """Let TensorFlow's ops answer (or raise for) every call in which some element of `condition` is false.

        This is how an engine stays exact on inputs that its layers cannot handle. `what` states the condition.
        """
        if condition.is_constant:
            if not condition.as_constant(what).all():
                raise Unsupported(f"it needs {what}")
            return
        with self.keeping_examples_apart():  # A guard holds for a batch just when it holds for each part.
            self.guards.append(self.reduce("MIN", condition, range(condition.rank)))

    def require_dims(self, low: Sequence[Dim], high: Sequence[Dim], what: str, harmless: bool = False) -> None:
        """`require` that each of `low` is at most its partner in `high`. Costs nothing where the algebra can tell.

        `harmless` says that the layers stay valid where this fails, so that a profile's corners may lie there.
        """
        slack = [b - a for a, b in zip(low, high, strict=True) if dims.bounds(b - a)[0] < 0]
        if any(dims.bounds(gap)[1] < 0 for gap in slack):
            if not harmless or self.excused is None:
                raise Unsupported(f"it needs {what}")
            self.excused.append(what)
        elif slack:
            self.require(self.from_dims(slack) >= 0, what)
