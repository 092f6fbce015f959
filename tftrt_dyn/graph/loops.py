"""What a While node does with its variables: which ones count, what ends the loop, and which lists it only fills."""

from __future__ import annotations

from typing import NamedTuple

from tftrt_dyn.graph.bodies import is_invariant
from tftrt_dyn.graph.ir import Graph, Node, Ref

__all__ = ["Bound", "bounds", "counter_steps", "is_invariant", "is_only_written"]

# Whether a comparison's first operand is the smaller, and whether the two may be equal.
_COMPARISONS = {
    "Less": (True, False),
    "LessEqual": (True, True),
    "Greater": (False, False),
    "GreaterEqual": (False, True),
}


class Bound(NamedTuple):
    """The loop goes on while a counter has not reached a limit or, if `inclusive`, has not passed it."""

    counter: int
    inclusive: bool


def counter_steps(loop: Node) -> dict[int, int]:
    """The integer scalars among the variables to which each iteration adds a constant, with that constant."""
    body, steps = loop.bodies[1], {}
    for index, (name, ref) in enumerate(zip(body.inputs, body.outputs, strict=True)):
        node, spec = body.nodes[ref.node], body.spec(Ref(name))
        if node.op in ("Add", "AddV2", "Sub") and spec.dtype.name in ("int32", "int64") and spec.shape == ():
            for variable, other in [node.inputs] if node.op == "Sub" else [node.inputs, node.inputs[::-1]]:
                if variable.node == name and (step := body.value(other)) is not None and step.ndim == 0 and step:
                    steps[index] = -int(step) if node.op == "Sub" else int(step)
    return steps


def bounds(loop: Node) -> tuple[list[Bound], Graph] | None:
    """For a loop that ends when the first counter reaches its limit: those bounds, and a graph of their limits."""
    condition = loop.bodies[0]
    counters = {Ref(condition.inputs[index]): (index, step) for index, step in counter_steps(loop).items()}
    found, limits = [], Graph(condition.nodes, condition.inputs)
    pending = list(condition.outputs)
    while pending:
        node = condition.nodes[pending.pop().node]
        if node.op == "LogicalAnd":
            pending += node.inputs
            continue
        if node.op not in _COMPARISONS:
            return None
        ascending, inclusive = _COMPARISONS[node.op]
        smaller, larger = node.inputs if ascending else node.inputs[::-1]
        pairs = [(a, b) for a, b, sign in ((smaller, larger, 1), (larger, smaller, -1)) if _moves(counters, a, sign)]
        if not pairs:
            return None
        found.append(Bound(counters[pairs[0][0]][0], inclusive))
        limits.outputs.append(pairs[0][1])
    limits.prune()
    changing = {name for index, name in enumerate(condition.inputs) if not is_invariant(loop, index)}
    # A loop becomes an engine only if its variables keep their shapes.
    read = [*limits.outputs, *(ref for node in limits if node.op not in ("Shape", "Size") for ref in node.inputs)]
    return None if condition.effects or any(ref.node in changing for ref in read) else (found, limits)


def _moves(counters: dict[Ref, tuple[int, int]], ref: Ref, sign: int) -> bool:
    return ref in counters and counters[ref][1] * sign > 0


def is_only_written(loop: Node, index: int) -> bool:
    """Whether a variable is a tensor list that each iteration writes once, and that the loop never reads."""
    condition, body = loop.bodies
    before, after = Ref(body.inputs[index]), body.outputs[index]
    writer, readers = body.nodes[after.node], body.consumers()
    return (
        writer.op in ("TensorListSetItem", "TensorListPushBack")
        and readers[before] == [writer]
        and not readers[after]
        and (body.outputs.count(before), body.outputs.count(after)) == (0, 1)
        and Ref(condition.inputs[index]) not in condition.used()
    )
