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


@dataclass
class Magnitudes:
    largest: dict[Ref, float] = field(default_factory=dict)  # Over all samples.
    all_finite: bool = True

    def of(self, ref: Ref) -> float:
        """The largest of a tensor of the fused graph, or 0 if that is not known."""
        return max(self.largest.get(each, 0) for each in originals(ref))


def measure_magnitudes(graph: Graph, feeds: Sequence[Sequence[np.ndarray]]) -> Magnitudes:
    """Tensors inside loops and branches cannot be observed, and have no entry."""
    graph = graph.copy()
    used = graph.used()
    refs = [ref for node in graph if node.value is None for ref in node.refs if ref in used]
    refs = [ref for ref in refs if graph.spec(ref).dtype == tf.float32]
    flat, axis = (
        graph.add(constant("tftrt_dyn/flat", [-1], tf.int32)),
        graph.add(constant("tftrt_dyn/axis", 0, tf.int32)),
    )

    def add(ref: Ref, op: str, *more: Ref) -> Ref:
        return graph.add(
            make_node(f"{ref.node}/{op}{ref.port}_range", op, [ref, *more], [Spec(tf.float32)], T=tf.float32)
        )

    # Reducing inside the graph lets TensorFlow free each tensor at once.
    peaks = [add(add(add(ref, "Abs"), "Reshape", flat), "Max", axis) for ref in refs]
    rows = []
    if feeds and refs:
        with oracle(graph, peaks) as run:
            for feed in feeds:
                with contextlib.suppress(tf.errors.OpError):  # Verification reports it.
                    rows.append(np.maximum(run(dict(zip(graph.inputs, feed, strict=True))), 0))
    if not rows:
        return Magnitudes()
    largest = dict(zip(refs, np.max(rows, 0).tolist(), strict=True))
    return Magnitudes(largest, all(np.isfinite(largest.get(ref, 0)) for ref in graph.outputs))
