"""Rewrites of a segment into forms that TensorRT runs faster. The segment's TensorFlow ops never see them.

A pass edits the graph in place. The node that ends a pattern keeps its name and its outputs; the others stay
until `prune` finds them unused.
"""

from collections.abc import Callable

from tftrt_dyn.graph.fusions.attention import fuse_attention
from tftrt_dyn.graph.fusions.batch_norm import fold_batch_norms
from tftrt_dyn.graph.fusions.dilation import fuse_dilation
from tftrt_dyn.graph.fusions.gelu import fuse_gelu
from tftrt_dyn.graph.fusions.heads import fuse_head_projections
from tftrt_dyn.graph.fusions.layer_norm import fuse_layer_norms
from tftrt_dyn.graph.fusions.padding import fold_padding
from tftrt_dyn.graph.fusions.qkv import merge_qkv
from tftrt_dyn.graph.fusions.tensordot import fuse_tensordot
from tftrt_dyn.graph.ir import Graph

PASSES: list[Callable[[Graph], None]] = [
    fuse_layer_norms,
    fuse_gelu,
    fuse_attention,
    fuse_tensordot,
    fuse_head_projections,
    merge_qkv,
    fold_padding,
    fold_batch_norms,
    fuse_dilation,
]


def fuse(graph: Graph) -> Graph:
    for node in graph:
        node.bodies = [fuse(body) for body in node.bodies]
    for rewrite in PASSES:
        rewrite(graph)
        graph.prune()
    return graph
