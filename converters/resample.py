"""Resizing with kernels that TensorRT lacks. Each gives weights along one axis, and `_resample` applies them."""

from collections.abc import Callable

import numpy as np

from tftrt_dyn.converters.resample_kernels import BICUBIC_STEPS, KERNELS, bicubic_table
from tftrt_dyn.converters.resize import positions, ratio, scale, target_sizes
from tftrt_dyn.network import Dim, Network, Node, Unsupported, Value, dims, float32, int32, register_converter

# For an axis, its length and the length it gets: input pixels and their weights, as [output pixels, taps] floats.
Taps = Callable[[int, Dim, Dim], tuple[Value, Value]]
_LEAST_TOTAL_WEIGHT = 1000 * np.finfo(np.float32).tiny


def _resample(net: Network, images: Value, size: Value, taps: Taps) -> Value:
    """Gathers and sums. A matrix product would be dense, and rounded to TF32."""
    x = net.cast(images, float32)
    for axis, count in enumerate(target_sizes(images, size), 1):
        length = x.shape[axis]
        pixels, weights = taps(axis - 1, length, count)
        picked = net.gather(x, _clip(net, net.cast(pixels, int32), length - 1), axis)
        x = net.reduce("SUM", picked * net.reshape(weights, [*weights.shape, *[1] * (3 - axis)]), [axis + 1])
    return x


def _clip(net: Network, x: Value, last: Dim) -> Value:
    return net.minimum(net.maximum(x, 0), last)


def _column(net: Network, count: Dim) -> Value:
    return net.expand_dims(net.iota(count, int32), 1)


def _run(net: Network, first: Value, count: Dim) -> Value:
    """`count` pixels from each of a column of first ones."""
    return first + net.cast(net.iota(count), float32)


def _normalized(net: Network, weights: Value) -> Value:
    total = net.reduce("SUM", weights, [1], keep_dims=True)
    return net.select(abs(total) < _LEAST_TOTAL_WEIGHT, 0.0, weights / total)


@register_converter("ResizeBicubic")
def resize_bicubic(net: Network, node: Node, images: Value, size: Value) -> Value:
    centres = node["half_pixel_centers"]
    table = net.constant(bicubic_table(-0.5 if centres else -0.75))

    def taps(axis: int, length: Dim, count: Dim) -> tuple[Value, Value]:
        at = positions(net, node, length, count) - 0.5 * centres
        whole = net.unary("FLOOR", at)
        weights = net.gather(table, net.cast(net.unary("ROUND", (at - whole) * BICUBIC_STEPS), int32), 0)
        pixels = _run(net, net.expand_dims(whole - 1, 1), 4)
        if centres:  # Pixels outside the image drop out. Otherwise the border stands in for them.
            weights = _normalized(net, net.select((pixels < 0) | (pixels > length - 1), 0.0, weights))
        return pixels, weights

    return _resample(net, images, size, taps)


@register_converter("ResizeArea")
def resize_area(net: Network, node: Node, images: Value, size: Value) -> Value:
    def taps(axis: int, length: Dim, count: Dim) -> tuple[Value, Value]:
        step, cells = scale(net, node, length, count), net.cast(_column(net, count), float32)
        start, end = cells * step, (cells + 1) * step
        pixels = _run(net, net.unary("FLOOR", start), dims.ceil_div(*ratio(node, length, count)) + 1)
        overlap = net.maximum(net.minimum(pixels + 1, end) - net.maximum(pixels, start), 0)
        # A spare tap repeats the last pixel, so that a NaN next door stays there.
        return net.minimum(pixels, net.unary("CEIL", end) - 1), overlap / step

    return _resample(net, images, size, taps)


@register_converter(
    "ScaleAndTranslate", limits="TensorFlow answers if a computed scale is far below the ratio of the sizes."
)
def scale_and_translate(net: Network, node: Node, images: Value, size: Value, scales: Value, shifts: Value) -> Value:
    if node["kernel_type"].lower() not in KERNELS:
        raise Unsupported(f"the kernel must be one of {', '.join(KERNELS)}, not {node['kernel_type']!r}")
    radius, kernel = KERNELS[node["kernel_type"].lower()]
    net.require(scales > 0, "a positive scale")

    def taps(axis: int, length: Dim, count: Dim) -> tuple[Value, Value]:
        step = 1 / net.narrow(scales, 0, axis, 1)
        spread = net.maximum(step, 1) if node["antialias"] else net.constant([1], float32)
        wanted = (net.cast(_column(net, count), float32) + 0.5) * step - step * net.narrow(shifts, 0, axis, 1)
        at, reach = _clip(net, wanted, length), spread * radius
        first = _clip(net, net.unary("CEIL", at - reach - 0.5), length - 1)
        last = _clip(net, net.unary("FLOOR", at + reach - 0.5), length - 1)
        if reach.is_constant:
            width = dims.minimum(2 * int(np.ceil(reach.as_constant("the scale").item())) + 1, length)
        else:  # Shapes must not depend on the scale, which tf.image.resize takes from the sizes.
            width = dims.minimum(2 * int(np.ceil(radius)) * dims.ceil_div(length, count) + 1, length)
            net.require(last - first < width, "a scale that is not far below the ratio of the sizes")
        pixels = _run(net, first, width)
        weights = kernel(net, abs((pixels + 0.5 - at) * (1 / spread)))
        return pixels, _normalized(net, net.select((pixels > last) | ~net.equal(at, wanted), 0.0, weights))

    return _resample(net, images, size, taps)
