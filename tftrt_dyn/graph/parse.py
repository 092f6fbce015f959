"""Protobuf functions to graphs, with every call inlined."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tftrt_dyn.graph import ops
from tftrt_dyn.graph.ir import Graph, Node, Ref, Spec, make_node, placeholder

Library = Mapping[str, Any]  # FunctionDefs by name.

# Every other private attribute is a hint about the original graph, or names a node that may be gone.
_KEPT_PRIVATE_ATTRS = ("_lower_using_switch_merge", "_kernel")


def library_of(graph_def: Any) -> dict[str, Any]:
    return {function.signature.name: function for function in graph_def.library.function}


def callee(node_def: Any, library: Library) -> Any | None:
    """The function that a node calls directly, if any."""
    return library.get(node_def.attr["f"].func.name if node_def.op in ops.CALLS else node_def.op)


def argument_specs(function: Any) -> list[Spec]:
    declared = function.attr["_input_shapes"].list.shape if "_input_shapes" in function.attr else []
    specs = []
    for index, arg in enumerate(function.signature.input_arg):
        attrs = function.arg_attr[index].attr if index in function.arg_attr else {}
        shapes = attrs["_output_shapes"].list.shape if "_output_shapes" in attrs else declared[index : index + 1]
        specs.append(Spec(tf.as_dtype(arg.type), ops.decode_shape(shapes[0]) if shapes else None))
    return specs


def parse_function(function: Any, library: Library, prefix: str = "") -> Graph:
    graph = Graph()
    for arg, spec in zip(function.signature.input_arg, argument_specs(function), strict=True):
        graph.inputs.append(graph.add(placeholder(prefix + arg.name, spec)).node)
    graph.outputs, graph.effects = _inline(graph, function, library, prefix, [Ref(name) for name in graph.inputs], [])
    graph.prune()
    return graph


def add_node(graph: Graph, node_def: Any, library: Library, name: str, inputs: list[Ref], controls: list[str]) -> None:
    """Add one node. A call becomes its function's nodes, and an IdentityN that carries the call's name."""
    if (function := callee(node_def, library)) is not None:
        results, effects = _inline(graph, function, library, name + "/", inputs, controls)
        specs = [Spec(tf.as_dtype(arg.type)) for arg in function.signature.output_arg]
        node = make_node(name, "IdentityN" if specs else "NoOp", results, specs, T=[spec.dtype for spec in specs])
        node.controls = effects + controls
        graph.add(node)
        return

    attrs = ops.default_attrs(node_def.op) | {
        key: attr for key, attr in node_def.attr.items() if not key.startswith("_") or key in _KEPT_PRIVATE_ATTRS
    }
    dtypes = [dtype for _, dtype in ops.output_ports(node_def.op, attrs)]
    shapes = ops.decode_attr(node_def.attr["_output_shapes"]) if "_output_shapes" in node_def.attr else []
    if node_def.op == "ExtractVolumePatches":  # TensorFlow infers one axis too few when sizes are unknown.
        shapes = []
    specs = [Spec(dtype, shapes[port] if len(shapes) == len(dtypes) else None) for port, dtype in enumerate(dtypes)]
    node = Node(name, node_def.op, inputs, specs, attrs, controls, device=node_def.device)
    if node.op == "Const" and dtypes[0].is_numpy_compatible:
        node.value = tf.make_ndarray(attrs["value"].tensor)
        node.attrs, node.outputs = {}, [Spec(dtypes[0], node.value.shape)]
    names = ops.called_functions({key: attrs.pop(key) for key in ops.BODY_ATTRS.get(node.op, ())})
    node.bodies = [parse_function(library[body], library, f"{name}/body{index}/") for index, body in enumerate(names)]
    graph.add(node)


def _inline(
    graph: Graph, function: Any, library: Library, prefix: str, arguments: Sequence[Ref], controls: list[str]
) -> tuple[list[Ref], list[str]]:
    """Copy a function's nodes into `graph`. Returns its results and the nodes that must run."""
    tensors = {arg.name: ref for arg, ref in zip(function.signature.input_arg, arguments, strict=True)}
    nodes = {name: ref.node for name, ref in tensors.items()}
    for node_def in function.node_def:
        name = nodes[node_def.name] = prefix + node_def.name
        if node_def.op in library:
            ports = [f"{arg.name}:0" for arg in library[node_def.op].signature.output_arg]
        else:
            ports = [
                port for port, _ in ops.output_ports(node_def.op, ops.default_attrs(node_def.op) | {**node_def.attr})
            ]
        tensors |= {f"{node_def.name}:{port}": Ref(name, index) for index, port in enumerate(ports)}

    effects = [nodes[name] for name in function.control_ret.values()]
    for node_def in function.node_def:
        inputs = [tensors[tensor] for tensor in node_def.input if not tensor.startswith("^")]
        waits_for = [nodes[tensor[1:]] for tensor in node_def.input if tensor.startswith("^")]
        is_call = callee(node_def, library) is not None
        if is_call or ops.is_stateful(node_def.op):
            waits_for += controls
            # Functions written without control outputs run every stateful op.
            if not function.control_ret and node_def.op not in ("ReadVariableOp", "ResourceGather"):
                effects += [nodes[node_def.name]] if function.signature.is_stateful else []
        add_node(graph, node_def, library, nodes[node_def.name], inputs, waits_for)
    return [tensors[function.ret[arg.name]] for arg in function.signature.output_arg], effects
