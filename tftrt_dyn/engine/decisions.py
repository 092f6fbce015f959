"""The places where a graph turns floats into a choice, so that a tiny error can change the result a lot."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from tftrt_dyn.graph.ir import Graph, Node, Ref

_DECIDING_PREFIXES = ("NonMaxSuppression", "CombinedNonMaxSuppression", "FakeQuant", "QuantizeAndDequantize", "Unique")
_DECIDING = {
    *("ArgMax", "ArgMin", "TopK", "TopKV2", "InTopK", "InTopKV2", "MaxPoolWithArgmax", "Where", "CropAndResize"),
    *("Greater", "GreaterEqual", "Less", "LessEqual", "Equal", "NotEqual", "ApproximateEqual"),
    *("Floor", "Ceil", "Round", "Rint", "Sign", "FloorDiv", "FloorMod", "Mod", "TruncateDiv", "TruncateMod"),
    *("Bucketize", "LowerBound", "UpperBound"),
}


def decides(node: Node) -> bool:
    if node.op == "Cast":
        return not node.outputs[0].dtype.is_floating
    return node.op in _DECIDING or node.op.startswith(_DECIDING_PREFIXES)


def _float_inputs(graph: Graph, node: Node) -> list[Ref]:
    return [ref for ref in node.inputs if graph.spec(ref).dtype.is_floating and graph.value(ref) is None]


def _decides_inside(node: Node) -> bool:
    return any(
        (decides(inner) and _float_inputs(body, inner)) or _decides_inside(inner)
        for body in node.bodies
        for inner in body
    )


def decision_inputs(graph: Graph) -> dict[Ref, list[str]]:
    """The computed float tensors that choices are made from, each with the nodes that take it there."""
    found: dict[Ref, list[str]] = defaultdict(list)
    for node in graph:
        if decides(node) or _decides_inside(node):
            lists = [graph.nodes[ref.node] for ref in node.inputs if graph.nodes[ref.node].op == "TensorListFromTensor"]
            for reader in (node, *lists):
                for ref in _float_inputs(graph, reader):
                    if ref.node not in graph.inputs:
                        found[ref].append(reader.name)
    return dict(found)


def downstream(graph: Graph, nodes: Iterable[Node]) -> set[str]:
    reached = {node.name for node in nodes}
    for node in graph:
        if any(ref.node in reached for ref in node.inputs):
            reached.add(node.name)
    return reached


def has_ties(scores: np.ndarray, chosen: np.ndarray) -> bool:
    """Whether a combined NMS met equal scores, which TensorFlow takes in no defined order."""
    for candidates, best in zip(scores, chosen, strict=True):
        contenders = candidates[candidates >= best[best != 0].min(initial=np.inf)]
        if len(np.unique(contenders)) < len(contenders):
            return True
    return False
