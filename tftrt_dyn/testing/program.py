"""The order in which the reference evaluates layers. A loop or conditional is one step, with programs of its own."""

from __future__ import annotations

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
BOUNDARIES = {
    "TRIP_LIMIT": "ITripLimitLayer",
    "RECURRENCE": "IRecurrenceLayer",
    "LOOP_OUTPUT": "ILoopOutputLayer",
    "CONDITION": "IConditionLayer",
    "CONDITIONAL_INPUT": "IIfConditionalInputLayer",
    "CONDITIONAL_OUTPUT": "IIfConditionalOutputLayer",
}
_ENTRIES, _EXITS = ("RECURRENCE", "CONDITIONAL_INPUT"), ("LOOP_OUTPUT", "CONDITIONAL_OUTPUT")


@dataclass(eq=False)
class Layer:
    trt: Any
    kind: str
    inputs: list[Any]  # Tensors' names, and None for an input that is not set.
    outputs: list[str]

    @property
    def construct(self) -> str | None:
        """The name of the loop or conditional that this layer bounds."""
        if self.kind not in BOUNDARIES:
            return None
        return (self.trt.conditional if self.kind.startswith("CONDITION") else self.trt.loop).name


class Wiring:
    def __init__(self, layers: Sequence[Layer], evaluate: Callable[[Any, list[Any]], Arrays]) -> None:
        self.evaluate = evaluate
        self.producers = {name: layer for layer in layers for name in layer.outputs}
        self.readers: dict[str, list[Layer]] = defaultdict(list)
        self.boundaries: dict[str | None, list[Layer]] = defaultdict(list)
        for layer in layers:
            self.boundaries[layer.construct].append(layer)
            for name in layer.inputs:
                self.readers[name].append(layer)

    def inside(self, construct: str) -> set[str]:
        """The tensors that depend on a construct's entries. TensorRT computes all others outside it, once."""
        pending = [layer.outputs[0] for layer in self.boundaries[construct] if layer.kind in _ENTRIES]
        found = set(pending)
        while pending:
            for reader in self.readers[pending.pop()]:
                if reader.construct != construct:
                    reached = self.boundaries[reader.construct] if reader.construct else [reader]
                    fresh = {name for layer in reached for name in layer.outputs} - found
                    found |= fresh
                    pending += fresh
        return found


class Program:
    """Computes `targets` from the tensors `given`, and from all that lie outside `within`."""

    def __init__(
        self, wiring: Wiring, given: Collection[str], targets: Sequence[str], within: set[str] | None = None
    ) -> None:
        self._wiring, self._targets = wiring, targets
        self._steps: list[Layer | Construct] = []
        self.captured: set[str] = set()
        seen: set[str | None] = {None, *given}
        stack: list[Any] = list(targets)
        while stack:
            item = stack.pop()
            if isinstance(item, Layer | Construct):
                self._steps.append(item)
            elif item not in seen and within is not None and item not in within:
                self.captured.add(item)
            elif item not in seen:
                layer = wiring.producers[item]
                if layer.kind in _ENTRIES:
                    raise AssertionError(f"{item} is used outside its loop or branch")
                step = Construct(wiring, layer.construct) if layer.construct else layer
                seen.update(step.outputs)
                stack += [step, *step.inputs]
        self._readers = Counter([*targets, *(name for step in self._steps for name in step.inputs)])
        self.layers: list[Layer] = [
            layer for step in self._steps for layer in (step.layers if isinstance(step, Construct) else [step])
        ]

    def run(self, given: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        values, readers = dict(given), self._readers.copy()
        for step in self._steps:
            if isinstance(step, Construct):
                values |= step.run({name: values[name] for name in step.inputs})
            else:
                values |= self._wiring.evaluate(step.trt, [name and values[name] for name in step.inputs])
            readers.subtract(step.inputs)
            for name in {name for name in step.inputs if name and not readers[name]}:
                del values[name]
        return [values[name] for name in self._targets]


class Construct:
    """A loop or a conditional."""

    def __init__(self, wiring: Wiring, name: str) -> None:
        boundary, inside = wiring.boundaries[name], wiring.inside(name)
        self._entries = [layer for layer in boundary if layer.kind in _ENTRIES]
        self._exits = [layer for layer in boundary if layer.kind in _EXITS]
        [self._control] = [layer for layer in boundary if layer.kind in ("TRIP_LIMIT", "CONDITION")]
        if self._control.kind == "CONDITION":
            targets = [[layer.inputs[side] for layer in self._exits] for side in (0, 1)]
        else:
            following = [layer.inputs[1] for layer in self._entries]
            targets = [self._control.inputs, [*following, *(layer.inputs[0] for layer in self._exits)]]
        entered = {layer.outputs[0] for layer in self._entries}
        self._programs = [Program(wiring, entered, each, inside) for each in targets]
        read = {name for layer in boundary for name in layer.inputs} - inside
        self.inputs = sorted(read.union(*(program.captured for program in self._programs)))
        self.outputs = [layer.outputs[0] for layer in self._exits]
        self.layers = [*boundary, *(layer for program in self._programs for layer in program.layers)]

    def run(self, values: Arrays) -> Arrays:
        values |= {layer.outputs[0]: values[layer.inputs[0]] for layer in self._entries}
        if self._control.kind == "CONDITION":
            taken, skipped = self._programs[:: 1 if values[self._control.inputs[0]] else -1]
            with contextlib.suppress(IndexError):  # TensorRT checks the shapes of a branch that it skips.
                skipped.run(values)
            results = taken.run(values)
        else:
            results = self._iterate(values)
        return dict(zip(self.outputs, results, strict=True))

    def _iterate(self, values: Arrays) -> list[np.ndarray]:
        limit, body = self._programs
        is_counted = self._control.trt.kind.name == "COUNT"
        history: list[list[np.ndarray]] = []
        while limit.run(values)[0] > (len(history) if is_counted else 0):
            results = body.run(values)
            for layer, following in zip(self._entries, results, strict=False):
                if following.shape != values[layer.outputs[0]].shape:
                    raise ValueError(f"a loop's variable changes its shape to {following.shape}")
                values[layer.outputs[0]] = following
            history.append(results[len(self._entries) :])
        outputs = []
        for port, layer in enumerate(self._exits):
            if layer.trt.kind.name == "LAST_VALUE":
                outputs.append(values[layer.inputs[0]])
            elif history:
                outputs.append(np.stack([items[port] for items in history]))
            else:  # The body runs only to show the shape of an item.
                outputs.append(body.run(values)[len(self._entries) + port][None][:0])
        return outputs
