"""The nodes that run a segment's own TensorFlow ops when its engine does not answer.

They choose with Switch and Merge, not If: on a GPU, If hands its branches int32 tensors in the wrong memory.
"""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tftrt_dyn.graph.ir import Graph, Node, Ref, Spec, make_node, placeholder
from tftrt_dyn.runtime.op import HAS_GPU_OP

MANIFEST = Ref("tftrt_dyn_manifest")  # The manifest's path. `pass_manifest` makes it an input of each graph.


def call(name: str, body: Graph, arguments: Sequence[Ref]) -> Node:
    """It is never inlined, so it costs one node where it does not run."""
    op = "StatefulPartitionedCall" if body.effects else "PartitionedCall"
    node = make_node(name, op, arguments, [body.spec(ref) for ref in body.outputs])
    node.bodies = [body.copy()]
    return node


def switched(name: str, condition: Ref, refs: Sequence[Ref], specs: Sequence[Spec]) -> list[Node]:
    """Output 1 of each is alive if `condition` holds, and output 0 if not."""
    parts = enumerate(zip(refs, specs, strict=True))
    return [make_node(f"{name}{at}", "Switch", [ref, condition], [spec] * 2, T=spec.dtype) for at, (ref, spec) in parts]


def merged(name: str, either: Sequence[Ref], other: Node) -> list[Node]:
    return [
        make_node(f"{name}{ref.port}", "Merge", [first, ref], [spec, Spec(tf.int32, ())], T=spec.dtype, N=2)
        for first, ref, spec in zip(either, other.refs, other.outputs, strict=True)
    ]


def preferring_gpu(body: Graph) -> Graph:
    """The same function, which moves to a GPU if TensorFlow has one. A call's ops otherwise stay on its device.

    Under strict placement a wish for a missing GPU is an error, so it lies in a call that runs only if there is one.
    """
    arguments = [Ref(name) for name in body.inputs]

    def graph_of(nodes: Sequence[Node], outputs: Sequence[Ref]) -> Graph:
        nodes = [*map(placeholder, body.inputs, body.input_specs), *nodes]
        effects = [outputs[0].node] * bool(body.effects)
        return Graph({node.name: node for node in nodes}, list(body.inputs), list(outputs), effects)

    pinned = call("pinned", body, arguments)
    pinned.device = "/device:GPU:*"
    has_gpu = make_node("has_gpu", HAS_GPU_OP, [MANIFEST], [Spec(tf.bool, ())])
    switches = switched("switch", Ref(has_gpu.name), arguments, body.input_specs)
    moved = call("moved", graph_of([pinned], pinned.refs), [Ref(node.name, 1) for node in switches])
    plain = call("plain", body, [Ref(node.name, 0) for node in switches])
    merges = merged("merge", moved.refs, plain)
    return graph_of([has_gpu, *switches, moved, plain, *merges], [Ref(node.name) for node in merges])
