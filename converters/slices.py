"""Slice, StridedSlice and its update, for bounds that are constants, come from shapes or come from data."""

from collections.abc import Sequence
from typing import NamedTuple

from tftrt_dyn.converters.bounds import checked_broadcast, lengths, per_axis
from tftrt_dyn.network import Dim, Network, Node, Precision, Unsupported, Value, dims, int64, register_converter


class Span(NamedTuple):
    """What a slice takes of one axis."""

    start: Dim
    size: Dim
    stride: Dim = 1


@register_converter("Slice", precision=Precision.FOLLOWS)
def slice_(net: Network, node: Node, x: Value, begin: Value, size: Value) -> Value:
    spans = []
    for start, count, length in zip(per_axis(x, begin, "begin"), per_axis(x, size, "size"), x.shape, strict=True):
        # A size of -1 takes the rest. Anything less stays negative, and is refused.
        count = count + (dims.clamp(count, -2, -1) + 2 - dims.clamp(count + 1, 0, 1)) * (length - start + 1)
        spans.append(_inside(net, Span(start, *lengths(net, [count])), length))
    return _take(net, x, spans)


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
            spans.append(_inside(net, Span(dims.if_negative(first, first + rest[0], first), 1), rest[0]))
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
            net.require_dims([0, first, last], [first, last, length], "a window that lies inside the tensor")
            return Span(first, dims.ceil_div(dims.maximum(width, 0), stride), stride)
    step = dims.maximum(stride, -stride)
    net.require_dims([1], [step], "a stride that is not 0")
    step = dims.maximum(step, 1)

    # Each end is clamped on one side only, which keeps sizes simple: x[1:] and x[:-1] get the same symbol.
    def low(at: Dim | None, least: int) -> Dim:
        return least if at is None else dims.if_negative(at, dims.maximum(at + length, least), at)

    def high(at: Dim | None, most: Dim) -> Dim:
        return most if at is None else dims.if_negative(at, at + length, dims.minimum(at, most))

    start = dims.if_negative(stride, high(first, length - 1), low(first, 0))
    distance = dims.if_negative(stride, start - low(last, -1), high(last, length) - start)
    size = dims.maximum(dims.ceil_div(distance, step), 0)
    return Span(0, 0) if size == 0 else Span(dims.clamp(start, 0, length), size, stride)


def _inside(net: Network, span: Span, length: Dim) -> Span:
    """A span that TensorFlow rejects, and does not clamp, if it leaves the axis."""
    low, high = [0, span.start + span.size], [span.start, length]
    if not any(map(dims.uses_data, span)) and not dims.is_static([*low, *high]):
        return span  # TensorRT checks this one itself, when it works out shapes.
    net.require_dims(low, high, "a slice that lies inside the tensor")
    if not dims.uses_data(span.size):
        return span
    start = dims.clamp(span.start, 0, length)
    return Span(start, dims.minimum(span.size, length - start))


def _take(net: Network, x: Value, spans: Sequence[Span]) -> Value:
    spans = list(spans)
    for axis, span in enumerate(spans):
        # A gather keeps the start on the GPU, where a slice would make a shape tensor of it.
        if dims.uses_data(span.start) and not dims.uses_data(span.size):
            x, spans[axis] = net.gather(x, _positions(net, span), axis), Span(0, span.size)
    return net.slice(x, *([span[field] for span in spans] for field in range(3)))


def _positions(net: Network, span: Span) -> Value:
    return net.sequence(span.size, net.from_dims(span.start), net.from_dims(span.stride))
