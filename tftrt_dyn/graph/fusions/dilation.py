"""SpaceToBatchND, a convolution and BatchToSpaceND, which is how TensorFlow often writes one dilated convolution."""

from __future__ import annotations

import numpy as np

from tftrt_dyn.graph import ops
from tftrt_dyn.graph.fusions.matching import count_readers
from tftrt_dyn.graph.ir import Graph, Node, Ref, Spec

_RANKS = {"Conv2D": 4, "Conv3D": 5, "DepthwiseConv2dNative": 4}
# A convolution along one axis has these around it.
_WRAPPED = ["SpaceToBatchND", "ExpandDims", "Conv2D", "Squeeze"]


def fuse_dilation(graph: Graph) -> None:
    readers = count_readers(graph)
    for end in graph:
        if end.op != "BatchToSpaceND":
            continue
        chain = [graph.nodes[end.inputs[0].node]]
        while len(chain) < len(_WRAPPED) and chain[0].inputs and chain[0].op != "SpaceToBatchND":
            chain.insert(0, graph.nodes[chain[0].inputs[0].node])
        if all(readers[Ref(node.name)] == 1 for node in chain):
            _fuse(graph, chain, end)


def _fuse(graph: Graph, chain: list[Node], end: Node) -> None:
    start, convolution = chain[0], chain[len(chain) // 2]
    if start.op != "SpaceToBatchND" or convolution.op not in _RANKS or not _is_dense(convolution):
        return
    block, axes = graph.value(start.inputs[1]), _spatial_axes(graph, chain)
    if block is None or not np.array_equal(block, graph.value(end.inputs[1])) or len(axes) < len(block):  # type: ignore[arg-type]
        return
    axes, rank = axes[: len(block)], _RANKS[convolution.op]
    rates = dict(zip(axes, block.tolist(), strict=True))
    if rates.get(1 if convolution["data_format"].startswith("NC") else rank - 1, 1) != 1:
        return
    chain[1].inputs[0] = start.inputs[0]
    convolution.op = f"{ops.FUSED_PREFIX}Dilated{convolution.op}"
    convolution.inputs += [start.inputs[2], end.inputs[2]]
    convolution.attrs["axes"] = ops.encode_attr(axes)
    convolution.attrs["dilations"] = ops.encode_attr([rates.get(axis, 1) for axis in range(rank)])
    for node in chain:
        node.outputs = [Spec(node.outputs[0].dtype)]
    # The convolution keeps its name, by which the precision plan knows it.
    chain[-1].outputs = end.outputs
    graph.redirect({Ref(end.name): Ref(chain[-1].name)})


def _is_dense(convolution: Node) -> bool:
    return convolution["padding"] == "VALID" and {*convolution["strides"], *convolution["dilations"]} == {1}


def _spatial_axes(graph: Graph, chain: list[Node]) -> list[int]:
    """The convolution's axis for each axis after the batch, or none if the chain has another form."""
    if len(chain) == 2:
        return list(range(1, _RANKS[chain[1].op]))
    if [node.op for node in chain] != _WRAPPED or (added := graph.value(chain[1].inputs[1])) is None:
        return []
    new_axis = added.item() % 4
    if not new_axis or [axis % 4 for axis in chain[3]["squeeze_dims"]] != [new_axis]:
        return []
    return [axis for axis in range(1, 4) if axis != new_axis]
