"""Bilinear and nearest-neighbour resizing, and TensorFlow's mapping from output pixels to input pixels."""

from tftrt_dyn.network import (
    Dim,
    Network,
    Node,
    Precision,
    Unsupported,
    Value,
    dims,
    float32,
    int32,
    register_converter,
)


def target_sizes(images: Value, size: Value) -> list[Dim]:
    sizes = size.as_dims()
    if any(dims.bounds(each)[1] < 1 for each in (*sizes, *images.shape[1:3])):
        raise Unsupported(f"sizes must be positive, not {list(images.shape[1:3])} and {sizes}")
    return sizes


def as_float(net: Network, size: Dim) -> Value:
    return net.cast(net.from_dims(size), float32)


def scale(net: Network, node: Node, length: Dim, count: Dim) -> Value:
    """Input pixels for each output pixel, in float32."""
    corner = dims.clamp(count - 1, 0, 1) if node["align_corners"] else 0
    return as_float(net, length - corner) / as_float(net, count - corner)


def positions(net: Network, node: Node, length: Dim, count: Dim) -> Value:
    """Where each output pixel lies in the input. With half-pixel centres, that is measured from the edge."""
    steps = net.cast(net.iota(count), float32)
    return (steps + 0.5 if node.get("half_pixel_centers") else steps) * scale(net, node, length, count)


@register_converter("ResizeBilinear", precision=Precision.FOLLOWS)
def resize_bilinear(net: Network, node: Node, images: Value, size: Value) -> Value:
    pixels = net.move_axis(net.cast(images, net.float), -1, 1)  # TensorFlow returns float32 whatever comes in.
    kind = "ALIGN_CORNERS" if node["align_corners"] else "HALF_PIXEL" if node["half_pixel_centers"] else "ASYMMETRIC"
    return net.move_axis(net.resize(pixels, target_sizes(images, size), "LINEAR", kind), 1, -1)  # type: ignore[arg-type]


@register_converter("ResizeNearestNeighbor", precision=Precision.FOLLOWS)
def resize_nearest(net: Network, node: Node, images: Value, size: Value) -> Value:
    sizes, lengths = target_sizes(images, size), images.shape[1:3]
    factors = [_whole_factor(length, count) for length, count in zip(lengths, sizes, strict=True)]
    # The layer serves where rounding cannot matter: the scale is exact in binary, or no sample is near a border.
    binary = all(factor.bit_count() == 1 for factor in factors)
    if images.is_float and all(factors) and not node["align_corners"] and (binary or node["half_pixel_centers"]):
        resized = net.resize(net.move_axis(images, -1, 1), sizes, "NEAREST", "ASYMMETRIC" if binary else "HALF_PIXEL")
        return net.move_axis(resized, 1, -1)
    for axis, (length, count) in enumerate(zip(lengths, sizes, strict=True), 1):
        if count != length:
            images = net.gather(images, _nearest(net, node, length, count), axis)
    return images


def _whole_factor(length: Dim, count: Dim) -> int:
    """`count / length` if that is one whole number for every input, and otherwise 0."""
    factor = count // length
    return factor if isinstance(factor, int) and factor * length == count else 0


def _nearest(net: Network, node: Node, length: Dim, count: Dim) -> Value:
    at = positions(net, node, length, count)
    # Rounds halves up. Adding 0.5 in float32 would round the position a second time.
    indices = (net.cast(at * 2, int32) + 1) // 2 if node["align_corners"] else net.cast(at, int32)
    return net.minimum(indices, length - 1)
