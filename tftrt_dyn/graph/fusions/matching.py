"""What fusion passes share."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from tftrt_dyn.graph.ir import Graph, Node, Ref, make_node

Pattern = Any
Bindings = dict[str, Ref]
_ALIASES = {"AddV2": "Add", "RealDiv": "Div"}
_COMMUTATIVE = ("Add", "Mul", "Maximum", "SquaredDifference", "LogicalAnd")
HELPER_MARK = "/fused_"


class All:
    """A pattern that holds where each of its parts does, tried in order."""

    def __init__(self, *parts: Pattern) -> None:
        self.parts = parts


def originals(ref: Ref) -> list[Ref]:
    """The tensors of the unfused graph whose values are about as large as this one's."""
    return [Ref(name, ref.port) for name in ref.node.partition(HELPER_MARK)[0].split("+")]


def helper_name(root: Node | Sequence[Node], role: str) -> str:
    roots = [root] if isinstance(root, Node) else root
    return f"{'+'.join(each.name for each in roots)}{HELPER_MARK}{role}"


def count_readers(graph: Graph) -> Counter[Ref]:
    return Counter([*graph.outputs, *(ref for node in graph for ref in node.inputs)])


def scalar(graph: Graph, ref: Ref) -> float | None:
    value = graph.value(ref)
    return float(value) if value is not None and not value.ndim and value.dtype != object else None


def is_near(number: float | None, wanted: float) -> bool:
    """Within what storing a constant in 16 bits does to it."""
    return number is not None and math.isclose(number, wanted, rel_tol=5e-4)


def matches(graph: Graph, ref: Ref, pattern: Pattern, bound: Bindings | None = None) -> Iterator[Bindings]:
    """Each way in which a tensor fits a pattern.

    A tuple is an op and the patterns of its first inputs; a list gives alternatives; a string names any tensor,
    which must be the same wherever the name recurs; a float is a scalar constant; a function tests the tensor.
    """
    bound, node = bound or {}, graph.nodes[ref.node]
    if isinstance(pattern, str):
        if bound.get(pattern, ref) == ref:
            yield bound | {pattern: ref}
    elif isinstance(pattern, float):
        yield from [bound] if scalar(graph, ref) == pattern else ()
    elif isinstance(pattern, list):
        for option in pattern:
            yield from matches(graph, ref, option, bound)
    elif isinstance(pattern, All):
        yield from _each(graph, [ref] * len(pattern.parts), pattern.parts, bound)
    elif callable(pattern):
        yield from [bound] if pattern(graph, ref) else ()
    elif _ALIASES.get(node.op, node.op) == pattern[0] and not ref.port:
        for inputs in (node.inputs, node.inputs[::-1]) if pattern[0] in _COMMUTATIVE else (node.inputs,):
            yield from _each(graph, inputs, pattern[1:], bound)


def _each(graph: Graph, refs: Sequence[Ref], patterns: Sequence[Pattern], bound: Bindings) -> list[Bindings]:
    ways = [bound]
    for ref, pattern in zip(refs, patterns, strict=False):
        ways = [more for some in ways for more in matches(graph, ref, pattern, some)]
    return ways


def replace_root(root: Node, op: str, inputs: Sequence[Ref], **attrs: Any) -> None:
    fused = make_node(root.name, op, inputs, root.outputs[:1], **attrs)
    root.op, root.inputs, root.attrs, root.outputs = fused.op, fused.inputs, fused.attrs, fused.outputs
