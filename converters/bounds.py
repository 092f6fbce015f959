"""Checks of the sizes and indices that TensorFlow's kernels reject."""

from collections.abc import Sequence

from tftrt_dyn.network import Dim, Network, Unsupported, Value, dims


def lengths(net: Network, sizes: Sequence[Dim]) -> list[Dim]:
    """Sizes for a new tensor. TensorRT refuses a negative one when it works out shapes, unless data decides it."""
    if any(dims.bounds(size)[1] < 0 for size in sizes):
        raise Unsupported(f"sizes must not be negative, and these are {list(sizes)}")
    require_ceilings(net, sizes)
    from_data = [size for size in sizes if dims.uses_data(size)]
    net.require_dims([0] * len(from_data), from_data, "sizes that are not negative")
    return [dims.maximum(size, 0) if dims.uses_data(size) else size for size in sizes]


def require_ceilings(net: Network, sizes: Sequence[Dim]) -> None:
    if not all(map(net.has_ceiling, sizes)):
        raise Unsupported("a size that is computed from data needs an upper limit, such as tf.minimum gives it")


def require_indices(net: Network, indices: Value, sizes: Sequence[Dim]) -> None:
    """Leave indices outside `sizes` to TensorFlow. Several sizes go with the last axis of `indices`."""
    what = "indices that are in range"
    if indices.size == 0 or not sizes:
        return
    if indices.is_constant:
        columns = indices.as_constant(what).reshape(-1, len(sizes))
        net.require_dims([0, *(int(top) + 1 for top in columns.max(0))], [int(columns.min()), *sizes], what)
    else:
        limits = net.from_dims(sizes if len(sizes) > 1 else sizes[0], indices.dtype)
        net.require((indices > -1) & (indices < limits), what)


def integer(value: Value, what: str) -> int:
    """The one element of a constant."""
    array = value.as_constant(what)
    if array.size != 1:
        raise Unsupported(f"{what} must be one number, not {array.size}")
    return int(array.item())


def per_axis(x: Value, vector: Value, what: str) -> list[Dim]:
    items = vector.as_dims()
    if len(items) != x.rank:
        raise Unsupported(f"{what} must have one entry for each of {x.rank} axes, not {len(items)}")
    return items


def checked_broadcast(net: Network, x: Value, shape: Sequence[Dim]) -> Value:
    if len(shape) < x.rank:
        raise Unsupported(f"{x} cannot be broadcast to rank {len(shape)}")
    for have, want in zip(reversed(x.shape), reversed(shape), strict=False):
        net.require(net.dims_equal((have - 1) * (have - want), 0), "sizes that are 1 or the wanted ones")
    return net.broadcast_to(x, shape)


def fitted(size: Dim, length: Dim) -> Dim:
    """The size of a part of an axis, which is never negative and has a limit that TensorRT can see."""
    return dims.pinned(size, length) if dims.uses_data(size) and size != length else dims.maximum(size, 0)


def require_equal(net: Network, sizes: Sequence[Dim], others: Sequence[Dim], what: str) -> None:
    """For sizes that TensorFlow wants equal, where TensorRT would broadcast or reshape without complaint."""
    net.require_dims([*sizes, *others], [*others, *sizes], what)
