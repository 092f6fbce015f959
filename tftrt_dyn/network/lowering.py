"""Run the converters over a graph, and check what each of them returns."""

from __future__ import annotations

import os
from collections.abc import Container, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tftrt_dyn.engine.backend import DTYPE_NAMES
from tftrt_dyn.engine.manifest import Recipe
from tftrt_dyn.errors import NodeRefused, Unsupported
from tftrt_dyn.graph.evaluate import can_evaluate, evaluate
from tftrt_dyn.graph.ir import Graph, Node, Ref, Spec
from tftrt_dyn.network import dims, dtypes
from tftrt_dyn.network.dims import Sym
from tftrt_dyn.network.dtypes import float32
from tftrt_dyn.network.reduction import Reduction
from tftrt_dyn.network.registry import Converter, converters
from tftrt_dyn.network.value import Value

_STATE_OPS = ("ReadVariableOp", "ResourceGather", "AssignVariableOp", "AssignAddVariableOp", "Assign", "AssignAdd")
_STATE_REASON = "it uses a variable that the model writes"


def numpy_dtype(spec: Spec) -> np.dtype:
    """The type of a tensor that TensorRT can take or give."""
    if not spec.dtype.is_numpy_compatible or np.dtype(spec.dtype.as_numpy_dtype) not in DTYPE_NAMES:
        raise Unsupported(f"TensorRT has no {spec.dtype.name} tensors")
    return np.dtype(spec.dtype.as_numpy_dtype)


