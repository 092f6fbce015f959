"""A softmax over masked scores, in a form that stays in 16 bits and that TensorRT fuses with the products around it."""

from __future__ import annotations

from dataclasses import replace

import tensorflow as tf

from tftrt_dyn.graph import ops
from tftrt_dyn.graph.fusions.matching import All, count_readers, helper_name, matches, replace_root, scalar
from tftrt_dyn.graph.ir import Graph, Ref, Spec, constant, make_node

MASKED_SOFTMAX = ops.FUSED_PREFIX + "MaskedSoftmax"
_LEAST_MASKING = -1e8  # Beside this, any score that fits in float16 gets all the weight.
# Keras first broadcasts the mask to the shape of the scores.
_MASK = [("LogicalAnd", ("Fill", ("Shape", "scores"), 1.0), "mask"), "mask"]


def fuse_attention(graph: Graph) -> None:
    for root in list(graph):
        for found in matches(graph, Ref(root.name), ("Softmax", ("SelectV2", _MASK, "scores", "fill"))):
            if (fill := scalar(graph, found["fill"])) is not None and fill <= _LEAST_MASKING:
                replace_root(root, MASKED_SOFTMAX, [found["scores"], found["mask"]], fill=fill)
                break
    readers = count_readers(graph)
    for root in list(graph):
        zeroed = All(("SelectV2", "mask", All((MASKED_SOFTMAX, "scores", "mask"), "weights"), 0.0), "zeroed")
        for found in matches(graph, Ref(root.name), ("BatchMatMulV2", zeroed)):
            if readers[found["zeroed"]] == 1 and not root["adj_x"] and graph.spec(found["mask"]).shape:
                _zero_afterwards(graph, root.name, found["weights"], found["mask"])


def _zero_afterwards(graph: Graph, name: str, weights: Ref, mask: Ref) -> None:
    """Masked weights are zero already, but in a row that is masked entirely. So zero that row of the result."""
    root = graph.nodes[name]
    product = graph.add(replace(root, name=helper_name(root, "product"), inputs=[weights, root.inputs[1]]))
    axis = graph.add(constant(helper_name(root, "axis"), -1, tf.int32))
    sees = graph.add(make_node(helper_name(root, "sees"), "Any", [mask, axis], [Spec(tf.bool)], keep_dims=True))
    zero = graph.add(constant(helper_name(root, "zero"), 0, root.outputs[0].dtype))
    replace_root(root, "SelectV2", [sees, product, zero], T=root.outputs[0].dtype)
