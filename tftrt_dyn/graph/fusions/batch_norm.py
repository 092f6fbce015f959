"""Fold the per-channel scales and shifts after a convolution or matrix product into its weights, in float32."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tftrt_dyn.graph.fusions.matching import count_readers, helper_name, replace_root
from tftrt_dyn.graph.ir import Graph, Node, Ref, constant

_PRODUCTS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative", "Conv2DBackpropInput", "MatMul")


class _Affine(NamedTuple):
    """A tensor that equals `product * scale + shift`, by last axis."""

    product: Node
    scale: np.ndarray
    shift: np.ndarray


def fold_batch_norms(graph: Graph) -> None:
    readers = count_readers(graph)
    ends: dict[Ref, _Affine] = {}
    for node in graph:
        if channels := _channels(graph, node):
            ends[Ref(node.name)] = _Affine(node, np.ones(channels), np.zeros(channels))
        for index, ref in enumerate(node.inputs[:2]):
            is_private = ref in ends and readers[ref] == 1 and not any(readers[other] for other in node.refs[1:])
            if is_private and (step := _step(graph, node, index, len(ends[ref].scale))):
                product, scale, shift = ends.pop(ref)
                ends[Ref(node.name)] = _Affine(product, scale * step[0], shift * step[0] + step[1])
    for ref, affine in ends.items():
        if (affine.scale != 1).any() and np.isfinite([affine.scale, affine.shift]).all():
            _fold(graph, graph.nodes[ref.node], affine)


def _channels(graph: Graph, node: Node) -> int | None:
    if node.op not in _PRODUCTS or node.outputs[0].dtype != tf.float32 or graph.value(node.inputs[1]) is None:
        return None
    shape = node.outputs[0].shape
    return shape[-1] if shape and node.get("data_format", "NHWC").endswith("C") else None


def _step(graph: Graph, node: Node, index: int, channels: int) -> tuple[np.ndarray | float, np.ndarray | float] | None:
    """The scale and shift that a node applies to its input `index`."""
    others = [graph.value(ref) for at, ref in enumerate(node.inputs) if at != index]
    rank = len(graph.spec(node.inputs[index]).shape or ())
    fits = (
        x is not None and x.ndim <= rank and (x.size == 1 or x.shape[-1:] == (x.size,) == (channels,)) for x in others
    )
    if (
        not others
        or not all(fits)
        or not node.get("data_format", "NHWC").endswith("C")
        or graph.spec(node.inputs[index]).dtype != tf.float32
    ):
        return None
    first, *rest = (np.asarray(x).ravel() for x in others)
    if node.op.startswith("FusedBatchNorm") and not index and not node["is_training"]:
        offset, mean, variance = rest
        scale = first / np.sqrt(variance.astype(float) + node["epsilon"])
        return scale, offset - mean * scale
    if node.op in ("Add", "AddV2", "BiasAdd"):
        return 1.0, first
    if node.op == "Sub":
        return (-1.0, first) if index else (1.0, -first)
    if node.op == "RealDiv" and not index and first.all():
        return 1 / first.astype(float), 0.0
    return (first, 0.0) if node.op == "Mul" else None


def _fold(graph: Graph, end: Node, affine: _Affine) -> None:
    product, scale = affine.product, affine.scale.astype(np.float32)
    weights = np.asarray(graph.value(product.inputs[1]))
    if product.op == "DepthwiseConv2dNative":
        scale = scale.reshape(weights.shape[2:])
    elif product.op == "Conv2DBackpropInput" or product.get("transpose_b"):
        scale = scale[:, None]
    scaled = graph.add(constant(helper_name(end, "weights"), weights * scale))
    inputs = [product.inputs[0], scaled, *product.inputs[2:]]
    folded = graph.add(replace(product, name=helper_name(end, product.op), inputs=inputs))
    shift = graph.add(constant(helper_name(end, "shift"), affine.shift, tf.float32))
    replace_root(end, "BiasAdd", [folded, shift], T=tf.float32)
