"""Find the Bitcasts that only tell -0 from +0, as in Keras's argmax. TensorRT can do that much without the bits."""

from __future__ import annotations

from tftrt_dyn.graph import ops
from tftrt_dyn.graph.fusions.matching import All, count_readers, matches
from tftrt_dyn.graph.ir import Graph, Ref

_SIGN_BIT = All(("BitwiseAnd", All(("Bitcast", "x"), "bits"), -(2.0**31)), "sign")
_IS_NEGATIVE_ZERO = ("LogicalAnd", ("Equal", "x", 0.0), All(("Less", _SIGN_BIT, 0.0), "is_negative"))


def mark_zero_signs(graph: Graph) -> None:
    readers = count_readers(graph)
    for node in graph:
        for found in matches(graph, Ref(node.name), _IS_NEGATIVE_ZERO):
            if all(readers[found[step]] == 1 for step in ("bits", "sign", "is_negative")):
                graph.nodes[found["bits"].node].attrs["_signs_of_zeros"] = ops.encode_attr(True)
