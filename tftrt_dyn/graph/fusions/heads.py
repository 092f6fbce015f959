"""A projection into attention heads, as a flat dense layer. With the bias before the reshape, TensorRT fuses it."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from tftrt_dyn.graph import ops
from tftrt_dyn.graph.fusions.matching import All, helper_name, matches, replace_root
from tftrt_dyn.graph.ir import Graph, Node, Ref, Spec, constant, make_node

SPLIT_LAST_AXIS = ops.FUSED_PREFIX + "SplitLastAxis"
_DENSE_EQUATION = re.compile(r"([\w.]*)(\w),\2(\w+)->\1\3")


def is_dense(equation: str) -> bool:
    """Whether an Einsum sums the last axis of its first operand against the first of its second, and no other."""
    labels = _DENSE_EQUATION.fullmatch(equation)
    return bool(labels and len(set(used := "".join(labels.groups()).replace(".", ""))) == len(used))


def fuse_head_projections(graph: Graph) -> None:
    for root in list(graph):
        for found in matches(graph, Ref(root.name), ("Add", All(("Einsum", "x", "weights"), "product"), "bias")):
            equation = graph.nodes[found["product"].node]["equation"]
            weights, bias, dtype = graph.value(found["weights"]), graph.value(found["bias"]), root.outputs[0].dtype
            has_rows = "." not in equation and equation.find(",") > 1
            if not is_dense(equation) or not has_rows or weights is None or weights.ndim < 3:
                continue
            if bias is not None and bias.shape == weights.shape[1:] and dtype.is_floating:
                flat = weights.reshape(len(weights), bias.size), np.ravel(bias)
                replace_root(root, SPLIT_LAST_AXIS, [add_dense(graph, [root], found["x"], *flat)], sizes=bias.shape)
                break


def add_dense(graph: Graph, roots: Sequence[Node], x: Ref, weights: np.ndarray, bias: np.ndarray) -> Ref:
    """A dense layer that computes the values of `roots`."""
    dtype = roots[0].outputs[0].dtype
    matrix, shift = (
        graph.add(constant(helper_name(roots, role), y)) for role, y in [("weights", weights), ("bias", bias)]
    )
    product = graph.add(make_node(helper_name(roots, "MatMul"), "BatchMatMulV2", [x, matrix], [Spec(dtype)], T=dtype))
    return graph.add(make_node(helper_name(roots, "BiasAdd"), "BiasAdd", [product, shift], [Spec(dtype)], T=dtype))
