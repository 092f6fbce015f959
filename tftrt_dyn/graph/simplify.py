"""Freeze variables, fold constants and drop identities. Every step holds for all inputs of the graph."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tftrt_dyn.graph import bodies, ops
from tftrt_dyn.graph.evaluate import can_evaluate, evaluate
from tftrt_dyn.graph.ir import Graph, Node, Ref, constant, make_node
from tftrt_dyn.graph.zero_signs import mark_zero_signs

_PASS_THROUGH = (
    "Identity",
    "IdentityN",
    "NoOp",
    "PlaceholderWithDefault",
    "PreventGradient",
    "Snapshot",
    "StopGradient",
)
_SHAPE_FACTS = {"Shape": list, "Size": math.prod, "Rank": len}


def simplify(graph: Graph, known: Mapping[str, np.ndarray] | None = None) -> Graph:
    """Simplify `graph`, which is consumed. `known` gives some inputs' values; for a variable, its contents."""
    result = _Simplifier(graph, known or {}).result
    mark_zero_signs(result)
    return result


class _Simplifier:
    def __init__(self, graph: Graph, known: Mapping[str, np.ndarray]) -> None:
        self.result = Graph(inputs=graph.inputs)
        self.moved: dict[Ref, Ref] = {}
        # What a removed node waited for; its consumers inherit that.
        self.waits: dict[str, list[str]] = {}
        for node in graph:
            if node.name in known:
                self.result.add(node)
                self.moved[Ref(node.name)] = self.result.add(constant(node.name + "/frozen", known[node.name]))
            else:
                self._visit(node)
        # Only once for each ref: where a loop lost a variable, an output's new port is another's old one.
        self.result.outputs = [self.moved.get(ref, ref) for ref in graph.outputs]
        self.result.effects = self._controls(graph.effects, graph.outputs)
        self.result.prune()

    def _controls(self, controls: list[str], inputs: list[Ref]) -> list[str]:
        inherited = [name for ref in inputs for name in self.waits.get(ref.node, ())]
        inherited += [name for control in controls for name in self.waits.get(control, [control])]
        return list(dict.fromkeys(inherited))

    def _visit(self, node: Node) -> None:
        node.controls = self._controls(node.controls, node.inputs)
        node.inputs = [self.moved.get(ref, ref) for ref in node.inputs]
        values = [self.result.value(ref) if ref.node in self.result.nodes else None for ref in node.inputs]
        if values and values[0] is not None:
            self._read_frozen_variable(node, values[0])
        if node.pinned:
            self.result.add(node)
        elif node.op in _PASS_THROUGH:
            self._replace(node, node.inputs)
        elif node.value is not None:
            self._replace(node, [self.result.add(node)])
            node.controls = []
        elif node.bodies:
            self._visit_control_flow(node, values)
        elif (folded := self._fold(node, values)) is not None:
            names = [f"{node.name}/folded{port}" for port in range(len(folded))]
            parts = zip(names, folded, node.outputs, strict=True)
            self._replace(node, [self.result.add(constant(name, value, spec.dtype)) for name, value, spec in parts])
        else:
            self.result.add(node)

    def _replace(self, node: Node, results: list[Ref]) -> None:
        self.moved |= zip(node.refs, results, strict=True)
        # A control edge from an identity also orders its consumer after the identity's source.
        self.waits[node.name] = node.controls + [
            ref.node for ref in node.inputs if self.result.nodes[ref.node].has_effects
        ]

    def _read_frozen_variable(self, node: Node, variable: np.ndarray) -> None:
        if node.op == "ReadVariableOp":
            node.op, node.attrs = "Identity", {"T": node.attrs["dtype"]}
        elif node.op == "VariableShape":
            node.op, node.attrs["T"] = "Shape", ops.encode_attr(variable.dtype)
        elif node.op == "ResourceGatherNd":
            node.op, node.attrs["Tparams"] = "GatherNd", node.attrs.pop("dtype")
        elif node.op == "ResourceGather":
            axis = self.result.add(constant(node.name + "/axis", node["batch_dims"], tf.int32))
            attrs = {key: node.attrs[key] for key in ("Tindices", "batch_dims")}
            gather = make_node("", "GatherV2", [], [], Tparams=node.attrs["dtype"], Taxis=tf.int32, **attrs)
            node.op, node.attrs, node.inputs = gather.op, gather.attrs, [*node.inputs, axis]

    def _fold(self, node: Node, values: list[np.ndarray | None]) -> list[np.ndarray] | None:
        if node.op in _SHAPE_FACTS:
            spec = self.result.spec(node.inputs[0])
            if spec.is_static or (node.op == "Rank" and spec.shape is not None):
                return [np.asarray(_SHAPE_FACTS[node.op](spec.shape))]  # type: ignore[operator]
        arrays = [value for value in values if value is not None]
        if len(arrays) < len(values) or not can_evaluate(node, arrays):
            return None
        try:
            return evaluate(node, arrays)
        except tf.errors.OpError:
            return None  # The model raises this when it runs, as it did before.

    def _visit_control_flow(self, node: Node, values: list[np.ndarray | None]) -> None:
        constants = bodies.invariant_constants(node, values)
        node.bodies = [
            simplify(body, {body.inputs[index]: value for index, value in constants.items()}) for body in node.bodies
        ]
        if node.op not in ops.LOOPS and values[0] is not None:
            results, effects = bodies.splice_taken_branch(self.result, node, values[0])
            node.controls = node.controls + effects
            self._replace(node, results)
        else:
            before = node.refs
            self.moved |= zip(before, bodies.drop_arguments(node, set(constants)), strict=True)
            self.result.add(node)
