"""Ops that move blocks of pixels into the channels or the batch, and back."""

from tftrt_dyn.converters.windows import channels_first, in_layout, patches, spatial, window_of
from tftrt_dyn.network import Dim, Network, Node, Precision, Unsupported, Value, dims, register_converter

_CONSTANT_BLOCK = "The block shape must be constant."


@register_converter("SpaceToDepth", precision=Precision.FOLLOWS)
def space_to_depth(net: Network, node: Node, x: Value) -> Value:
    x, block = channels_first(net, node, x), node["block_size"]
    batch, channels, rows, columns = *x.shape[:2], x.shape[2] // block, x.shape[3] // block
    cells = net.transpose(net.reshape(x, [batch, channels, rows, block, columns, block]), [0, 3, 5, 1, 2, 4])
    return in_layout(net, node, net.reshape(cells, [batch, block * block * channels, rows, columns]))


@register_converter("DepthToSpace", precision=Precision.FOLLOWS)
def depth_to_space(net: Network, node: Node, x: Value) -> Value:
    x, block = channels_first(net, node, x), node["block_size"]
    batch, channels, rows, columns = x.shape[0], x.shape[1] // block**2, *x.shape[2:]
    cells = net.transpose(net.reshape(x, [batch, block, block, channels, rows, columns]), [0, 3, 4, 1, 5, 2])
    return in_layout(net, node, net.reshape(cells, [batch, channels, rows * block, columns * block]))


@register_converter("SpaceToBatchND", precision=Precision.FOLLOWS, limits=_CONSTANT_BLOCK)
def space_to_batch_nd(net: Network, node: Node, x: Value, block_shape: Value, paddings: Value) -> Value:
    blocks = _blocks(block_shape)
    x, count = net.pad(x, _margins(net, x, paddings)), len(blocks)
    batch, rest = x.shape[0], x.shape[count + 1 :]
    sizes = [size // block for size, block in zip(x.shape[1:], blocks, strict=False)]
    pairs = [size for pair in zip(sizes, blocks, strict=True) for size in pair]
    cells = net.reshape(x, [batch, *pairs, dims.product(rest)])
    cells = net.transpose(cells, [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), -1])
    return net.reshape(cells, [dims.product(blocks) * batch, *sizes, *rest])


@register_converter("BatchToSpaceND", precision=Precision.FOLLOWS, limits=_CONSTANT_BLOCK)
def batch_to_space_nd(net: Network, node: Node, x: Value, block_shape: Value, crops: Value) -> Value:
    blocks = _blocks(block_shape)
    count = len(blocks)
    batch, sizes, rest = x.shape[0] // dims.product(blocks), x.shape[1 : count + 1], x.shape[count + 1 :]
    cells = net.reshape(x, [*blocks, batch, *sizes, dims.product(rest)])
    cells = net.transpose(cells, [count, *(axis for at in range(count) for axis in (count + 1 + at, at)), -1])
    whole = net.reshape(cells, [batch, *(size * block for size, block in zip(sizes, blocks, strict=True)), *rest])
    return net.pad(whole, [(-before, -after) for before, after in _margins(net, x, crops)], "STRICT_BOUNDS")


@register_converter("SpaceToBatch", "BatchToSpace", precision=Precision.FOLLOWS)
def square_blocks(net: Network, node: Node, x: Value, margins: Value) -> Value:
    convert = space_to_batch_nd if node.op == "SpaceToBatch" else batch_to_space_nd
    return convert(net, node, x, net.constant([node["block_size"]] * 2), margins)


@register_converter("ExtractImagePatches", "ExtractVolumePatches", precision=Precision.FOLLOWS)
def extract_patches(net: Network, node: Node, x: Value) -> Value:
    window = window_of(node, spatial(node, node["ksizes"], "the patch size"), dilations=node.get("rates"))
    cells = patches(net, x, window)
    return net.reshape(cells, [*cells.shape[:-2], dims.product(cells.shape[-2:])])


def _blocks(block_shape: Value) -> list[int]:
    blocks = block_shape.as_constant("the block shape").tolist()
    if min(blocks, default=0) < 1:
        raise Unsupported(f"the block shape must be positive, not {blocks}")
    return blocks


def _margins(net: Network, x: Value, amounts: Value) -> list[tuple[Dim, Dim]]:
    """Paddings or crops, for every axis of `x`."""
    flat = amounts.as_dims()
    net.require_dims([0] * len(flat), flat, "paddings and crops that are not negative")
    flat = [0, 0, *(dims.maximum(amount, 0) for amount in flat), *[0] * (2 * x.rank - 2 - len(flat))]
    return list(zip(flat[::2], flat[1::2], strict=True))
