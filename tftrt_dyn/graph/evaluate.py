"""TensorFlow's own answer for a single node: its values, or just its shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute

from tftrt_dyn.graph import ops
from tftrt_dyn.graph.ir import Node, Spec

LARGEST_FOLDED_GROWTH = 1 << 20


def can_evaluate(node: Node, inputs: Sequence[np.ndarray]) -> bool:
    """Whether a node with these constant inputs is a constant that is worth storing."""
    if not inputs or node.bodies or node.op.startswith(ops.FUSED_PREFIX) or ops.called_functions(node.attrs):
        return False
    if node.has_effects or not node.outputs or not all(spec.dtype.is_numpy_compatible for spec in node.outputs):
        return False
    if node.op in ("Fill", "BroadcastTo", "Tile"):
        size = np.prod(inputs[node.op != "Fill"], dtype=float) * (inputs[0].size if node.op == "Tile" else 1)
        return size <= LARGEST_FOLDED_GROWTH
    if len(inputs) > 1 and _broadcast_size(inputs) > max(LARGEST_FOLDED_GROWTH, 8 * max(x.size for x in inputs)):
        return False  # Such as a causal mask from a row and a column of positions.
    # Quantised weights must reach their converter, which keeps them in INT8.
    return not node.op.startswith(("FakeQuant", "QuantizeAndDequantize"))


def _broadcast_size(inputs: Sequence[np.ndarray]) -> int:
    try:
        return math.prod(np.broadcast_shapes(*(x.shape for x in inputs)))
    except ValueError:
        return 0


def evaluate(node: Node, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Run a node on the CPU. Raises `tf.errors.OpError` if TensorFlow rejects the inputs."""
    attrs = [part for key, attr in node.attrs.items() if key[0] != "_" for part in (key, _eager_attr(attr))]
    with context.eager_mode(), tf.device("/CPU:0"):
        tensors = [tf.constant(array, tf.string if array.dtype == object else None) for array in inputs]
        results = execute.execute(node.op.encode(), len(node.outputs), tensors, tuple(attrs), context.context())
    return [np.asarray(result.numpy(), result.dtype.as_numpy_dtype) for result in results]


def _eager_attr(attr: Any) -> Any:
    if attr.HasField("type") or attr.list.type:
        return attr.type or list(attr.list.type)
    return attr.s if attr.HasField("s") else ops.decode_attr(attr)


def infer(node: Node, inputs: Sequence[Spec], values: Sequence[np.ndarray | None]) -> list[Spec]:
    """A node's output shapes for these inputs. Raises ValueError if TensorFlow finds them incompatible."""
    declared = node.outputs[0].shape if node.outputs else None
    if node.op == "LookupTableFindV2" and declared is not None and inputs[1].shape is not None:
        return [Spec(node.outputs[0].dtype, (*inputs[1].shape, *declared[len(inputs[1].shape) :]))]
    opaque = any(not spec.dtype.is_numpy_compatible for spec in inputs)
    takes_refs = ops.takes_refs(node.op)
    if not inputs or opaque or takes_refs or node.bodies or node.pinned or ops.called_functions(node.attrs):
        return node.outputs
    with tf.Graph().as_default() as scratch:
        tensors = [
            tf.constant(value, spec.dtype)
            if value is not None and value.size <= 64
            else tf.compat.v1.placeholder(spec.dtype, spec.shape)
            for spec, value in zip(inputs, values, strict=True)
        ]
        op = scratch._create_op_internal(node.op, tensors, attrs=node.attrs)
    shapes = [tensor.shape.merge_with(spec.shape) for tensor, spec in zip(op.outputs, node.outputs, strict=True)]
    return [
        Spec(spec.dtype, None if shape.rank is None else tuple(shape))
        for shape, spec in zip(shapes, node.outputs, strict=True)
    ]