class Lowering(Reduction):
    def __init__(self, recipe: Recipe | None = None, bucketed: bool = False) -> None:
        super().__init__()
        recipe = recipe or Recipe([])
        self._recipe, self._per_example, self.tf32 = recipe, recipe.per_example, recipe.tf32
        self.optimistic, self.bucketed, self.has_int8 = recipe.optimistic, bucketed, bool(recipe.int8)
        self._denied = {op.strip() for op in os.environ.get("TF_TRT_OP_DENYLIST", "").split(",")}
        self._depth = 0
        self._batch: Sym | None = None

    def entering(self, spec: Spec) -> Value:
        """The value for a tensor that comes from outside the network."""
        dtype = numpy_dtype(spec)
        if spec.shape is None:
            raise Unsupported("the rank of an input is unknown")
        batched = self._per_example and spec.shape[:1] == (None,)
        value = self.unknown(dtype, [self._batch, *spec.shape[1:]] if batched else spec.shape, batched)
        if batched:
            self._batch = value.shape[0]  # type: ignore[assignment]
        return value

    def call(self, graph: Graph, arguments: Sequence[Any]) -> list[Any]:
        """Convert a control-flow node's body. A refusal inside it refuses that node."""
        self._depth += 1
        try:
            return self.lower_graph(graph, arguments)
        except NodeRefused as refusal:
            op = graph.nodes[refusal.node].op
            raise Unsupported(f"its body has {op} {refusal.node.rpartition('/')[2]!r}: {refusal.reason}") from None
        finally:
            self._depth -= 1

    def lower_graph(self, graph: Graph, arguments: Sequence[Any]) -> list[Any]:
        values = dict(zip(map(Ref, graph.inputs), arguments, strict=True))
        used = graph.used()
        for node in graph:
            if node.op != "Placeholder":
                try:
                    results = self.lower_node(graph, node, [values[ref] for ref in node.inputs], used)
                except Unsupported as refusal:
                    raise NodeRefused(node.name, str(refusal)) from None
                values.update(zip(node.refs, results, strict=False))
        return [self._in_type(values[ref], graph.spec(ref), float32) for ref in graph.outputs]

    def lower_node(self, graph: Graph, node: Node, inputs: Sequence[Any], used: Container[Ref]) -> list[Any]:
        if node.value is not None:
            return [self.constant(node.value)]
        converter = self.converter_for(node)
        if (folded := self.fold(graph, node, inputs)) is not None:
            return folded
        outer = self.float, self.int8_steps, self.int8_halvings
        self.float, self.int8_steps, self.int8_halvings = (
            np.dtype(self._recipe.reduced.get(node.name, float32)),
            self._recipe.int8.get(node.name, ()),
            self._recipe.int8_halvings.get(node.name, ()),
        )
        if not self._depth:
            self.mixes_batch = False
        try:
            typed = [self._in_type(x, graph.spec(ref), self.float) for x, ref in zip(inputs, node.inputs, strict=True)]
            returned = converter.function(self, node, *typed)
        finally:
            self.float, self.int8_steps, self.int8_halvings = outer
        results = list(returned) if isinstance(returned, list | tuple) else [returned]
        results += [None] * (len(node.outputs) - len(results))
        for ref, spec in zip(node.refs, node.outputs, strict=True):
            if results[ref.port] is not None:
                results[ref.port] = self._checked(results[ref.port], spec)
            elif ref in used:
                raise Unsupported(f"its output {ref.port} is used, and the converter does not give it")
        if self._per_example:
            # A body's nodes are checked one by one, so a counter may come out beside the batch.
            self._check_per_example([] if node.bodies else inputs, results)
        return results

    def converter_for(self, node: Node) -> Converter:
        if node.op in self._denied:
            raise Unsupported("TF_TRT_OP_DENYLIST names this op")
        if node.op not in converters():
            raise Unsupported(_STATE_REASON if node.op in _STATE_OPS else "no converter is registered for this op")
        return converters()[node.op]

    def fold(self, graph: Graph, node: Node, inputs: Sequence[Any]) -> list[Value] | None:
        """TensorFlow's own result for a node whose inputs turned out to be constants, as static shapes do."""
        if not all(isinstance(x, Value) and x.is_constant for x in inputs):
            return None
        types = [graph.spec(ref).dtype.as_numpy_dtype for ref in node.inputs]
        arrays = [x.array.astype(dtype, copy=False) for x, dtype in zip(inputs, types, strict=True)]
        if not can_evaluate(node, arrays):
            return None
        try:
            return [self.constant(array) for array in evaluate(node, arrays)]
        except tf.errors.OpError as error:
            raise Unsupported(f"TensorFlow rejects its inputs: {error.message[:200]}") from None

    def _in_type(self, x: Any, spec: Spec, dtype: np.dtype) -> Any:
        return self.cast(x, dtype) if spec.dtype == tf.float32 and isinstance(x, Value) else x

    def _checked(self, result: Any, spec: Spec) -> Any:
        if not isinstance(result, Value):  # A converter's own stand-in for a variant, such as a tensor list.
            return result
        dtype = numpy_dtype(spec)
        if result.dtype != dtypes.stored(dtype) and not (dtype == float32 and result.is_float):
            raise Unsupported(f"the converter gives {result.dtype.name} where TensorFlow gives {dtype.name}")
        known = [None if isinstance(size, Sym) else size for size in result.shape]
        if not tf.TensorShape(spec.shape).is_compatible_with(known):
            raise Unsupported(f"the converter gives the shape {known} where TensorFlow gives {list(spec.shape or ())}")
        if spec.shape and any(size is not None and have is None for size, have in zip(spec.shape, known, strict=True)):
            # TensorFlow knows more, as after `set_shape`. The reshape fails at run time if it was wrong.
            sizes = [have if size is None else size for size, have in zip(spec.shape, result.shape, strict=True)]
            result = self.reshape(result, sizes)
        return self.wrap_around(result, dtype) if dtype in dtypes.BYTES else result

    def _check_per_example(self, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        batched = any(isinstance(x, Value) and any(map(dims.uses_batch, x.shape)) for x in inputs)
        for y in results:
            if isinstance(y, Value) and y.array is None and (batched or any(map(dims.uses_batch, y.shape))):
                self.mixes_batch |= y.shape[:1] != (self._batch,) or any(map(dims.uses_batch, y.shape[1:]))
        if self.mixes_batch:
            raise Unsupported("it changes or mixes the batch axis, which implicit_batch mode does not allow")
