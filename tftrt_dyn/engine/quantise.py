"""Which layers run in INT8, and on what grid."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from tftrt_dyn.engine.magnitudes import Magnitudes
from tftrt_dyn.engine.reduce import is_heavy
from tftrt_dyn.graph.evaluate import evaluate
from tftrt_dyn.graph.fusions.heads import is_dense
from tftrt_dyn.graph.ir import Graph, Node, Ref

_MATRIX_PRODUCTS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum")
_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")
_SMALLEST_STEP = 2**-14  # Steps are float16.
_USUAL_SHARE, _MOVED_SHARE, _MOST_HALVINGS = 0.9, 0.85, 8
_MOST_WEIGHTS_AFTER_ATTENTION = 1 << 20


class Grid(NamedTuple):
    steps: list[float]  # That of a layer's data, then any that training gave its weights.
    halvings: Sequence[int] = ()  # Of each channel of the data.


def is_quantiser(node: Node) -> bool:
    return node.op.startswith(("FakeQuant", "QuantizeAndDequantize"))


def choose_int8(
    graph: Graph, magnitudes: Magnitudes, reduced: Collection[str], convolutions: bool
) -> tuple[dict[str, Grid], list[str]]:
    """The layers that run in INT8, and notes on the others."""
    chosen: dict[str, Grid] = {}
    left: Counter[str] = Counter()
    is_trained = any(map(is_quantiser, graph))
    for node in graph:
        if not is_heavy(node):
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
                chosen[node.name] = Grid(grids[0] + grids[1])
            else:
                left["training did not put both operands on a signed 8-bit grid, which is all that TensorRT has"] += 1
        elif _is_small_after_attention(graph, data[0], weights[0]):
            left["after attention, reordering their data would cost more than int8 gains"] += 1
        elif (grid := _calibrated(node, data[0], magnitudes)).steps[0] >= _SMALLEST_STEP:
            chosen[node.name] = grid
        else:
            left["the samples give no usable range for their data"] += 1
    return chosen, [f"{count} layer(s) are not in int8: {reason}" for reason, count in left.items()]


def _calibrated(node: Node, data: Ref, magnitudes: Magnitudes) -> Grid:
    """A few channels of a transformer are far larger than the rest. Most of their excess goes to the weights."""
    peaks = magnitudes.channels.get(data)
    if peaks is None or peaks.size == 1 or data != node.inputs[0] or not _sums_only_the_last_axis(node):
        return Grid([magnitudes.of(data) / 127])
    usual = max(np.quantile(peaks, _USUAL_SHARE), _SMALLEST_STEP)
    halvings = np.rint(np.log2(np.maximum(peaks / usual, 1)) * _MOVED_SHARE).clip(0, _MOST_HALVINGS)
    return Grid([float((peaks / 2**halvings).max() / 127)], halvings.astype(int).tolist() if halvings.any() else [])


def _is_small_after_attention(graph: Graph, data: Ref, weights: Ref) -> bool:
    if np.asarray(graph.value(weights)).size > _MOST_WEIGHTS_AFTER_ATTENTION:
        return False
    node = graph.nodes[data.node]
    while node.op in ("Reshape", "Transpose", "SelectV2"):
        node = graph.nodes[node.inputs[node.op == "SelectV2"].node]
    return node.op in _MATRIX_PRODUCTS and any("Softmax" in graph.nodes[ref.node].op for ref in node.inputs)


def _sums_only_the_last_axis(node: Node) -> bool:
    if node.op == "Einsum":
        return is_dense(node["equation"])
    return node.op in _MATRIX_PRODUCTS and not (node.get("transpose_a") or node.get("adj_x"))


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
