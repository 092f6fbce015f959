"""A segment's graph as an asset, from which its TensorRT network can be made again."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tftrt_dyn.engine.manifest import EngineEntry
from tftrt_dyn.graph import ops
from tftrt_dyn.graph.ir import Graph, Node, Ref, Spec
from tftrt_dyn.graph.weights import is_weight


def dump_graph(graph: Graph, offset_of: Callable[[Node], int]) -> bytes:
    def encode(attr: Any) -> str:
        return base64.b64encode(attr.SerializeToString(deterministic=True)).decode()

    def dump_node(node: Node) -> dict[str, Any]:
        data = {
            "name": node.name,
            "op": node.op,
            "inputs": node.inputs,
            "controls": node.controls,
            "outputs": [(spec.dtype.name, spec.shape) for spec in node.outputs],
            "attrs": {key: encode(attr) for key, attr in sorted(node.attrs.items())},
            "bodies": [dump(body) for body in node.bodies],
        }
        if is_weight(node):
            return data | {"offset": offset_of(node)}
        if node.value is not None:
            return data | {
                "value": encode(ops.AttrValue(tensor=tf.make_tensor_proto(node.value, node.outputs[0].dtype)))
            }
        return data

    def dump(each: Graph) -> dict[str, Any]:
        return {
            "nodes": list(map(dump_node, each)),
            "inputs": each.inputs,
            "outputs": each.outputs,
            "effects": each.effects,
        }

    return json.dumps(dump(graph)).encode()


def read_segment(entry: EngineEntry, folder: Path) -> Graph:
    assert entry.segment and entry.weights
    text, weights = entry.segment.read(folder), entry.weights.read(folder)

    def decode(encoded: str) -> Any:
        return ops.AttrValue.FromString(base64.b64decode(encoded))

    def load_node(data: dict[str, Any]) -> Node:
        specs = [Spec(tf.as_dtype(dtype), None if shape is None else tuple(shape)) for dtype, shape in data["outputs"]]
        attrs = {key: decode(attr) for key, attr in data["attrs"].items()}
        node = Node(data["name"], data["op"], [Ref(*ref) for ref in data["inputs"]], specs, attrs, data["controls"])
        node.bodies = [load(body) for body in data["bodies"]]
        if "offset" in data:
            node.value = np.ndarray(data["outputs"][0][1], specs[0].dtype.as_numpy_dtype, weights, data["offset"])
        elif "value" in data:
            node.value = ops.decode_attr(decode(data["value"]))
        return node

    def load(data: dict[str, Any]) -> Graph:
        nodes = {node["name"]: load_node(node) for node in data["nodes"]}
        return Graph(nodes, data["inputs"], [Ref(*ref) for ref in data["outputs"]], data["effects"])

    return load(json.loads(text))
