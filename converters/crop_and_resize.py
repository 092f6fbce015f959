"""CropAndResize, as gathers at TensorFlow's own float32 coordinates."""

from typing import NamedTuple

import numpy as np

from tftrt_dyn.network import Dim, Network, Node, Value, dims, float32, int32, register_converter

_LARGEST = float(np.finfo(float32).max)


class Samples(NamedTuple):
    """Where each box's crop reads along one image axis. All are [boxes, crop length]."""

    inside: Value
    below: Value
    above: Value
    fraction: Value


def rounded(net: Network, product: Value) -> Value:
    """Keeps a product from merging with a later sum into one operation, which would round differently."""
    return net.minimum(product, _LARGEST)


def _samples(net: Network, start: Value, stop: Value, length: Dim, count: Dim) -> Samples:
    # The last bit matters: it decides whether a box that ends at 1.0 extrapolates in its last row.
    last = length - 1
    span = (stop - start) * last
    # TensorRT would multiply by the reciprocal of a divisor that it knew to be the same for all boxes.
    step = span / net.select(span < _LARGEST, net.cast(net.from_dims(dims.maximum(count - 1, 1)), float32), 1)
    at = rounded(net, start * last) + rounded(net, step * net.cast(net.iota(count), float32))
    if dims.bounds(count)[0] < 2:
        at = net.select(net.dims_equal(count, 1), rounded(net, (start + stop) * last) * 0.5, at)
    inside = (at >= 0) & (at <= last)
    at = net.select(inside, at, 0)
    below = net.unary("FLOOR", at)
    return Samples(inside, net.cast(below, int32), net.cast(net.unary("CEIL", at), int32), at - below)


@register_converter("CropAndResize")
def crop_and_resize(net: Network, node: Node, images: Value, boxes: Value, owners: Value, size: Value) -> Value:
    batch, height, width, channels = images.shape
    crop_height, crop_width = size.as_dims()
    net.require_dims([1] * 4, [height, width, crop_height, crop_width], "images and crops of at least one pixel")
    net.require((owners >= 0) & (owners < batch), "box indices within the batch")
    net.require(abs(boxes) < _LARGEST, "finite boxes")
    top, left, bottom, right = (net.narrow(boxes, 1, index, 1) for index in range(4))
    y = _samples(net, top, bottom, height, dims.maximum(crop_height, 1))
    x = _samples(net, left, right, width, dims.maximum(crop_width, 1))
    count = boxes.shape[0]
    y = Samples(*(net.reshape(part, [count, part.shape[1], 1]) for part in y))
    x = Samples(*(net.expand_dims(part, 1) for part in x))
    net.along([batch])
    pixels = net.reshape(images, [batch * height * width, channels])
    first_row = net.reshape(owners, [count, 1, 1]) * height

    def read(row: Value, column: Value) -> Value:
        return net.cast(net.gather(pixels, (first_row + row) * width + column, 0), float32)

    def between(a: Value, b: Value, fraction: Value) -> Value:
        return a + (b - a) * net.expand_dims(fraction, -1)

    if node["method"] == "nearest":
        crops = read(*(net.select(axis.fraction < 0.5, axis.below, axis.above) for axis in (y, x)))
    else:
        upper, lower = (between(read(row, x.below), read(row, x.above), x.fraction) for row in (y.below, y.above))
        crops = between(upper, lower, y.fraction)
    return net.select(net.expand_dims(y.inside & x.inside, -1), crops, node["extrapolation_value"])
