"""Which layers run in INT8, and on what grid."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

import numpy as np

from tftrt_dyn.engine.magnitudes import Magnitudes
from tftrt_dyn.engine.reduce import precision_of
from tftrt_dyn.graph.evaluate import evaluate
from tftrt_dyn.graph.ir import Graph, Node, Ref
from tftrt_dyn.network.registry import Precision

_MATRIX_PRODUCTS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum")
_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")
_SMALLEST_STEP = 2**-14  # Steps are float16.


def is_quantiser(node: Node) -> bool:
    return node.op.startswith(("FakeQuant", "QuantizeAndDequantize"))


def choose_int8(
    graph: Graph, magnitudes: Magnitudes, reduced: Collection[str], convolutions: bool
) -> tuple[dict[str, list[float]], list[str]]:
    """For each layer, the step of its data and any trained steps of its weights. Also notes on the other layers."""
    steps: dict[str, list[float]] = {}
    left: Counter[str] = Counter()
    is_trained = any(map(is_quantiser, graph))
    for node in graph:
        if precision_of(node) is not Precision.HEAVY:
            continue
        weights = [ref for ref in node.inputs[:2] if _is_weight(graph, ref)]
        data = [ref for ref in node.inputs[:2] if ref not in weights]
        if node.op not in _MATRIX_PRODUCTS and not (convolutions and node.op in _CONVOLUTIONS):
            left["this back end has no INT8 kernel for their op"] += 1
        elif len(weights) != 1 or len(data) != 1 or (node.op != "Einsum" and weights[0] != node.inputs[1]):
            left["they have no constant weights"] += 1
        elif node.name not in reduced:
            left["their values need float32"] += 1
        elif is_trained:
            grids = [_trained_steps(graph, ref) for ref in (*data, *weights)]
            if len(grids[0]) == 1 and grids[1]:
                steps[node.name] = grids[0] + grids[1]
            else:
                left["training did not put both operands on a signed 8-bit grid, which is all that TensorRT has"] += 1
        elif (step := magnitudes.of(data[0]) / 127) >= _SMALLEST_STEP:
            steps[node.name] = [step]
        else:
            left["the samples give no usable range for their data"] += 1
    return steps, [f"{count} layer(s) are not in int8: {reason}" for reason, count in left.items()]


def channel_exponents(graph: Graph, magnitudes: Magnitudes, names: Collection[str]) -> dict[str, list[int]]:
    """For those of the named layers that are matrix products, how large each channel of their data gets."""
    products = [node for node in map(graph.nodes.__getitem__, names) if node.op in _MATRIX_PRODUCTS]
    peaks = {node.name: magnitudes.channels.get(node.inputs[0]) for node in products}
    return {
        name: np.rint(np.log2(np.maximum(peak, _SMALLEST_STEP))).astype(int).tolist()
        for name, peak in peaks.items()
        if peak is not None and np.isfinite(peak).all()
    }


def _is_weight(graph: Graph, ref: Ref) -> bool:
    node = graph.nodes[ref.node]
    return all(graph.value(each) is not None for each in (node.inputs if is_quantiser(node) else [ref]))


def _trained_steps(graph: Graph, ref: Ref) -> list[float]:
    """The step of each channel of a quantiser with a fixed range, if its levels run from -128 or -127 to 127."""
    node = graph.nodes[ref.node]
    limits = [graph.value(each) for each in node.inputs[1:]]
    bits = limits[2] if len(limits) == 3 else node.get("num_bits")
    if not is_quantiser(node) or any(x is None for x in limits) or bits != 8 or not node.get("range_given", True):
        return []
    # TensorFlow's own kernel tells where the grid ends.
    channels = np.size(limits[0]) if limits else 1  # type: ignore[arg-type]
    shape = [1] * len(graph.spec(ref).shape or (1,))
    shape[node.get("axis", -1)] = channels
    low, high = (evaluate(node, [np.full(shape, end, np.float32), *limits])[0].ravel() for end in (-3e38, 3e38))  # type: ignore[list-item]
    levels = low / (high / 127)
    is_signed = np.isclose(levels, -127, atol=0.01) | np.isclose(levels, -128, atol=0.01)
    return (high / 127).tolist() if is_signed.all() else []
