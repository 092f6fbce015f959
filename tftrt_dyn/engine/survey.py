"""Walk a whole graph on a scratch network, to learn which nodes convert and what shapes flow between them.

With the model's own unknown dims this is the trial that decides what goes into segments. With every input
shape fixed it is a probe: it finds each tensor's shape, or that the input shapes are invalid, without any data.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tftrt_dyn.engine.manifest import Recipe
from tftrt_dyn.errors import NodeRefused, Unsupported
from tftrt_dyn.graph import bodies, ops
from tftrt_dyn.graph.evaluate import can_evaluate, evaluate, infer
from tftrt_dyn.graph.ir import Graph, Node, Ref, Spec
from tftrt_dyn.network import Network, Value
from tftrt_dyn.network.dims import Sym


class Fact(NamedTuple):
    spec: Spec
    value: np.ndarray | None = None


class Survey:
    def __init__(
        self, graph: Graph, inputs: Sequence[Fact], native: Mapping[str, str], mode: str, guess: int | None = None
    ) -> None:
        """With a `guess`, which stands for every size that depends on data, a refusal raises `NodeRefused`."""
        self.native = dict(native)  # Why each node stays in TensorFlow.
        self.facts: dict[Ref, Fact] = {}
        self.guessed = False
        self.has_sizes_from_data = False  # In a probe, among the nodes that convert.
        self._mode, self._guess = mode, guess
        net = self._net = Network(Recipe([], per_example=mode == "implicit_batch"))
        # Sizes that are inputs vary one by one, so the corners of their ranges need not make sense together.
        self.excused: list[str] = []
        net.excused = self.excused if any(fact.value is not None for fact in inputs) else None
        self._values: dict[Ref, Any] = {}
        self._walk(graph, inputs)
        self.guessed |= self.has_sizes_from_data
        self.largest_tensor = net.largest_tensor
        del self._net, self._values

    def _walk(self, graph: Graph, inputs: Sequence[Fact]) -> None:
        for name, fact in zip(graph.inputs, inputs, strict=True):
            self._record_native(Ref(name), fact)
        used = graph.used()
        for node in graph:
            if node.value is not None:
                self.facts[Ref(node.name)] = Fact(node.outputs[0], node.value)
            elif node.op != "Placeholder":
                if node.pinned:
                    self.native.setdefault(node.name, "it is inside TF1 control flow")
                if node.name not in self.native:
                    self._convert(graph, node, used)
                if node.name in self.native:
                    self._infer(graph, node)

    def _convert(self, graph: Graph, node: Node, used: set[Ref]) -> None:
        try:
            self._net.converter_for(node)
            results = self._net.lower_node(graph, node, [self._value(ref) for ref in node.inputs], used)
        except Unsupported as refusal:
            if self._guess is not None:
                raise NodeRefused(node.name, str(refusal)) from None
            self.native[node.name] = str(refusal)
            return
        for ref, spec, result in zip(node.refs, node.outputs, results, strict=True):
            self._values[ref], self.facts[ref] = result, Fact(spec)
            if isinstance(result, Value):
                shape = tuple(None if isinstance(size, Sym) else size for size in result.shape)
                self.has_sizes_from_data |= None in shape
                self.facts[ref] = Fact(Spec(spec.dtype, shape), result.array if result.is_constant else None)

    def _value(self, ref: Ref) -> Any:
        if ref not in self._values:
            spec, array = self.facts[ref]
            varying = (spec.shape or ())[self._mode == "implicit_batch" :]
            if self._mode != "dynamic_shape" and None in varying:
                raise Unsupported(
                    f"the size of an input is not fixed by the model's input shapes, as {self._mode} needs"
                )
            value = self._net.entering(spec) if array is None else self._net.constant(array)
            self._values[ref] = value if array is not None else self._net.cast(value, value.dtype)
        return self._values[ref]

    def _infer(self, graph: Graph, node: Node) -> None:
        inputs = [self.facts.get(ref) or Fact(graph.spec(ref)) for ref in node.inputs]
        results = [Fact(spec) for spec in node.outputs]
        if node.bodies and not node.pinned:
            results = self._walk_bodies(node, bodies.arguments(node, inputs))
        elif (folded := self._evaluate(node, inputs)) is not None:
            results = folded
        else:
            try:
                results = [Fact(spec) for spec in infer(node, *zip(*inputs, strict=True))] if inputs else results
            except ValueError as error:
                if self._guess is not None:
                    raise NodeRefused(node.name, str(error).partition(" for '{{node")[0]) from None
        for ref, fact in zip(node.refs, results, strict=True):
            # Where TensorFlow cannot tell a size, the op most often keeps that of an input declared alike.
            if self._guess is not None and None in (fact.spec.shape or ()) and not node.bodies:
                alike = (
                    x for x, at in zip(inputs, node.inputs, strict=True) if graph.spec(at).shape == fact.spec.shape
                )
                fact, self.guessed = Fact(Spec(fact.spec.dtype, next(alike, fact).spec.shape)), True
            self._record_native(ref, fact)

    def _evaluate(self, node: Node, inputs: list[Fact]) -> list[Fact] | None:
        """In a probe, follow the shape arithmetic that stays in TensorFlow."""
        arrays = [value.astype(spec.dtype.as_numpy_dtype) for spec, value in inputs if value is not None]
        if self._guess is None or node.pinned or len(arrays) < len(inputs) or not can_evaluate(node, arrays):
            return None
        try:
            return [
                Fact(Spec(spec.dtype, x.shape), x) for spec, x in zip(node.outputs, evaluate(node, arrays), strict=True)
            ]
        except tf.errors.OpError as error:
            raise NodeRefused(node.name, error.message[:200]) from None

    def _walk_bodies(self, node: Node, arguments: list[Fact]) -> list[Fact]:
        if node.op not in ops.LOOPS:
            for body in node.bodies:
                self._walk(body, [Fact(spec, value if self._guess is not None else None) for spec, value in arguments])
            branches = ([self.facts[ref].spec for ref in body.outputs] for body in node.bodies)
            return [Fact(common_spec(specs)) for specs in zip(*branches, strict=True)]
        condition, body = node.bodies
        native = dict(self.native)
        carried = [
            fact if self._guess is not None and bodies.is_invariant(node, index) else Fact(fact.spec)
            for index, fact in enumerate(arguments)
        ]
        # Forget the sizes that an iteration changes, until none does.
        while True:
            self._walk(body, carried)
            after = [self.facts[ref].spec for ref in body.outputs]
            relaxed = [
                common_spec([fact.spec, spec], declared)
                for fact, spec, declared in zip(carried, after, node.outputs, strict=True)
            ]
            if relaxed == [fact.spec for fact in carried]:
                break
            carried = [Fact(spec, fact.value) for spec, fact in zip(relaxed, carried, strict=True)]
            self.native = dict(native)
        self._walk(condition, carried)
        return carried

    def _record_native(self, ref: Ref, fact: Fact) -> None:
        self._values.pop(ref, None)
        if self._guess is not None and None in (fact.spec.shape or ()):
            self.guessed = True
            fact = Fact(Spec(fact.spec.dtype, fill_in(fact.spec.shape or (), self._guess)))
        self.facts[ref] = fact


def fill_in(shape: Sequence[int | None], guess: int) -> tuple[int, ...]:
    return tuple(guess if size is None else size for size in shape)


def common_spec(specs: Sequence[Spec], declared: Spec | None = None) -> Spec:
    """What holds for all of `specs`, keeping what the model `declared` of them."""
    shapes = [spec.shape for spec in specs if spec.shape is not None]
    if len(shapes) < len(specs) or len({len(shape) for shape in shapes}) > 1:
        return declared or Spec(specs[0].dtype)
    return Spec(
        specs[0].dtype, tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True))
    )
