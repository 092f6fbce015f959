"""Which layers run in INT8, and the range of their data."""

from __future__ import annotations

from collections.abc import Sequence

from tftrt_dyn.engine.magnitudes import Magnitudes
from tftrt_dyn.graph.ir import Graph, Node


def is_quantiser(node: Node) -> bool:
    return node.op.startswith(("FakeQuant", "QuantizeAndDequantize"))


def choose_int8(
    graph: Graph, magnitudes: Magnitudes, reduced: Sequence[str], convolutions: bool
) -> tuple[dict[str, float], list[str]]:
    return {}, []
