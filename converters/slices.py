"""Slice, StridedSlice and its update, for bounds that are constants, come from shapes or come from data."""

from collections.abc import Sequence
from typing import NamedTuple

from tftrt_dyn.converters.bounds import checked_broadcast, fitted, per_axis
from tftrt_dyn.network import Dim, Network, Node, Precision, Unsupported, Value, dims, int64, register_converter

_INSIDE = "a slice that lies inside the tensor"


class Span(NamedTuple):
    """What a slice takes of one axis."""

    start: Dim
    size: Dim
    stride: Dim = 1


@register_converter("Slice", precision=Precision.FOLLOWS)
def slice_(net: Network, node: Node, x: Value, begin: Value, size: Value) -> Value:
    starts, counts = per_axis(x, begin, "begin"), per_axis(x, size, "size")
    spans, is_inside = [], True
    for start, count, length in zip(starts, counts, x.shape, strict=True):
        taken = dims.if_negative(count, length - start, count)
        low, high = [0, -1, 0, start + taken], [start, count, taken, length]
        net.require_dims(low, high, _INSIDE, harmless=True)
        is_inside &= dims.always_ordered(low, high)
        spans.append(Span(start, fitted(taken, length)))
    return _take(net, x, spans, is_inside)


@register_converter("StridedSlice", precision=Precision.FOLLOWS)
def strided_slice(net: Network, node: Node, x: Value, begin: Value, end: Value, strides: Value) -> Value:
    spans, shape = _parse(net, node, x, begin, end, strides)
    return net.reshape(_take(net, x, spans), shape)


@register_converter("TensorStridedSliceUpdate", precision=Precision.FOLLOWS)
def strided_slice_update(
    net: Network, node: Node, x: Value, begin: Value, end: Value, strides: Value, update: Value
) -> Value:
    spans, shape = _parse(net, node, x, begin, end, strides)
    update = net.reshape(checked_broadcast(net, update, shape), [span.size for span in spans])
    if update.size == 0:
        return x
    # Each element of `x` looks up its place in the update, so nothing is ever written out of bounds.
    covered = net.constant(True)
    for axis, (span, length) in enumerate(zip(spans, x.shape, strict=True)):
        if span != (0, length, 1):
            step = dims.maximum(dims.maximum(span.stride, -span.stride), 1)
            offset = (net.iota(length, int64) - span.start) * dims.if_negative(span.stride, -1, 1)
            at = offset // step
            inside = net.equal(at * step, offset) & (at > -1) & (at < span.size)
            covered = covered & net.reshape(inside, [length, *[1] * (x.rank - 1 - axis)])
            spare = [(0, int(other == axis and dims.bounds(span.size)[0] < 1)) for other in range(x.rank)]
            update = net.gather(net.pad(update, spare), net.select(inside, at, 0), axis)
    return net.select(covered, update, x)


def _parse(
    net: Network, node: Node, x: Value, begin: Value, end: Value, strides: Value
) -> tuple[list[Span], list[Dim]]:
    """A span for each axis of `x`, and the shape of the result."""
    entries = list(zip(begin.as_dims(), end.as_dims(), strides.as_dims(), strict=True))

    def has(mask: str, index: int) -> bool:
        return bool(node[f"{mask}_mask"] >> index & 1)

    named = sum(not has("ellipsis", index) and not has("new_axis", index) for index in range(len(entries)))
    if named > x.rank:
        raise Unsupported(f"{named} indices are too many for rank {x.rank}")
    spans: list[Span] = []
    shape: list[Dim] = []
    for index, (first, last, stride) in enumerate(entries):
        rest = x.shape[len(spans) :]
        if has("ellipsis", index):
            spans += [Span(0, length) for length in rest[: x.rank - named]]
            shape += rest[: x.rank - named]
        elif has("new_axis", index):
            shape.append(1)
        elif has("shrink_axis", index):
            net.require_dims([1], [stride], "a positive stride beside a single index")
            spans.append(_index(net, first, rest[0]))
        else:
            limits = None if has("begin", index) else first, None if has("end", index) else last
            spans.append(_span(net, *limits, stride, rest[0]))
            shape.append(spans[-1].size)
    rest = x.shape[len(spans) :]
    return [*spans, *(Span(0, length) for length in rest)], [*shape, *rest]


def _span(net: Network, first: Dim | None, last: Dim | None, stride: Dim, length: Dim) -> Span:
    """Python's `first:last:stride`."""
    if net.in_body and first is not None and last is not None and isinstance(stride, int) and stride > 0:
        # No size may depend on a loop's counter, so a moving window such as x[i:i + 3] is not clamped.
        width = last - first
        if dims.uses_data(first) and not dims.uses_data(width):
            net.require_dims([0, first, last], [first, last, length], _INSIDE)
            return Span(first, dims.ceil_div(dims.maximum(width, 0), stride), stride)
    step = dims.maximum(stride, -stride)
    net.require_dims([1], [step], "a stride that is not 0")
    step = dims.maximum(step, 1)
    first, last = (
        dims.clamp(at, -length - 1, length) if at is not None and dims.uses_data(at) else at for at in (first, last)
    )

    # Each end is clamped on one side only, which keeps sizes simple: x[1:] and x[:-1] get the same symbol.
    def low(at: Dim | None, least: int) -> Dim:
        return least if at is None else dims.if_negative(at, dims.maximum(at + length, least), at)

    def high(at: Dim | None, most: Dim) -> Dim:
        return most if at is None else dims.if_negative(at, at + length, dims.minimum(at, most))

    start = dims.if_negative(stride, high(first, length - 1), low(first, 0))
    distance = dims.if_negative(stride, start - low(last, -1), high(last, length) - start)
    size = fitted(dims.ceil_div(distance, step), length)
    return Span(0, 0) if size == 0 else Span(dims.clamp(start, 0, length), size, stride)


def _index(net: Network, at: Dim, length: Dim) -> Span:
    at = dims.if_negative(at, at + length, at)
    # TensorRT checks an index that follows from shapes by itself, which spares x[:, 0] a guard.
    if dims.uses_data(at) or dims.is_static([at, length]):
        net.require_dims([0, at + 1], [at, length], _INSIDE)
    return Span(at, 1)


def _take(net: Network, x: Value, spans: Sequence[Span], is_inside: bool = True) -> Value:
    spans = list(spans)
    for axis, span in enumerate(spans):
        # A gather keeps the start on the GPU, where a slice would make a shape tensor of it.
        # And TensorRT-RTX has misread a fused slice that skips backwards, and has crashed on an empty backward one.
        stride, is_whole = dims.bounds(span.stride)[1], span.size == x.shape[axis]
        is_risky = stride < -1 or (stride == -1 and dims.bounds(span.size)[0] < 1 and not is_whole)
        if (dims.uses_data(span.start) or is_risky) and not dims.uses_data(span.size):
            x, spans[axis] = net.gather(x, _positions(net, span), axis), Span(0, span.size)
    starts, sizes, strides = ([span[field] for span in spans] for field in range(3))
    return net.slice(x, starts, sizes, strides, "STRICT_BOUNDS" if is_inside else "FILL")


def _positions(net: Network, span: Span) -> Value:
    return net.sequence(span.size, net.from_dims(span.start), net.from_dims(span.stride))
