"""Layers that move elements without changing them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from tftrt_dyn.errors import Unsupported
from tftrt_dyn.network import dims
from tftrt_dyn.network.core import MAX_RANK, Core
from tftrt_dyn.network.dims import Dim, Sym
from tftrt_dyn.network.dtypes import INTEGERS, int32
from tftrt_dyn.network.value import Value

SliceMode = Literal["STRICT_BOUNDS", "FILL", "REFLECT", "WRAP", "CLAMP"]
_LARGEST_HOST_BROADCAST = 1 << 12
_LARGEST_HOST_IOTA = 1 << 20
# Dims cost layers one by one, so only tensors as small as a table of paddings are followed element by element.
_MOST_DIMS = 2 * MAX_RANK


def permuted[Item](items: Sequence[Item], order: Sequence[int]) -> list[Item]:
    return [items[axis] for axis in order]


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def is_small(x: Value) -> bool:
    """Whether the algebra follows a tensor element by element."""
    return x.dtype in INTEGERS and dims.is_static(x.shape) and dims.bounds(x.size)[1] <= _MOST_DIMS


def followed(result: Value, inputs: Sequence[Value], function: Callable[..., Any]) -> Value:
    """`result`, which learns its elements from what the numpy `function` makes of those of its inputs."""
    if result.array is None and all(map(is_small, [result, *inputs])):
        arrays = [np.array(x.as_dims(), object).reshape(x.shape) for x in inputs]  # type: ignore[arg-type]
        result.elements = list(np.ravel(function(*arrays)))
    return result


class Layout(Core):
    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        """Costs nothing until a layer needs the transposed tensor."""
        order = [x.axis(axis) for axis in order]
        if sorted(order) != list(range(x.rank)):
            raise Unsupported(f"{order} is no permutation of {x.rank} axes")
        if x.array is not None:
            return self.on_host(x.array.transpose(order), x.dtype)
        base, pending = self.as_stored(x)
        total = tuple(permuted(pending, order))
        return (
            base
            if total == tuple(range(x.rank))
            else Value(self, x.dtype, permuted(x.shape, order), view=(base, total))
        )

    def as_stored(self, x: Value) -> tuple[Value, Sequence[int]]:
        """`base, order` with `x == transpose(base, order)`. Working on `base` keeps transpositions out of the way."""
        return x.view or (x, range(x.rank))

    def laid_out(self, x: Value) -> Value:
        """`x`, with any pending transposition done here and not later."""
        return self.emit(self.definition.add_identity(self.tensor(x)), x.shape) if x.view else x

    def stored_alike(self, values: Sequence[Value]) -> tuple[list[Value], Sequence[int]]:
        """`as_stored` for values of one rank, in the order of the one with the most axes of any length."""
        leader = max(values, key=lambda x: (x.array is None, sum(size != 1 for size in x.shape), x.view is not None))
        order = self.as_stored(leader)[1]
        return [self.transpose(x, inverse(order)) for x in values], order

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        order = [axis for axis in range(x.rank) if axis != x.axis(source)]
        order.insert(x.axis(destination), x.axis(source))
        return self.transpose(x, order)

    def reshape(self, x: Value, shape: Sequence[Dim]) -> Value:
        """Every size is literal: 0 is empty, and there is no -1."""
        if tuple(shape) == x.shape:
            return x
        if dims.is_static([*shape, x.size]) and dims.product(shape) != x.size:
            raise Unsupported(f"{x} cannot take the shape {list(shape)}")
        if x.array is not None and dims.is_static(shape):
            return self.on_host(x.array.reshape(shape), x.dtype)  # type: ignore[arg-type]
        return followed(self.emit(self._shuffle(x, shape), shape), [x], np.ravel)

    def reshape_inferring(self, x: Value, shape: Sequence[Dim]) -> Value:
        """`reshape`, where one size may be -1, or turn out to be when the network runs."""
        known = [size if size in x.shape or dims.bounds(size)[0] >= 0 else None for size in shape]
        if None not in known:
            return self.reshape(x, shape)
        if dims.uses_batch(x.size) and x.shape[0] != shape[0]:
            self.along(x.shape)
        result = self.emit(self._shuffle(x, shape), known)
        self.ratios |= {size for size, asked in zip(result.shape, shape, strict=True) if asked == -1}
        return result

    def _shuffle(self, x: Value, shape: Sequence[Dim]) -> Any:
        layer = self.definition.add_shuffle(self.tensor(x))
        layer.zero_is_placeholder = False
        self.set_dims(layer, "reshape_dims", 1, shape)
        return layer

    def expand_dims(self, x: Value, axis: int) -> Value:
        if not -x.rank - 1 <= axis <= x.rank:
            raise Unsupported(f"a new axis {axis} is out of range for rank {x.rank}")
        axis %= x.rank + 1
        if x.view:  # The new axis is stored in front of the one that it precedes.
            base, order = x.view
            at = order[axis] if axis < x.rank else x.rank
            moved = [other + (other >= at) for other in order]
            return self.transpose(self.expand_dims(base, at), [*moved[:axis], at, *moved[axis:]])
        return self.reshape(x, [*x.shape[:axis], 1, *x.shape[axis:]])

    def squeeze(self, x: Value, axes: Sequence[int]) -> Value:
        dropped = {x.axis(axis) for axis in axes}
        if x.view:
            base, order = x.view
            kept = [order[axis] for axis in range(x.rank) if axis not in dropped]
            return self.transpose(self.squeeze(base, permuted(order, [*dropped])), [*map(sorted(kept).index, kept)])
        return self.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])

    def with_rank(self, x: Value, rank: int) -> Value:
        """Prepend axes of size 1, as broadcasting does."""
        return self.reshape(x, [*[1] * (rank - x.rank), *x.shape])

    def concat(self, values: Sequence[Value], axis: int) -> Value:
        axis = values[0].axis(axis)
        values = [x for x in values if x.shape[axis] != 0] or values[:1]
        if len(values) == 1:
            return values[0]
        if len({x.rank for x in values}) > 1:
            raise Unsupported(f"{list(values)} differ in rank")
        columns = zip(*(x.shape for x in values), strict=True)
        shape: list[Any] = [sum(sizes) if at == axis else agreed(sizes) for at, sizes in enumerate(columns)]
        if all(x.is_constant for x in values) or all(x.array is not None and is_small(x) for x in values):
            return self.on_host(np.concatenate([x.array for x in values], axis), values[0].dtype)  # type: ignore[misc]
        self.along([shape[axis]])
        stored, order = self.stored_alike(values)
        layer = self.definition.add_concatenation([self.tensor(x) for x in stored])
        layer.axis = order[axis]
        result = self.transpose(self.emit(layer, permuted(shape, inverse(order))), order)
        return followed(result, values, lambda *arrays: np.concatenate(arrays, axis))

    def stack(self, values: Sequence[Value], axis: int) -> Value:
        return self.concat([self.expand_dims(x, axis) for x in values], axis)

    def slice(
        self,
        x: Value,
        starts: Sequence[Dim],
        sizes: Sequence[Dim],
        strides: Sequence[Dim] | None = None,
        mode: SliceMode = "STRICT_BOUNDS",
        fill: Value | None = None,
    ) -> Value:
        """`y[i] = x[starts + i * strides]`. `mode` says what lies outside `x`; FILL gives the scalar `fill`, or 0."""
        strides = strides or [1] * x.rank
        changed = [
            axis for axis in range(x.rank) if (starts[axis], sizes[axis], strides[axis]) != (0, x.shape[axis], 1)
        ]
        if not changed:
            return x
        if any(dims.bounds(size)[1] < 0 for size in sizes):
            raise Unsupported(f"a slice of {x} has the negative size {list(sizes)}")
        is_known = x.array is not None and mode == "STRICT_BOUNDS" and dims.is_static([*starts, *sizes, *strides])
        if x.array is not None and is_known and dims.bounds(dims.product(sizes))[1] <= max(x.array.size, _MOST_DIMS):
            picks: list[Any] = [a + np.arange(n) * step for a, n, step in zip(starts, sizes, strides, strict=True)]  # type: ignore
            if all(((pick >= 0) & (pick < size)).all() for pick, size in zip(picks, x.array.shape, strict=True)):
                return self.on_host(x.array[np.ix_(*picks)], x.dtype)
        self.along([*starts, *strides, *(x.shape[axis] for axis in changed if x.shape[axis] != 1)])
        base, order = self.as_stored(x)
        starts, sizes, strides = (permuted(items, inverse(order)) for items in (starts, sizes, strides))
        layer = self.definition.add_slice(self.tensor(base), [0] * x.rank, [1] * x.rank, [1] * x.rank)
        layer.mode = getattr(self.trt.SampleMode, mode)
        for index, (attribute, items) in enumerate([("start", starts), ("shape", sizes), ("stride", strides)], 1):
            self.set_dims(layer, attribute, index, items)
        if fill is not None:
            layer.set_input(4, self.tensor(fill))
        return self.transpose(self.emit(layer, sizes), order)

    def narrow(
        self, x: Value, axis: int, start: Dim, size: Dim, stride: Dim = 1, mode: SliceMode = "STRICT_BOUNDS"
    ) -> Value:
        """A slice along one axis."""
        starts: list[Dim] = [0] * x.rank
        strides: list[Dim] = [1] * x.rank
        sizes = list(x.shape)
        starts[axis], sizes[axis], strides[axis] = start, size, stride
        return self.slice(x, starts, sizes, strides, mode)

    def pad(
        self, x: Value, amounts: Sequence[tuple[Dim, Dim]], mode: SliceMode = "FILL", fill: Value | None = None
    ) -> Value:
        """`amounts` has a (before, after) pair for each axis."""
        if x.is_symbolic and x.rank == 1 and mode == "FILL":  # A shape vector stays on the host.
            before, after = (self.broadcast_to(fill or self.constant(0, x.dtype), [count]) for count in amounts[0])
            return self.concat([before, x, after], 0)
        sizes = [before + size + after for size, (before, after) in zip(x.shape, amounts, strict=True)]
        return self.slice(x, [-before for before, _ in amounts], sizes, mode=mode, fill=fill)

    def with_zeros_after(self, x: Value, axis: int, count: int) -> Value:
        """A constant stays one."""
        amounts = [(0, count * (each == axis)) for each in range(x.rank)]
        return self.constant(np.pad(x.as_constant("it"), amounts)) if x.is_constant else self.pad(x, amounts)

    def broadcast_to(self, x: Value, shape: Sequence[Dim]) -> Value:
        x, count = self.with_rank(x, len(shape)), dims.product(shape)
        if any(dims.is_static(pair) and pair[0] not in (1, pair[1]) for pair in zip(x.shape, shape, strict=True)):
            raise Unsupported(f"{x} cannot be broadcast to {list(shape)}")
        if (
            x.array is not None
            and isinstance(count, int)
            and count <= (_MOST_DIMS if x.is_symbolic else _LARGEST_HOST_BROADCAST)
            and dims.is_static(shape)
        ):
            return self.on_host(np.broadcast_to(x.array, shape), x.dtype)  # type: ignore[arg-type]
        # A stride of 0 repeats an axis of size 1, which an unknown size may turn out to be.
        strides = [1 if have == want else dims.clamp(have - 1, 0, 1) for have, want in zip(x.shape, shape, strict=True)]
        return self.slice(x, [0] * x.rank, shape, strides)

    def tile(self, x: Value, multiples: Sequence[Dim]) -> Value:
        shape = [size * count for size, count in zip(x.shape, multiples, strict=True)]
        if x.array is not None and dims.is_static(shape) and dims.bounds(dims.product(shape))[1] <= _MOST_DIMS:
            return self.on_host(np.tile(x.array, [n if isinstance(n, int) else 1 for n in multiples]), x.dtype)
        if all(size == 1 or count == 1 for size, count in zip(x.shape, multiples, strict=True)):
            return self.broadcast_to(x, shape)
        if dims.is_static(x.shape) and x.size:
            return self.slice(x, [0] * x.rank, shape, mode="WRAP")
        for axis in (axis for axis, count in enumerate(multiples) if count != 1):  # WRAP has crashed on an empty axis.
            before, after = x.shape[:axis], x.shape[axis:]
            copies = self.broadcast_to(self.expand_dims(x, axis), [*before, multiples[axis], *after])
            x = self.reshape(copies, [*before, shape[axis], *after[1:]])
        return x

    def full(self, shape: Sequence[Dim], number: float, dtype: np.dtype) -> Value:
        return self.broadcast_to(self.constant(number, dtype), shape)

    def iota(self, count: Dim, dtype: np.dtype = int32) -> Value:
        """The integers 0, 1, ..., count - 1."""
        if isinstance(count, int) and count <= _LARGEST_HOST_IOTA:
            return self.constant(np.arange(count), dtype)
        self.along([count])
        layer = self.definition.add_fill([1], self.trt.FillOperation.LINSPACE, self.backend.dtype(dtype))
        layer.set_input(0, self.shape_tensor([count]))
        layer.set_input(1, self.tensor(self.constant(0, dtype)))
        layer.set_input(2, self.tensor(self.constant([1], dtype)))
        return self.emit(layer, [count])

    def sequence(self, count: Dim, start: Value, step: Value) -> Value:
        """`start + i * step` for `count` values of i, from two scalars."""
        result = self.iota(count, start.dtype if not start.is_float else int32)
        result = result.net.cast(result, start.dtype)
        if not (step.is_constant and step.array == 1):
            result = result * step
        return result if start.is_constant and start.array == 0 else result + start


def agreed(sizes: Sequence[Dim]) -> Dim:
    """The best known of sizes that must be equal."""
    known = {size for size in sizes if not isinstance(size, Sym)}
    if len(known) > 1:
        raise Unsupported(f"the sizes {sorted(known)} must be equal")
    return known.pop() if known else sizes[0]
