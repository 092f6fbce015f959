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


def ratio(node: Node, length: Dim, count: Dim) -> tuple[Dim, Dim]:
    """Input pixels for each output pixel, as a numerator and a denominator."""
    corner = dims.clamp(count - 1, 0, 1) if node["align_corners"] else 0
    return length - corner, count - corner


def scale(net: Network, node: Node, length: Dim, count: Dim) -> Value:
    """`ratio` in float32, as TensorFlow has it."""
    numerator, denominator = (net.cast(net.from_dims(size), float32) for size in ratio(node, length, count))
    return numerator / denominator


def positions(net: Network, node: Node, length: Dim, count: Dim) -> Value:
    """Where each output pixel lies in the input. With half-pixel centres, that is measured from the edge."""
    steps = net.cast(net.iota(count), float32)
    return (steps + 0.5 if node.get("half_pixel_centers") else steps) * scale(net, node, length, count)


@register_converter("ResizeBilinear", precision=Precision.FOLLOWS)
def resize_bilinear(net: Network, node: Node, images: Value, size: Value) -> Value:
    pixels = net.cast(images, net.float)  # TensorFlow returns float32 whatever comes in.
    return bilinear(net, pixels, size, node["align_corners"], node["half_pixel_centers"])


def bilinear(net: Network, images: Value, size: Value, corners: bool, centres: bool = False) -> Value:
    pixels, sizes = net.move_axis(images, -1, 1), target_sizes(images, size)
    resized = net.resize(
        pixels, sizes, "LINEAR", "ALIGN_CORNERS" if corners else "HALF_PIXEL" if centres else "ASYMMETRIC"
    )
    return net.move_axis(resized, 1, -1)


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
