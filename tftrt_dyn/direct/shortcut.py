"""Decide for each call of a loaded function whether it goes straight to the engine, or through the graph."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.eager import context, record
from tensorflow.python.framework.ops import EagerTensor

from tftrt_dyn.direct import ways
from tftrt_dyn.direct.arguments import NotTensors, form_of, input_order
from tftrt_dyn.direct.whole import whole_engine
from tftrt_dyn.runtime.door import Door

_MOST_FORMS = 64


class Route(NamedTuple):
    way: Callable[[Sequence[Any]], list[Any] | None]
    inputs: list[int]  # The leaf of the arguments for each of the engine's inputs.
    outputs: list[int]
    pack: Callable[[list[Any]], Any]


class Shortcut:
    """The graph keeps all but success: it loads and holds the engine, and it counts, warns, falls back and raises."""

    def __init__(self) -> None:
        self._routes: dict[Hashable, Route | None] = {}

    def call(self, function: Any, by_graph: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        eager, leaves = context.context(), list[Any]()
        try:
            is_plain = eager.executing_eagerly() and not record.could_possibly_record()
            form = is_plain and (eager.device_name, form_of(args, leaves), form_of(kwargs, leaves))
        except NotTensors:
            form = False
        route = self._routes.get(form)
        if route and (outputs := route.way([leaves[at] for at in route.inputs])):
            return route.pack([outputs[at] for at in route.outputs])
        is_new = form and form not in self._routes and len(self._routes) < _MOST_FORMS
        if is_new:
            route = _find_route(getattr(function, "concrete_functions", [function])[0], args, kwargs, leaves)
        # TensorFlow would copy arrays to the GPU, and the engine would then prepare for tensors that never come again.
        with tf.device(ways.HOST) if route and isinstance(route.way, ways.OnHost) else contextlib.nullcontext():
            results = by_graph(function, *args, **kwargs)
        if is_new:
            self._routes[form] = route
        return results


def _find_route(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], leaves: Sequence[Any]) -> Route | None:
    whole, manifest = whole_engine(function), function.captured_inputs[-1]
    # An array goes where a device scope says.
    scope = context.context().device_name or ways.HOST
    devices = {leaf.backing_device if type(leaf) is EagerTensor else scope for leaf in leaves}
    if not whole or type(manifest) is not EagerTensor or len(devices) != 1:
        return None
    [device] = devices
    has_only_tensors = all(type(leaf) is EagerTensor for leaf in leaves) and not whole.op.get_attr("shape_positions")
    if not (device == ways.HOST or (device.startswith(ways.LOCAL) and has_only_tensors)):
        return None
    if (order := input_order(function, args, kwargs)) is None:
        return None
    door = Door(manifest.numpy(), whole.op.get_attr("checksum").decode())
    parts = door, whole.op, [function.inputs[at] for at in whole.inputs]
    way = ways.OnHost(*parts) if device == ways.HOST else ways.OnDevice(*parts, device)
    return Route(way, [order[at] for at in whole.inputs], whole.outputs, function.function_type.pack_output)
