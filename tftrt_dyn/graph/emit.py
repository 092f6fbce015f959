"""Graphs back to protobuf nodes and functions."""

from __future__ import annotations

import hashlib
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef, FunctionDefLibrary
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tftrt_dyn.graph import ops
from tftrt_dyn.graph.ir import Graph, Node, Ref, Spec, make_node

_NODE_PREFIX = "model/"  # Keeps node names apart from argument names.


def shapes_attr(specs: Sequence[Spec]) -> Any:
    return ops.encode_attr([tf.TensorShape(spec.shape) for spec in specs])


def anchored_outputs(graph: Graph) -> list[Ref]:
    """Add an identity for each output that waits for the effects, so that fetching any output runs them."""
    results = []
    for index, ref in enumerate(graph.outputs):
        identity = make_node(f"tftrt_dyn_result{index}", "Identity", [ref], [graph.spec(ref)], T=graph.spec(ref).dtype)
        identity.controls = list(graph.effects)
        if "_class" in graph.nodes[ref.node].attrs:
            identity.attrs["_class"] = graph.nodes[ref.node].attrs["_class"]
        results.append(graph.add(identity))
    return results


class Emitter:
    """Collects in `library` the functions that the emitted nodes call."""

    def __init__(self) -> None:
        self.library = FunctionDefLibrary()
        # TensorFlow keeps one library for a process, so the functions of two models must not share a name.
        self._stem = f"tftrt_dyn_{uuid.uuid4().hex[:12]}"
        self._count = 0
        self._bodies: dict[bytes, str] = {}

    def top_level(self, graph: Graph, prefix: str, inputs: Mapping[str, Ref]) -> Iterator[Any]:
        """Nodes for a GraphDef, whose tensors `inputs` stand for the Placeholders."""
        names = {node.name: inputs[node.name].node if node.name in inputs else prefix + node.name for node in graph}
        tensors = {
            ref: str(inputs.get(node.name, Ref(names[node.name], ref.port))) for node in graph for ref in node.refs
        }
        return (self._node(node, names, tensors) for node in graph if node.name not in inputs)

    def function(self, graph: Graph, argument_names: Sequence[str] = ()) -> Any:
        self._count += 1
        function = FunctionDef()
        signature = function.signature
        signature.name = f"{self._stem}_function_{self._count}"
        signature.is_stateful = any(node.has_effects for node in graph)
        arguments = dict(
            zip(graph.inputs, argument_names or (f"arg{i}" for i in range(len(graph.inputs))), strict=True)
        )
        names = {node.name: arguments.get(node.name, _NODE_PREFIX + node.name) for node in graph}
        tensors = {Ref(name): argument for name, argument in arguments.items()}
        for index, (argument, spec) in enumerate(zip(arguments.values(), graph.input_specs, strict=True)):
            signature.input_arg.add(name=argument, type=spec.dtype.as_datatype_enum)
            function.arg_attr[index].attr["_output_shapes"].CopyFrom(shapes_attr([spec]))
        nodes = [node for node in graph if node.name not in arguments]
        for node in nodes:
            ports = ops.output_ports(node.op, self._typed_attrs(node))
            tensors |= {ref: f"{names[node.name]}:{port}" for ref, (port, _) in zip(node.refs, ports, strict=True)}
        function.node_def.extend(self._node(node, names, tensors) for node in nodes)
        for index, ref in enumerate(graph.outputs):
            signature.output_arg.add(name=f"tftrt_dyn_output{index}", type=graph.spec(ref).dtype.as_datatype_enum)
            function.ret[f"tftrt_dyn_output{index}"] = tensors[ref]
        for name in dict.fromkeys(names[name] for name in graph.effects if name not in arguments):
            signature.control_output.append(name)
            function.control_ret[name] = name
        return function

    def _body(self, graph: Graph, is_call: bool) -> str:
        """The name of its function. Equal bodies share one, since Python traces each function at load time."""
        function = self.function(graph)
        name, function.signature.name = function.signature.name, ""
        if is_call:
            function.attr["_noinline"].b = True
        key = hashlib.sha256(function.SerializeToString(deterministic=True)).digest()
        if self._bodies.setdefault(key, name) == name:
            function.signature.name = name
            self.library.function.append(function)
        return self._bodies[key]

    def _node(self, node: Node, names: Mapping[str, str], tensors: Mapping[Ref, str]) -> Any:
        attrs = self._typed_attrs(node) | {"_output_shapes": shapes_attr(node.outputs)}
        if node.value is not None:
            attrs["value"] = ops.AttrValue(tensor=tf.make_tensor_proto(node.value, node.outputs[0].dtype))
        if "_class" in attrs:
            attrs["_class"] = ops.encode_attr([f"loc:@{names[name]}" for name in node["_class"]])
        called = [{"name": self._body(body, is_call=node.op in ops.CALLS)} for body in node.bodies]
        if node.op.endswith("Case"):
            attrs["branches"] = ops.AttrValue(list={"func": called})
        else:
            keys = ops.BODY_ATTRS.get(node.op, ("f",))
            attrs |= {key: ops.AttrValue(func=func) for key, func in zip(keys, called, strict=False)}
        inputs = [*(tensors[ref] for ref in node.inputs), *(f"^{names[name]}" for name in node.controls)]
        return NodeDef(name=names[node.name], op=node.op, input=inputs, device=node.device, attr=attrs)

    def _typed_attrs(self, node: Node) -> dict[str, Any]:
        """A node's attributes, with the types that edits to its bodies may have changed."""
        results = [spec.dtype for spec in node.outputs]
        derived: dict[str, Any] = {}
        if node.value is not None:
            derived = {"dtype": results[0]}
        elif node.op in ops.LOOPS:
            derived = {"T": results}
        elif node.bodies:
            derived = {"Tin": [spec.dtype for spec in node.bodies[0].input_specs], "Tout": results}
        if node.op in ops.BODY_ATTRS:
            derived["output_shapes"] = shapes_attr(node.outputs)
        return node.attrs | {key: ops.encode_attr(value) for key, value in derived.items()}
