"""Take tensor lists into and out of loops and conditionals, which carry only tensors."""

from collections.abc import Sequence

from tftrt_dyn.converters.tensor_list import TensorList
from tftrt_dyn.network import Dim, Graph, Network, Value

Carried = Value | TensorList


def tensors_of(items: Sequence[Carried], like: Sequence[Carried] | None = None) -> list[Value]:
    """The tensor behind each item. A list with nothing in it yet takes its items' shape from its partner in `like`."""
    return [
        item if isinstance(item, Value) else item.stacked(item_shape(partner))
        for item, partner in zip(items, like or items, strict=True)
    ]


def rebuilt(tensors: Sequence[Value], like: Sequence[Carried]) -> list[Carried]:
    """The reverse of `tensors_of`."""
    return [x if isinstance(old, Value) else old.holding(x) for x, old in zip(tensors, like, strict=True)]


def item_shape(item: Carried) -> Sequence[Dim] | None:
    return item.shape if isinstance(item, Value) else item.item_shape()


def rehearse(net: Network, body: Graph, arguments: Sequence[Carried]) -> list[Carried]:
    """Convert a body only to see what it puts into its lists. Nothing reads these layers' data, so they never run."""
    with net.only_if(net.constant(False)):
        return net.call(body, arguments)
