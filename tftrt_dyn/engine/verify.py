"""Compare an engine with the segment that it replaces."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from tftrt_dyn.engine.built import Arrays, BuiltEngine
from tftrt_dyn.engine.decisions import decision_inputs, downstream, has_ties
from tftrt_dyn.engine.partition import Variant
from tftrt_dyn.errors import Fallback
from tftrt_dyn.graph.ir import Graph, Ref, placeholder
from tftrt_dyn.graph.oracle import oracle
from tftrt_dyn.graph.saved_model import summary
from tftrt_dyn.graph.segment import Segment
from tftrt_dyn.runtime import cuda
from tftrt_dyn.runtime.extra import close
from tftrt_dyn.runtime.gpu import Records

_SMALLEST_SCALE = 1e-6  # Outputs smaller than this are rounding noise around zero.


def relative_error(got: Sequence[Arrays], wanted: Sequence[Arrays]) -> float:
    """The largest difference over all feeds, as a share of that output's largest magnitude. Integers must be equal."""
    worst = 0.0
    for ours, theirs in zip(zip(*got, strict=True), zip(*wanted, strict=True), strict=True):
        if any(a.shape != b.shape for a, b in zip(ours, theirs, strict=True)):
            return math.inf
        a, b = (np.concatenate([x.ravel() for x in arrays]) for arrays in (ours, theirs))
        if b.dtype.kind in "iubO":
            worst = worst if np.array_equal(a, b) else math.inf
            continue
        a, b = a.astype(np.float32, copy=False), b.astype(np.float32, copy=False)
        finite = np.isfinite(b)
        if not np.array_equal(a[~finite], b[~finite], equal_nan=True) or not np.isfinite(a[finite]).all():
            return math.inf
        scale = np.abs(b[finite]).max(initial=_SMALLEST_SCALE)
        worst = max(worst, float(np.abs(a[finite] - b[finite]).max(initial=0) / scale))
    return worst


class Verifier:
    """Measures the error of engines for one segment, on the GPU if there is one that TensorRT accepts."""

    def __init__(self, segment: Segment, feeds: Sequence[Arrays], seen: Sequence[Arrays]) -> None:
        self._segment, self._seen = segment, seen
        self.on_gpu = bool(cuda.device_count())
        self.notes: list[str] = []
        self._feeds: list[Arrays] = []
        self._wanted: list[Arrays] = []
        with oracle(segment.graph, segment.graph.outputs) as run:
            for feed in feeds:
                try:
                    self._wanted.append(run(dict(zip(segment.graph.inputs, feed, strict=True))))
                    self._feeds.append(feed)
                except tf.errors.OpError as error:
                    failure = summary(error)
        if feeds and not self._feeds:
            self.notes.append(f"not verified, as TensorFlow does not run its test inputs on the CPU: {failure}")

    def error(self, engine: BuiltEngine, tolerance: float, records: Records = "never") -> float | None:
        """None if there is nothing to compare. Builds `engine` if that is needed to run it."""
        answers = self._answers(engine, records)
        compared = [(got, wanted) for got, wanted in zip(answers, self._wanted, strict=True) if got is not None]
        if not compared:  # Where TensorFlow answers and only the overflow guard can object, the engine overflowed.
            overflows = any(plan.recipe.finite for plan in engine.entry.plans) and self._feeds
            return math.inf if overflows else None
        error = relative_error(*zip(*compared, strict=True))
        return min(error, self._error_at_decisions(engine)) if error > tolerance else error

    def _answers(self, engine: BuiltEngine, records: Records = "never") -> list[Arrays | None]:
        """None stands for a call that the engine rightly leaves to TensorFlow."""
        executors = None
        if self.on_gpu:
            engine.build()
            try:
                executors = engine.gpu_executors(records)
            except Fallback as fallback:
                self.on_gpu = False
                self.notes.append(f"this GPU does not run it: {fallback}")
        executors = executors or engine.reference_executors()
        answers: list[Arrays | None] = []
        try:
            for feed in self._feeds:
                try:
                    answers.append(engine.run(executors, feed))
                except Fallback as fallback:
                    if fallback.reason not in ("guard", "out_of_range", "out_of_memory"):
                        raise
                    answers.append(None)
        finally:
            for executor in executors:
                close(executor)
        return answers

    def _error_at_decisions(self, engine: BuiltEngine) -> float:
        """A near tie may flip an argmax or an NMS. So check their inputs, and what follows from the engine's."""
        graph = self._segment.graph
        readers = decision_inputs(graph)
        unordered = [node for node in graph if node.op == "CombinedNonMaxSuppression"]
        if not readers and not unordered:
            return math.inf
        exposed = graph.copy()
        exposed.outputs += readers
        variants = [Variant(replace(each.recipe, finite=False), each.corners) for each in engine.variants]
        trial = BuiltEngine(replace(self._segment, graph=exposed), variants, self._seen)
        answers = self._answers(trial.with_buckets() if engine.bucketed else trial)
        given, count = _given(exposed, readers), len(exposed.outputs)
        scores = [ref for node in unordered for ref in (exposed.nodes[node.name].inputs[1], Ref(node.name, 1))]
        open_ended = downstream(graph, unordered)
        got, wanted = [], []
        with oracle(exposed, [*exposed.outputs, *scores]) as run:
            for feed, answer in zip(self._feeds, answers, strict=True):
                if answer is not None:
                    values = [*feed, *answer[len(graph.outputs) :]]
                    results = run(dict(zip([*graph.inputs, *given], values, strict=True)))
                    is_tied = any(map(has_ties, results[count::2], results[count + 1 :: 2]))
                    triples = zip(exposed.outputs, answer, results, strict=False)
                    got.append(answer)
                    wanted.append(
                        [ours if is_tied and ref.node in open_ended else theirs for ref, ours, theirs in triples]
                    )
        return relative_error(got, wanted) if got else math.inf


def _given(graph: Graph, readers: dict[Ref, list[str]]) -> list[str]:
    """Make the deciding nodes read new inputs, whose names are returned."""
    names = []
    for ref, nodes in readers.items():
        stand_in = graph.add(placeholder(f"{ref.node}/given{ref.port}", graph.spec(ref)))
        names.append(stand_in.node)
        for name in nodes:
            graph.nodes[name].inputs = [stand_in if each == ref else each for each in graph.nodes[name].inputs]
    graph.inputs = [*graph.inputs, *names]
    return names
