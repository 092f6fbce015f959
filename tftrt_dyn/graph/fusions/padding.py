"""Zero padding before a VALID convolution or max pool, as that op's own padding."""

from __future__ import annotations

from collections.abc import Iterable

from tftrt_dyn.graph import ops
from tftrt_dyn.graph.ir import Graph, Node

_WINDOWED = ("Conv2D", "DepthwiseConv2dNative", "MaxPool")


def fold_padding(graph: Graph) -> None:
    for node in graph:
        if (
            node.op in _WINDOWED
            and node["padding"] == "VALID"
            and (pad := graph.nodes[node.inputs[0].node]).op == "Pad"
        ):
            amounts = graph.value(pad.inputs[1])
            if amounts is None or amounts.min() < 0 or amounts[[0, node["data_format"].index("C")]].any():
                continue
            if node.op != "MaxPool" or _zeros_never_win(
                graph.nodes[pad.inputs[0].node], amounts.max(1) < node["ksize"]
            ):
                node.inputs[0] = pad.inputs[0]
                node.attrs["padding"] = ops.encode_attr("EXPLICIT")
                node.attrs["explicit_paddings"] = ops.encode_attr(amounts.ravel().tolist())


def _zeros_never_win(source: Node, reaches_input: Iterable[bool]) -> bool:
    """A pool ignores its own padding, so each window must hold a real cell, and none may be negative."""
    return source.op in ("Relu", "Relu6") and all(reaches_input)
