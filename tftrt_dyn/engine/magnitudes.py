"""How large each float tensor of a segment gets, when TensorFlow runs it on the samples."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

from tftrt_dyn.graph.fusions.matching import originals
from tftrt_dyn.graph.ir import Graph, Ref, Spec, constant, make_node
from tftrt_dyn.graph.oracle import oracle

_MOST_CHANNELS = 1 << 16


@dataclass
class Magnitudes:
    channels: dict[Ref, np.ndarray] = field(default_factory=dict)  # The largest at each index of the last axis.
    all_finite: bool = True

    def of(self, ref: Ref) -> float:
        """The largest of a tensor of the fused graph, or 0 if that is not known."""
        return float(np.max([np.max(self.channels.get(each, 0)) for each in originals(ref)]))


def measure_magnitudes(graph: Graph, feeds: Sequence[Sequence[np.ndarray]]) -> Magnitudes:
    """Tensors inside loops and branches cannot be observed, and have no entry."""
    graph = graph.copy()
    used = graph.used()
    refs = [ref for node in graph if node.value is None for ref in node.refs if ref in used]
    refs = [ref for ref in refs if graph.spec(ref).dtype == tf.float32]
    axis = graph.add(constant("tftrt_dyn/axis", 0, tf.int32))

    def as_rows(ref: Ref) -> Ref:
        channels = (graph.spec(ref).shape or [1])[-1] or 1
        name, shape = f"{ref.node}/rows{ref.port}_range", [-1, channels if channels <= _MOST_CHANNELS else 1]
        return graph.add(constant(name, shape, tf.int32))

    def add(ref: Ref, op: str, *more: Ref) -> Ref:
        return graph.add(
            make_node(f"{ref.node}/{op}{ref.port}_range", op, [ref, *more], [Spec(tf.float32)], T=tf.float32)
        )

    # Reducing inside the graph lets TensorFlow free each tensor at once.
    peaks = [add(add(add(ref, "Abs"), "Reshape", as_rows(ref)), "Max", axis) for ref in refs]
    channels: dict[Ref, np.ndarray] = {}
    if feeds and refs:
        with oracle(graph, peaks) as run:
            for feed in feeds:
                with contextlib.suppress(tf.errors.OpError):  # Verification reports it.
                    found = zip(refs, run(dict(zip(graph.inputs, feed, strict=True))), strict=True)
                    channels = {ref: np.maximum(peak, channels.get(ref, 0)) for ref, peak in found}
    return Magnitudes(channels, all(np.isfinite(channels.get(ref, 0)).all() for ref in graph.outputs))
