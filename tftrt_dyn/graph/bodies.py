"""The bodies of If, Case and While nodes, and how their arguments line up with the node's inputs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tftrt_dyn.graph import ops
from tftrt_dyn.graph.ir import Graph, Node, Ref


def arguments[Item](node: Node, inputs: Sequence[Item]) -> list[Item]:
    """Those of a node's inputs that go to its bodies: all but a branch's selector."""
    return list(inputs if node.op in ops.LOOPS else inputs[1:])


def is_invariant(loop: Node, index: int) -> bool:
    """Whether a loop passes its variable on unchanged."""
    body = loop.bodies[1]
    ref = body.outputs[index]
    while True:
        source = body.nodes[ref.node]
        is_inner_invariant = source.op in ops.LOOPS and is_invariant(source, ref.port)
        if source.op not in ("Identity", "IdentityN") and not is_inner_invariant:
            return ref.node == body.inputs[index]
        ref = source.inputs[ref.port]


def invariant_constants(node: Node, values: Sequence[np.ndarray | None]) -> dict[int, np.ndarray]:
    """The body arguments that always hold one constant."""
    return {
        index: value
        for index, value in enumerate(arguments(node, values))
        if value is not None and (node.op not in ops.LOOPS or is_invariant(node, index))
    }


def drop_arguments(node: Node, dropped: set[int]) -> list[Ref]:
    """Remove body arguments that the bodies no longer read. Returns where each former output now is."""

    def kept[Item](items: Sequence[Item]) -> list[Item]:
        return [item for index, item in enumerate(items) if index not in dropped]

    results = node.refs
    if node.op in ops.LOOPS:
        results = list(node.inputs)
        for port, index in enumerate(kept(range(len(results)))):
            results[index] = Ref(node.name, port)
        node.inputs, node.outputs = kept(node.inputs), kept(node.outputs)
        node.bodies[1].outputs = kept(node.bodies[1].outputs)
    else:
        node.inputs = [node.inputs[0], *kept(node.inputs[1:])]
    for body in node.bodies:
        body.inputs = kept(body.inputs)
        body.prune()
    return results


def splice_taken_branch(graph: Graph, node: Node, selector: np.ndarray) -> tuple[list[Ref], list[str]]:
    """Add to `graph` the branch that a constant selector picks. Returns its results and effects."""
    if node.op.endswith("If"):
        branch = node.bodies[0 if (selector.size if selector.ndim else selector) else 1]
    else:
        branch = node.bodies[int(selector) if 0 <= selector < len(node.bodies) else -1]
    branch.redirect(dict(zip(map(Ref, branch.inputs), node.inputs[1:], strict=True)))
    for inner in branch:
        if inner.name not in branch.inputs:
            inner.controls += node.controls if inner.has_effects else []
            graph.add(inner)
    return branch.outputs, branch.effects
