"""Cut a graph into as few acyclic segments as its unconvertible nodes allow."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass

from tftrt_dyn.graph.ir import Graph, Node, Ref, placeholder

MOST_NODES, MOST_HEAVY_NODES = 4096, 512  # TensorRT's build time grows faster than a network does.


@dataclass(eq=False)
class Segment:
    """Nodes of `parent` that become one engine. `graph` holds them, with their constants, on their own."""

    parent: Graph
    graph: Graph
    inputs: list[Ref]  # In the parent. The outputs have the same names in both graphs.
    members: list[Node]

    @property
    def size(self) -> int:
        return sum(node.is_computing for node in self.graph.all_nodes())


def find_segments(graph: Graph, native: Container[str], is_heavy: Callable[[Node], bool]) -> Iterator[Segment]:
    """The segments of `graph`, and of the bodies of its `native` nodes."""

    def converts(node: Node) -> bool:
        return node.name not in native and node.op != "Placeholder" and node.value is None

    # A node's depth counts the returns to TensorFlow between it and the outputs. Nodes of one depth cannot
    # depend on each other through TensorFlow. Counting from the end keeps shape arithmetic with its users.
    depth: dict[str, int] = defaultdict(int)
    groups: dict[int, list[Node]] = defaultdict(list)
    for node in reversed(graph.nodes.values()):
        for name in node.dependencies:
            leaves_engine = converts(graph.nodes[name]) and not converts(node)
            depth[name] = max(depth[name], depth[node.name] + leaves_engine)
        if converts(node):
            groups[depth[node.name]].append(node)

    parts = [part for level in sorted(groups, reverse=True) for part in _in_even_parts(groups[level][::-1], is_heavy)]
    part_of = {node.name: index for index, part in enumerate(parts) for node in part}
    crossing = {ref for node in graph for ref in node.inputs if part_of.get(ref.node) != part_of.get(node.name)}
    crossing |= set(graph.outputs)
    for members in parts:
        yield _extract(graph, members, crossing)
    for node in graph:
        if node.name in native and not node.pinned:
            for body in node.bodies:
                yield from find_segments(body, native, is_heavy)


def _in_even_parts(nodes: list[Node], is_heavy: Callable[[Node], bool]) -> list[list[Node]]:
    count = math.ceil(max(len(nodes) / MOST_NODES, sum(map(is_heavy, nodes)) / MOST_HEAVY_NODES))
    return [nodes[len(nodes) * index // count : len(nodes) * (index + 1) // count] for index in range(count)]


def head_of(segment: Segment, count: int) -> Segment:
    """The first `count` nodes, as a segment whose outputs are the tensors that later nodes read."""
    members = segment.members[:count]
    read = {*segment.graph.outputs, *(ref for node in segment.members[count:] for ref in node.inputs)}
    return _extract(
        segment.parent, members, {ref for ref in read if segment.parent.spec(ref).dtype.is_numpy_compatible}
    )


def _extract(parent: Graph, members: list[Node], crossing: set[Ref]) -> Segment:
    inside = Graph({node.name: node for node in members}).copy()
    graph = Graph(outputs=[ref for node in members for ref in node.refs if ref in crossing])
    graph.effects = [node.name for node in members if node.has_effects]
    entering: dict[Ref, Ref] = {}
    for node in inside:
        node.controls = [name for name in node.controls if name in inside.nodes]
        for ref in node.inputs:
            if parent.value(ref) is not None:
                graph.add(parent.nodes[ref.node])
            elif ref.node not in inside.nodes and ref not in entering:
                entering[ref] = graph.add(placeholder(f"{ref.node}/entering{ref.port}", parent.spec(ref)))
        node.inputs = [entering.get(ref, ref) for ref in node.inputs]
        graph.add(node)
    graph.inputs = [ref.node for ref in entering.values()]
    return Segment(parent, graph, list(entering), members)
