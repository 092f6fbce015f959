"""A projection into attention heads, as a flat dense layer. With the bias before the reshape, TensorRT fuses it."""

from __future__ import annotations

import re

import numpy as np

from tftrt_dyn.graph import ops
from tftrt_dyn.graph.fusions.matching import All, helper_name, matches, replace_root
from tftrt_dyn.graph.ir import Graph, Ref, Spec, constant, make_node

_PROJECTION = re.compile(r"(\w+)(\w),\2(\w{2,})->\1\3")


def fuse_head_projections(graph: Graph) -> None:
    for root in list(graph):
        for found in matches(graph, Ref(root.name), ("Add", All(("Einsum", "x", "weights"), "product"), "bias")):
            equation = graph.nodes[found["product"].node]["equation"]
            weights, bias, dtype = graph.value(found["weights"]), graph.value(found["bias"]), root.outputs[0].dtype
            labels = _PROJECTION.fullmatch(equation)
            if not labels or len(set(used := "".join(labels.groups()))) < len(used) or weights is None:
                continue
            if bias is not None and bias.shape == weights.shape[1:] and dtype.is_floating:
                flat = graph.add(constant(helper_name(root, "weights"), weights.reshape(len(weights), bias.size)))
                shift = graph.add(constant(helper_name(root, "bias"), np.ravel(bias)))
                product = make_node(
                    helper_name(root, "MatMul"), "BatchMatMulV2", [found["x"], flat], [Spec(dtype)], T=dtype
                )
                biased = make_node(
                    helper_name(root, "BiasAdd"), "BiasAdd", [graph.add(product), shift], [Spec(dtype)], T=dtype
                )
                replace_root(root, ops.FUSED_PREFIX + "SplitLastAxis", [graph.add(biased)], sizes=bias.shape)
                break
