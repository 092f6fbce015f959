"""The TensorList ops, behind tf.TensorArray, tf.map_fn, tf.scan and Keras's recurrent layers."""

import numpy as np

from tftrt_dyn.converters.bounds import integer, lengths, require_indices
from tftrt_dyn.converters.tensor_list import PartialShape, TensorList
from tftrt_dyn.network import Network, Node, Unsupported, Value, dims, dtypes, int32, int64, register_converter

ALIKE = "The items have one shape, and the list is made and used up inside one engine."


def _partial_shape(shape: Value) -> PartialShape:
    return [size if dims.bounds(size)[0] >= 0 else None for size in shape.as_dims()] if shape.rank else None


def _unset(net: Network, node: Node, shape: Value, length: Value | None = None) -> TensorList:
    try:
        dtype = dtypes.stored(node["element_dtype"])
    except KeyError:  # Numpy has no such type.
        raise Unsupported("a tensor list must hold plain tensors, not variants or resources") from None
    if dtype not in (*dtypes.FLOATS, *dtypes.INTEGERS, dtypes.boolean):
        raise Unsupported(f"TensorRT has no {dtype.name} tensors")
    return TensorList(net, dtype, 0 if length is None else lengths(net, length.as_dims())[0], _partial_shape(shape))


@register_converter("TensorListReserve", limits=ALIKE)
def reserve(net: Network, node: Node, shape: Value, length: Value) -> TensorList:
    return _unset(net, node, shape, length)


@register_converter("EmptyTensorList", limits="The list has no maximum length.")
def empty(net: Network, node: Node, shape: Value, most: Value) -> TensorList:
    if integer(most, "a tensor list's maximum length") != -1:
        raise Unsupported("a tensor list must have no maximum length")
    return _unset(net, node, shape)


@register_converter("TensorListFromTensor", limits=ALIKE)
def from_tensor(net: Network, node: Node, x: Value, shape: Value) -> TensorList:
    return _unset(net, node, shape).holding(x)


@register_converter("TensorListSplit", limits="The lengths are constant and equal.")
def split(net: Network, node: Node, x: Value, shape: Value, sizes: Value) -> TensorList:
    parts = sizes.as_constant("the lengths of the parts").tolist()
    if len(set(parts)) != 1:
        raise Unsupported(f"a tensor list's items must have one shape, not the lengths {parts}")
    net.require(net.dims_equal(x.shape[0], sum(parts)), "lengths that add up to the tensor's")
    return _unset(net, node, shape).holding(net.reshape(x, [len(parts), parts[0], *x.shape[1:]]))


@register_converter("TensorListGetItem", limits=ALIKE)
def get_item(net: Network, node: Node, items: TensorList, index: Value, shape: Value) -> Value:
    items.require_index(index)
    rows = items.stacked(_partial_shape(shape))
    # TensorRT does not gather from an empty axis, even in a loop that never runs.
    return net.full(rows.shape[1:], 0, rows.dtype) if items.length == 0 else net.gather(rows, index, 0)


@register_converter("TensorListGather", limits=ALIKE)
def gather(net: Network, node: Node, items: TensorList, indices: Value, shape: Value) -> Value:
    require_indices(net, indices, [items.length])
    return net.gather(items.stacked(_partial_shape(shape)), net.reshape(indices, [indices.size]), 0)


@register_converter("TensorListStack", limits=ALIKE)
def stack(net: Network, node: Node, items: TensorList, shape: Value) -> Value:
    if node["num_elements"] != -1:
        net.require(net.dims_equal(items.length, node["num_elements"]), "a tensor list of the declared length")
    return items.stacked(_partial_shape(shape))


@register_converter("TensorListConcat", "TensorListConcatV2", limits=ALIKE)
def concat(
    net: Network, node: Node, items: TensorList, shape: Value | None = None, leading: Value | None = None
) -> tuple[Value, Value]:
    rows = items.stacked(node["element_shape"] if shape is None else _partial_shape(shape))
    if rows.rank < 2 or (leading is not None and leading.size != 0):
        raise Unsupported("the items must have an axis to join along, and no lengths of their own")
    count, length, *rest = rows.shape
    return net.reshape(rows, [count * length, *rest]), net.broadcast_to(net.from_dims(length, int64), [count])


@register_converter("TensorListSetItem", limits=ALIKE)
def set_item(net: Network, node: Node, items: TensorList, index: Value, item: Value) -> TensorList:
    return items.set(index, item, node.get("resize_if_index_out_of_bounds", False))


@register_converter("TensorListPushBack", limits="In a loop, the loop is counted and does not read the list.")
def push_back(net: Network, node: Node, items: TensorList, item: Value) -> TensorList:
    return items.push(item)


@register_converter("TensorListPopBack", limits="Not on a loop's variable.")
def pop_back(net: Network, node: Node, items: TensorList, shape: Value) -> tuple[TensorList, Value]:
    last = get_item(net, node, items, net.from_dims(items.length - 1, int32), shape)
    return items.resized(dims.maximum(items.length - 1, 0)), last


@register_converter("TensorListResize", limits="Not on a loop's variable.")
def resize(net: Network, node: Node, items: TensorList, length: Value) -> TensorList:
    return items.resized(lengths(net, length.as_dims())[0])


@register_converter("TensorListScatter", "TensorListScatterV2", limits="The list's length or the indices are given.")
def scatter(
    net: Network, node: Node, x: Value, indices: Value, shape: Value, length: Value | None = None
) -> TensorList:
    if length is None or (length.is_constant and length.array == -1):
        indices.as_constant("without the list's length, the indices")
        length = None
    return scatter_into(net, node, _unset(net, node, shape, length), x, indices)


@register_converter("TensorListScatterIntoExistingList", limits="Only constant indices may extend the list.")
def scatter_into(net: Network, node: Node, items: TensorList, x: Value, indices: Value) -> TensorList:
    if indices.is_constant:
        items = items.resized(dims.maximum(items.length, int(np.max(indices.as_constant("indices"), initial=-1)) + 1))
    require_indices(net, indices, [items.length])
    net.require(net.dims_equal(indices.size, x.shape[0]), "one index for each item")
    return items.scattered(net.reshape(indices, x.shape[:1]), x)


@register_converter("TensorListLength")
def length_of(net: Network, node: Node, items: TensorList) -> Value:
    return net.from_dims(items.length, int32)


@register_converter("TensorListElementShape")
def element_shape(net: Network, node: Node, items: TensorList) -> Value:
    sizes = -1 if items.declared is None else [-1 if size is None else size for size in items.declared]
    return net.from_dims(sizes, node["shape_type"])
