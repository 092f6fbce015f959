"""A light graph of TensorFlow ops. Constants are numpy arrays, so protobuf's 2 GB limit does not apply."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tftrt_dyn.graph import ops

Shape = tuple[int | None, ...]


class Ref(NamedTuple):
    """One output of a node."""

    node: str
    port: int = 0

    def __str__(self) -> str:
        return f"{self.node}:{self.port}"

    @staticmethod
    def parse(tensor: str) -> Ref:
        node, _, port = tensor.partition(":")
        return Ref(node, int(port or 0))


class Spec(NamedTuple):
    """A tensor's type. `shape` is None when even the rank is unknown."""

    dtype: tf.DType
    shape: Shape | None = None

    @property
    def is_static(self) -> bool:
        return self.shape is not None and None not in self.shape


@dataclass(eq=False)
class Node:
    """A TensorFlow op. `node["strides"]` is an attribute as a Python value; types come as numpy dtypes."""

    name: str
    op: str
    inputs: list[Ref] = field(default_factory=list)
    outputs: list[Spec] = field(default_factory=list)
    attrs: dict[str, Any] = field(default_factory=dict)  # AttrValue protos, with the defaults filled in.
    controls: list[str] = field(default_factory=list)
    value: np.ndarray | None = None  # Of a Const.
    bodies: list[Graph] = field(default_factory=list)  # If: then, else. Case: the branches. While: cond, body.
    device: str = ""
    # Inside TF1 control flow a tensor may be dead, so the node must stay exactly as it is.
    pinned: bool = False
    # TF1 loop inputs that an Exit waits for through back edges. They order nodes and are never written.
    after: list[str] = field(default_factory=list)

    def __getitem__(self, attr: str) -> Any:
        return ops.decode_attr(self.attrs[attr])

    def get(self, attr: str, default: Any = None) -> Any:
        return self[attr] if attr in self.attrs else default

    @property
    def refs(self) -> list[Ref]:
        return [Ref(self.name, port) for port in range(len(self.outputs))]

    @property
    def dependencies(self) -> list[str]:
        return [*(ref.node for ref in self.inputs), *self.controls, *self.after]

    @property
    def is_computing(self) -> bool:
        return self.op not in ("Const", "Placeholder", "Identity", "NoOp")

    @property
    def has_effects(self) -> bool:
        if self.bodies:
            return any(node.has_effects for body in self.bodies for node in body)
        return ops.is_stateful(self.op)


def make_node(name: str, op: str, inputs: Sequence[Ref], outputs: Sequence[Spec], **attrs: Any) -> Node:
    """A node with attributes given as Python values. Ops that TensorFlow lacks (fused forms) are allowed."""
    encoded = {key: ops.encode_attr(value) for key, value in attrs.items()}
    return Node(name, op, list(inputs), list(outputs), ops.default_attrs(op) | encoded)


def constant(name: str, value: Any, dtype: tf.DType | None = None) -> Node:
    array = np.asarray(value, dtype and dtype.as_numpy_dtype)
    return Node(name, "Const", outputs=[Spec(dtype or tf.as_dtype(array.dtype), array.shape)], value=array)


def placeholder(name: str, spec: Spec) -> Node:
    return Node(name, "Placeholder", outputs=[spec])


@dataclass(eq=False)
class Graph:
    """Nodes in topological order. Names are unique across a graph and all the bodies within it."""

    nodes: dict[str, Node] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)  # Placeholder nodes.
    outputs: list[Ref] = field(default_factory=list)
    effects: list[str] = field(default_factory=list)  # Nodes that must run although no output needs them.

    def __iter__(self) -> Iterator[Node]:
        return iter(self.nodes.values())

    def add(self, node: Node) -> Ref:
        self.nodes[node.name] = node
        return Ref(node.name)

    def spec(self, ref: Ref) -> Spec:
        return self.nodes[ref.node].outputs[ref.port]

    def value(self, ref: Ref) -> np.ndarray | None:
        return self.nodes[ref.node].value

    @property
    def input_specs(self) -> list[Spec]:
        return [self.spec(Ref(name)) for name in self.inputs]

    def all_nodes(self) -> Iterator[Node]:
        """The nodes, and those in their bodies."""
        for node in self:
            yield node
            for body in node.bodies:
                yield from body.all_nodes()

    def consumers(self) -> Mapping[Ref, list[Node]]:
        found: dict[Ref, list[Node]] = defaultdict(list)
        for node in self:
            for ref in node.inputs:
                found[ref].append(node)
        return found

    def used(self) -> set[Ref]:
        return {*self.outputs, *(ref for node in self for ref in node.inputs)}

    def copy(self) -> Graph:
        """A copy that can be edited freely. Constants' arrays are shared."""
        nodes = {
            node.name: replace(
                node,
                inputs=list(node.inputs),
                outputs=list(node.outputs),
                attrs=dict(node.attrs),
                controls=list(node.controls),
                bodies=[body.copy() for body in node.bodies],
            )
            for node in self
        }
        return Graph(nodes, list(self.inputs), list(self.outputs), list(self.effects))

    def redirect(self, moved: Mapping[Ref, Ref]) -> None:
        for node in self:
            node.inputs = [moved.get(ref, ref) for ref in node.inputs]
        self.outputs = [moved.get(ref, ref) for ref in self.outputs]

    def prune(self) -> None:
        """Drop what nothing needs, and restore the topological order after edits."""
        roots = [*self.inputs, *(ref.node for ref in self.outputs), *self.effects]
        self.nodes = {name: self.nodes[name] for name in self.ordered(roots)}

    def ordered(self, roots: Iterable[str]) -> list[str]:
        """`roots` and all that they depend on, each after its dependencies (but for TF1 loops' back edges)."""
        order: list[str] = []
        seen: set[str] = set()
        stack = [(name, False) for name in reversed(list(roots))]
        back_edges: list[tuple[str, bool]] = []
        while stack or back_edges:
            name, ready = (stack or back_edges).pop()
            if ready:
                order.append(name)
            elif name not in seen:
                seen.add(name)
                stack.append((name, True))
                for dependency in reversed(self.nodes[name].dependencies):
                    is_back_edge = self.nodes[dependency].op.endswith("NextIteration")
                    (back_edges if is_back_edge else stack).append((dependency, False))
        return order
