"""TF1's Switch and Merge: resolve those with a constant predicate, and pin what lies between the others."""

from __future__ import annotations

import itertools
from collections import defaultdict

import numpy as np
import tensorflow as tf

from tftrt_dyn.graph.ir import Graph, Node, Ref, constant, make_node

_FORWARDS = ("Identity", "PlaceholderWithDefault")
Context = tuple[tuple[str, object], ...]  # The branches and loop frames around a tensor, outermost first.


def resolve_tf1_flow(graph: Graph) -> None:
    if any(node.op.removeprefix("Ref") == "Switch" for node in graph):
        _drop_dead_branches(graph)
        _pin(graph)
    for node in graph:
        for body in node.bodies:
            resolve_tf1_flow(body)


def _constant_behind(graph: Graph, ref: Ref) -> np.ndarray | None:
    while graph.nodes[ref.node].op in _FORWARDS:
        ref = graph.nodes[ref.node].inputs[0]
    return graph.value(ref)


def _drop_dead_branches(graph: Graph) -> None:
    dead: set[Ref | str] = set()

    def forward(node: Node, inputs: list[Ref]) -> None:
        identity = make_node(node.name, "IdentityN", inputs, node.outputs, T=[spec.dtype for spec in node.outputs])
        identity.controls = node.controls
        graph.add(identity)

    for node in list(graph):
        live = [ref for ref in node.inputs if ref not in dead]
        if node.op == "Merge" and len(live) == 1:
            forward(node, [*live, graph.add(constant(node.name + "/index", node.inputs.index(live[0]), tf.int32))])
        elif (not live if node.op == "Merge" else live != node.inputs) or dead.intersection(node.controls):
            dead |= {node.name, *node.refs}
        elif node.op == "Switch" and (taken := _constant_behind(graph, node.inputs[1])) is not None:
            dead.add(Ref(node.name, int(not taken)))
            forward(node, node.inputs[:1] * 2)
    graph.prune()


def _pin(graph: Graph) -> None:
    contexts: dict[Ref | str, Context] = {}
    entries: dict[object, list[str]] = defaultdict(list)
    exits: dict[Node, object] = {}
    for node in graph:
        op = node.op.removeprefix("Ref")
        around = [contexts[key] for key in (*node.inputs, *node.controls) if key in contexts]
        inside = after = max(around, key=len, default=())
        if op == "Merge":
            shared = itertools.takewhile(lambda level: len(set(level)) == 1, zip(*around, strict=False))
            after = tuple(level[0] for level in shared)
        elif op == "Enter":
            after = (*inside, ("frame", node["frame_name"]))
            entries[node["frame_name"]].append(node.name)
        elif op == "Exit":
            frame = max(depth for depth, (kind, _) in enumerate(inside) if kind == "frame")
            after, exits[node] = inside[:frame], inside[frame][1]
        node.pinned = bool(inside) or op in ("Switch", "Merge", "Enter")
        contexts[node.name] = after
        for ref in node.refs:
            contexts[ref] = (*after, ("branch", (node.inputs[1], ref.port))) if op == "Switch" else after
    for node, frame_name in exits.items():
        node.after = entries[frame_name]
    graph.prune()
