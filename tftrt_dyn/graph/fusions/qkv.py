"""Attention's three projections of one tensor, as one dense layer whose columns are grouped by head.

Left apart, each gets a kernel of its own for its bias, and in INT8 their product is three times slower.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tftrt_dyn.graph import ops
from tftrt_dyn.graph.fusions.heads import SPLIT_LAST_AXIS, add_dense
from tftrt_dyn.graph.fusions.matching import All, count_readers, helper_name, matches, replace_root
from tftrt_dyn.graph.ir import Graph, Node, Ref, Spec, make_node

_DENSE = All(("BiasAdd", All(("BatchMatMulV2", "x", "weights"), "product"), "bias"), "dense")


class _Projection(NamedTuple):
    root: Node
    weights: np.ndarray  # [inputs, heads, size of a head]
    bias: np.ndarray


def merge_qkv(graph: Graph) -> None:
    for (x, (inputs, heads, size)), siblings in _projections(graph).items():
        if len(siblings) == 3:
            roots, weights, biases = zip(*siblings, strict=True)
            columns = np.concatenate(weights, -1).reshape(inputs, -1), np.concatenate(biases, -1).ravel()
            name = helper_name(roots, "qkv")
            dense = add_dense(graph, roots, x, *columns)
            spec = Spec(graph.spec(dense).dtype)
            by_head = graph.add(make_node(name, SPLIT_LAST_AXIS, [dense], [spec], sizes=[heads, 3 * size]))
            for index, root in enumerate(roots):
                part = {"start": index * size, "size": size, "flat": root.op == "BiasAdd"}
                replace_root(root, ops.FUSED_PREFIX + "PartOfEachHead", [by_head], **part)


def _projections(graph: Graph) -> dict[tuple[Ref, tuple[int, ...]], list[_Projection]]:
    """The dense layers whose results are cut into heads, by their input and the shape of their weights."""
    found: dict[tuple[Ref, tuple[int, ...]], list[_Projection]] = defaultdict(list)
    readers = count_readers(graph)
    for node in graph:
        for bound in matches(graph, Ref(node.name), [(SPLIT_LAST_AXIS, _DENSE), ("Reshape", _DENSE)]):
            dense, product = (graph.nodes[bound[role].node] for role in ("dense", "product"))
            weights, bias = graph.value(bound["weights"]), graph.value(bound["bias"])
            size = (node.outputs[0].shape or [None])[-1]
            is_plain = not (product["adj_x"] or product["adj_y"]) and dense["data_format"] == "NHWC"
            if weights is None or bias is None or weights.ndim != 2 or not is_plain or readers[bound["dense"]] > 1:
                continue
            if size and 0 < size < len(bias) and not len(bias) % size:
                by_head = weights.reshape(len(weights), -1, size)
                # Only our own split is known to give [..., heads, size].
                root = node if node.op == SPLIT_LAST_AXIS and len(node["sizes"]) == 2 else dense
                found[bound["x"], by_head.shape].append(_Projection(root, by_head, bias.reshape(-1, size)))
    return found
