"""GELU written with Erf, Erfc or Tanh, with its factors in any order."""

from __future__ import annotations

import math
from collections import Counter

from tftrt_dyn.graph import ops
from tftrt_dyn.graph.fusions.matching import count_readers, is_near, matches, replace_root, scalar
from tftrt_dyn.graph.ir import Graph, Ref


def fuse_gelu(graph: Graph) -> None:
    readers = count_readers(graph)
    for root in [node for node in graph if node.op in ("Mul", "RealDiv")]:
        number, factors = _factors(graph, Ref(root.name), readers, is_root=True)
        if is_near(number, 0.5) and len(factors) == 2:
            for x, gate in (factors, factors[::-1]):
                if kind := _kind(graph, x, gate, readers):
                    replace_root(root, ops.FUSED_PREFIX + "Gelu", [x], kind=kind)


def _factors(graph: Graph, ref: Ref, readers: Counter[Ref], is_root: bool = False) -> tuple[float, list[Ref]]:
    """A product as a number and tensors. A tensor that several nodes read, as GELU's input is, stays whole."""
    number, pending = 1.0, [ref]
    tensors: list[Ref] = []
    while pending and len(tensors) < 4:
        node = graph.nodes[(current := pending.pop()).node]
        opens = readers[current] == 1 or (is_root and current == ref)
        if (value := scalar(graph, current)) is not None:
            number *= value
        elif opens and node.op in ("Mul", "Neg"):
            number, pending = number * (1 if node.op == "Mul" else -1), pending + node.inputs
        elif opens and node.op == "RealDiv" and (divisor := scalar(graph, node.inputs[1])):
            number, pending = number / divisor, pending + node.inputs[:1]
        else:
            tensors.append(current)
    return number, tensors


def _kind(graph: Graph, x: Ref, gate: Ref, readers: Counter[Ref]) -> str | None:
    def is_multiple(ref: Ref, number: float, tensors: list[Ref]) -> bool:
        found = _factors(graph, ref, readers)
        return is_near(found[0], number) and found[1] == tensors

    for pattern, sign in ((("Erfc", "inner"), -1), (("Add", 1.0, ("Erf", "inner")), 1)):
        if any(is_multiple(found["inner"], sign * math.sqrt(0.5), [x]) for found in matches(graph, gate, pattern)):
            return "GELU_ERF"
    for found in matches(graph, gate, ("Add", 1.0, ("Tanh", "inner"))):
        number, sums = _factors(graph, found["inner"], readers)
        if is_near(number, math.sqrt(2 / math.pi)) and len(sums) == 1:
            for terms in matches(graph, sums[0], ("Add", "x", "cubic"), {"x": x}):
                number, cube = _factors(graph, terms["cubic"], readers)
                is_cube = cube == [x] * 3 or (
                    len(cube) == 1 and any(matches(graph, cube[0], ("Pow", "x", 3.0), {"x": x}))
                )
                if is_cube and is_near(number, 0.044715):
                    return "GELU_TANH"
    return None
